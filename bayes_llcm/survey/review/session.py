"""An open review's folder: the items, the answers so far, and the versions of the model."""

import getpass
import json
import shutil
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._common.files import claim_folder, write_bytes
from bayes_llcm._common.progress import say
from bayes_llcm._common.runtime import choose_device, digest
from bayes_llcm.backbones.loading import load_backbone
from bayes_llcm.datasets.classes import merge_for_model
from bayes_llcm.datasets.embedding import Embedder
from bayes_llcm.datasets.points import WHOLE_AREA, Sampling
from bayes_llcm.datasets.preparing import check_outside
from bayes_llcm.datasets.reader import ReadOptions
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.loading import load
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.storage.backbones import describe
from bayes_llcm.survey.merging import changed_classes, merged
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.predict import reader_for
from bayes_llcm.survey.review.catalogue import make_catalogue
from bayes_llcm.survey.review.features import embed_or_recall, file_stamps
from bayes_llcm.survey.review.options import ReviewOptions, folder_for, marker_of, remember_flags, remembered_flags
from bayes_llcm.survey.review.store import Answer, AnsweredItem, Entry, Store
from bayes_llcm.survey.review.version import Version, last_layer
from bayes_llcm.uncertainty import has_spread

_LONGEST_NAME = 200


class Session:
    """Hold `lock` around every use once the server runs."""

    def __init__(self, options: ReviewOptions) -> None:
        self.options, self.lock, predictive = options, threading.RLock(), options.model
        self.annotator = options.annotator or _login_name()
        if isinstance(predictive, Path):
            predictive = load(predictive, None if options.backbone is None else load_backbone(options.backbone))
        members = last_layer(predictive)
        self.base_id = digest(members.heads.weight, repr(predictive.threshold and predictive.threshold.value))
        backbone = describe(members.backbone, "", {})
        identity = [backbone[name] for name in ("weights_sha256", "preprocessing", "fast")]
        self.space = digest(json.dumps([*identity, predictive.patch_sizes, members.heads.weight.shape[2]]))
        self._open_folder(predictive)
        self.labelled = SurveyModel(merged(predictive, self.merge)).labelled_items()

        embedder = Embedder(
            members.backbone, choose_device(options.device), options.max_failures, options.progress, keys=True
        )
        self.stamps = file_stamps(rows := self.reader.whole())
        embedded = embed_or_recall(embedder, rows, self.space, self.stamps, self.folder / "features.safetensors")
        self.catalogue = make_catalogue(embedded, self.labelled, list(map(str, merged(predictive, self.merge).classes)))
        self.items, self.surveyed = self.catalogue.items, self.catalogue.surveyed

        self.histories: dict[int, list[Answer]] = {}  # An item's answers that are not undone, oldest first.
        self.answers: dict[int, Answer] = {}  # The last of those.
        self.elsewhere: dict[str, list[Answer]] = {}  # The histories of items that this data lacks.
        self.answered = np.zeros(len(self.items), dtype=bool)
        self.reload()
        # An export of this review brings the answers back as labels, and they must not leave the audit's population.
        self.given = self.items.labels != ""
        self.given[[item for item, history in self.histories.items() if history[0].queue != "doubts"]] = False
        self._new_labels = self.given & (self.items.splits == "")
        self.given |= self.items.splits != ""

        say(f"Ranking {self.surveyed:,} items", options.progress)
        self.base = self.version_of(1, predictive)
        self.version = self._last_used()
        self._own_classes = dict.fromkeys([*self.base.classes, *filter(None, self.items.labels)])
        self._check_flags()
        if self.elsewhere:
            warn(
                f"{len(self.elsewhere):,} saved answers are for photos or points that this data lacks, or whose files "
                "have changed. They are kept, and the model still learns from them."
            )

    def _open_folder(self, predictive: PosteriorPredictive) -> None:
        """Nothing is written until the data has been found to suit the model."""
        options, self.folder = self.options, folder_for(self.options, self.base_id)
        self.flags, earlier, older = dict(options.flags), {}, set()
        if exists := (answers := self.folder / "answers.sqlite").is_file():
            with closing(Store(answers)) as store:
                self.flags = remembered_flags(store, self.folder, options) | self.flags
                earlier = store.notes("merge")
                if not any('"area"' in each for each in store.notes("flags").values()):
                    older = {name.rpartition("@")[0] for name in store.names()}  # An earlier release knew no area.
        flags = self.flags
        reading: Any = {name: value for name, value in flags.items() if name in ReadOptions.__annotations__}
        sampling = Sampling(options.sample, flags.get("seed", 0), *map(flags.get, ("points", "grid", "area")))
        self.reader = reader_for(predictive, options.data, reading, sampling, flags.get("k"))
        if self.reader.are_whole_photos and self.reader.has_points:  # Another fit must not move answered points.
            usual = SurveyModel(predictive).area if older.isdisjoint(self.reader.rows.images) else None
            flags["area"] = flags.get("area") or usual or WHOLE_AREA
            self.reader.use_patches(self.reader.rows.patch_sizes, flags["area"])
        flags.setdefault("area", None)
        self.merge = merge_for_model(list(map(str, predictive.classes)), flags.get("merge"), flags.get("encoding"))
        _check_merge(self.merge, merged(predictive, self.merge), earlier, self.folder)
        check_outside(self.folder, self.reader.rows)
        if not exists:  # A copy of a review may have lost its hidden marker.
            claim_folder(self.folder, "review")
        self.store = Store(answers)
        if not (self.copy_of(self.base_id) / "model.json").is_file():
            predictive.save(self.copy_of(self.base_id))
        if options.out is None:
            write_bytes(self.folder / marker_of(self.base_id), b"")

    def _check_flags(self) -> None:
        if self.flags.get("order") == "information" and not has_spread(self.base.spread):
            raise InputError("This model's members never disagree, which --order information needs. Leave it out.")
        if (k := self.flags.get("k")) is not None:  # It refuses members with no spread.
            self.base.predictive.decide(next(self.base.predictive.batches(self.items)), k)
        own = list(map(str, self.base.predictive.method.classes))
        for name in self.flags.get("exclude", ()):
            group, is_new = self.merged(name), name in self.options.flags.get("exclude", ())
            if is_new and group not in self.classes():
                raise InputError(f"--exclude {name!r} is no class. The classes: {', '.join(self.classes())}.")
            if group != name and any(self.merged(each) == group for each in set(own) - set(self.flags["exclude"])):
                raise InputError(f"--merge joins the excluded {name!r} with others in {group!r}. Keep it apart there.")

    def merged(self, label: Any) -> Any:
        """A label, or None, in the review's one set of classes."""
        return self.merge.get(label, label)

    @property
    def excluded(self) -> list[str]:
        return list(dict.fromkeys(map(self.merged, self.flags.get("exclude", ()))))

    def keep_merge(self) -> None:
        """Before anything is stored in the merged classes, which no later run could split again."""
        if changed := changed_classes(self.base.predictive, self.merge):
            self.store.note("merge", {f"answers {digest(text := json.dumps(changed))}": text})

    def remember(self, **flags: Any) -> None:
        self.flags |= flags
        remember_flags(self.store, self.folder, self.options, self.flags)

    def copy_of(self, base_id: str) -> Path:
        """Where the review keeps a model that it was opened with."""
        return self.folder / "models" / f"original-{base_id[:12]}"

    def version_of(self, number: int, predictive: PosteriorPredictive) -> Version:
        predictive, labelled = merged(predictive, self.merge), self.labelled if number == 1 else None
        return Version.of(number, predictive, self.items, self.unlabelled, self.flags.get("order", "margin"), labelled)

    def version_folder(self, number: int) -> Path:
        return self.folder / "models" / str(number)

    def open_version(self, number: int) -> Version:
        if number == 1:
            return self.base
        return self.version_of(number, load(self.version_folder(number), last_layer(self.base.predictive).backbone))

    def drop_version(self, number: int) -> None:
        """Unless an audit is of it."""
        if self.store.drop_version(number):
            shutil.rmtree(self.version_folder(number), ignore_errors=True)

    def _last_used(self) -> Version:
        refits, wanted = self.store.versions(self.base_id), self.options.model_version
        if wanted not in (None, 1, *refits):
            raise InputError(f"--model-version {wanted} is not one of this model's: {sorted([1, *refits])}.")
        if wanted is not None:
            self.store.choose_version(self.base_id, wanted)
        wanted = self.store.chosen_version(self.base_id)
        for number in (each for each in refits if wanted is None or each <= wanted):
            try:
                return self.open_version(number)
            except InputError as error:
                warn(f"Version {number} of the model cannot be opened, so an earlier one is used. {error}")
        return self.base

    def reload(self) -> bool:
        """Reads what another process has saved. Returns whether there was anything."""
        if not self.store.changed_elsewhere():
            return False
        saved = {key: self._in_classes(history) for key, history in self.store.histories().items()}
        found = list(zip(self.catalogue.find(list(saved)).tolist(), saved, strict=True))
        self.histories = {item: saved[key] for item, key in found if item >= 0}
        self.elsewhere = {key: saved[key] for item, key in found if item < 0}
        self.answers = {item: history[-1] for item, history in self.histories.items()}
        self.answered[:] = False
        self.answered[list(self.answers)] = True
        return True

    def classes(self) -> list[str]:
        answered = {answer.label for answer in self.answers.values()}
        answered |= {history[-1].label for history in self.elsewhere.values()}
        return list(self._own_classes | dict.fromkeys([*self.version.classes, *sorted(filter(None, answered))]))

    def human_labels(self) -> np.ndarray:
        """For each item a class, None for "can't tell", or "" where no person has said."""
        labels = np.where(self.given, self.items.labels, "")
        for item, answer in self.answers.items():
            labels[item] = answer.label
        return labels

    @property
    def can_refit(self) -> bool:
        return self.labelled is not None

    @property
    def unlabelled(self) -> np.ndarray:
        """A mask of the items that no person has labelled or answered."""
        return ~self.given & ~self.answered

    @property
    def to_learn_from(self) -> int:
        """How many labels and answers there are beyond those that the first version was fitted to."""
        return int((self.answered | self._new_labels).sum()) + len(self.elsewhere)

    def save(self, entries: dict[int, Entry], allow_new: bool) -> int:
        """Returns the batch, for `undo`."""
        classes, checked = self.classes(), []
        for entry in entries.values():
            if (label := self.merged(entry.label)) is not None and label not in classes:
                label = " ".join(label.split())
                if not allow_new or not label.isprintable() or not 0 < len(label) <= _LONGEST_NAME:
                    raise InputError(f"That is no class. A new one needs 1 to {_LONGEST_NAME} printable characters.")
                classes.append(label := next((name for name in classes if name.casefold() == label.casefold()), label))
            checked.append(replace(entry, label=label))
        self.keep_merge()
        batch = self.store.add(checked, self.version.number, self.annotator)
        self._reread(list(entries))
        return batch

    def undo(self, batch: int) -> list[int]:
        items = [item for item in self.catalogue.find(self.store.undo(batch)).tolist() if item >= 0]
        self._reread(items)
        return items

    def photo(self, item: int) -> ImageFile | None:
        photo = self.items.photos[self.items.photo_of[item]] if self.items.has_pictures else None
        return photo if isinstance(photo, ImageFile) else None

    def item(self, item: int) -> AnsweredItem:
        items = self.items
        assert items.groups is not None and items.features is not None
        about = (items.digests[item], items.names[item], items.groups[item])
        return AnsweredItem(items.keys[item], self.space, *about, items.features[item].astype("<f4").tobytes())

    def _in_classes(self, history: list[Answer]) -> list[Answer]:
        """The store keeps each answer as it was given."""
        return [
            replace(each, label=self.merged(each.label), suggested=self.merged(each.suggested), as_given=each.label)
            for each in history
        ]

    def _reread(self, items: Sequence[int]) -> None:
        for item in items:
            self.answers.pop(item, None)
            self.histories.pop(item, None)
            if history := self._in_classes(self.store.history(self.items.keys[item])):
                self.histories[item], self.answers[item] = history, history[-1]
            self.answered[item] = bool(history)


def _check_merge(merge: dict[str, str], predictive: PosteriorPredictive, earlier: dict[str, str], folder: Path) -> None:
    """`earlier` has the merges that the review has answers or audits for."""
    if chained := [name for name in map(str, predictive.classes) if merge.get(name, name) != name]:
        raise InputError(f"--merge makes the class {chained[0]!r}, and also renames it. Give each its final name.")
    for name, group in (pair for text in earlier.values() for pair in json.loads(text).items()):
        if merge.get(name, name) != merge.get(group, group) and name in map(str, predictive.method.classes):
            raise InputError(
                f"{folder} has answers in which {name!r} was merged into {group!r}. Pass that --merge again, or one "
                "that gives both the same class. For finer classes, name another --out."
            )


def _login_name() -> str:
    with suppress(OSError, KeyError, ImportError):  # A container may have no name for its user.
        return getpass.getuser()
    return "unknown"
