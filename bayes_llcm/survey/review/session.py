"""An open review: the items, the answers so far, and the version of the model in use."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayes_llcm._common.files import claim_folder
from bayes_llcm._common.progress import say
from bayes_llcm._common.runtime import choose_device, digest
from bayes_llcm.backbones.loading import load_backbone
from bayes_llcm.datasets.embedding import Embedder
from bayes_llcm.datasets.items import units_of
from bayes_llcm.datasets.points import Sampling
from bayes_llcm.datasets.preparing import check_outside
from bayes_llcm.datasets.reader import ReadOptions
from bayes_llcm.decisions.threshold import check_max_error
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.loading import load
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.storage.backbones import describe
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.predict import reader_for
from bayes_llcm.survey.review.catalogue import make_catalogue
from bayes_llcm.survey.review.features import embed_or_recall
from bayes_llcm.survey.review.store import Answer, AnsweredItem, Entry, Store
from bayes_llcm.survey.review.version import Version, features_of, last_layer
from bayes_llcm.survey.shift_tests import Shift, measure_shift
from bayes_llcm.uncertainty import has_spread

_LONGEST_NAME = 200


@dataclass(frozen=True)
class ReviewOptions:
    model: Path
    paths: Sequence[Path]
    reading: ReadOptions
    sampling: Sampling
    out: Path | None
    order: str
    audit: int | None
    max_error: float | None
    among: str | None
    exclude: Sequence[str]
    model_version: int | None
    k: float | None
    machine_labels: str
    url_prefix: str
    max_failures: int
    backbone: str | None
    device: str

    def __post_init__(self) -> None:
        if self.max_error is None:
            if self.among is not None:
                raise InputError("--among says what --max-error is a share of. Add that, as in --max-error 0.05.")
            return
        check_max_error(self.max_error)
        if self.k is not None:
            raise InputError("With --max-error, the audit decides which labels to accept. Leave out --k.")
        if self.audit is not None:
            raise InputError("With --max-error, the audit chooses its own size. Leave out --audit.")

    @property
    def folder(self) -> Path:
        return self.out or self.model.resolve().with_name(f"{self.model.resolve().name}-review")


class Session:
    """Hold `lock` around every use once the server runs."""

    def __init__(self, settings: ReviewOptions) -> None:
        self.settings, self.folder, self.lock = settings, settings.folder, threading.RLock()
        device = choose_device(settings.device)
        predictive = load(settings.model, None if settings.backbone is None else load_backbone(settings.backbone))
        members, self.labelled = last_layer(predictive), SurveyModel(predictive).labelled_items()
        self.reader = reader_for(predictive, settings.paths, settings.reading, settings.sampling, settings.k)
        check_outside(self.folder, self.reader.rows)
        if not (self.folder / "answers.sqlite").is_file():  # A copy may have lost its hidden marker.
            claim_folder(self.folder, "review")
        self.store = Store(self.folder / "answers.sqlite")
        backbone = describe(members.backbone, "", {})
        identity = [backbone[name] for name in ("weights_sha256", "preprocessing", "fast")]
        self.space = digest(json.dumps([*identity, predictive.patch_sizes, members.heads.weight.shape[2]]))
        self.base_id = digest(members.heads.weight, repr(predictive.threshold and predictive.threshold.value))
        embedder = Embedder(members.backbone, device, settings.max_failures, progress=True, keys=True)
        embedded = embed_or_recall(embedder, self.reader.whole(), self.space, self.folder / "features.safetensors")
        self.catalogue = make_catalogue(embedded, self.labelled, list(map(str, predictive.classes)))
        self.items, self.surveyed = self.catalogue.items, self.catalogue.surveyed
        say(f"Ranking {self.surveyed:,} items", True)
        self.base = self.version_of(1, predictive)
        if settings.order == "information" and not has_spread(self.base.spread):
            raise InputError("This model's members never disagree, which --order information needs. Leave it out.")
        self.version = self._last_used()
        self.shift = self._shift()
        self.histories: dict[int, list[Answer]] = {}  # An item's answers that are not undone, oldest first.
        self.answers: dict[int, Answer] = {}  # The last of those.
        self.elsewhere: dict[str, list[Answer]] = {}  # The histories of items that this data lacks.
        self.answered = np.zeros(len(self.items), dtype=bool)
        self._own_classes = dict.fromkeys([*self.base.classes, *filter(None, self.items.labels)])
        self.reload()
        # An export of this review brings the answers back as labels, and they must not leave the audit's population.
        self.given = self.items.labels != ""
        self.given[[item for item, history in self.histories.items() if history[0].queue != "doubts"]] = False
        self.given |= self.items.splits != ""
        if strange := [name for name in settings.exclude if name not in self.classes()]:
            raise InputError(f"--exclude {strange[0]!r} is no class. The classes: {', '.join(self.classes())}.")
        if self.elsewhere:
            warn(
                f"{len(self.elsewhere):,} saved answers are for photos or points that this data lacks, or whose files "
                "have changed. They are kept, and refits still learn from them."
            )

    def version_of(self, number: int, predictive: PosteriorPredictive) -> Version:
        return Version.of(number, predictive, self.catalogue, self.settings.k, self.settings.order)

    def version_folder(self, number: int) -> Path:
        return self.folder / "models" / str(number)

    def open_version(self, number: int) -> Version:
        if number == 1:
            return self.base
        if number not in (refits := self.store.versions(self.base_id)):
            raise InputError(f"Version {number} is not one of this model's: {sorted([1, *refits])}.")
        return self.version_of(number, load(self.version_folder(number), last_layer(self.base.predictive).backbone))

    def _last_used(self) -> Version:
        refits, wanted = self.store.versions(self.base_id), self.settings.model_version
        if wanted not in (None, 1, *refits):
            raise InputError(f"--model-version {wanted} is not one of this model's: {sorted([1, *refits])}.")
        wanted = wanted or self.store.chosen_version(self.base_id)
        for number in (each for each in refits if wanted is None or each <= wanted):
            try:
                return self.open_version(number)
            except InputError as error:
                warn(f"Version {number} cannot be opened, so an earlier one is used. Refit to catch up. {error}")
        return self.base

    def _shift(self) -> Shift | None:
        if self.labelled is None:
            return None
        new = features_of(self.items)[self.items.splits == ""]
        return measure_shift(new, features_of(self.labelled), units_of(self.labelled))

    def reload(self) -> bool:
        """Reads what another process has saved. Returns whether there was anything."""
        if not self.store.changed_elsewhere():
            return False
        saved = self.store.histories()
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

    def answer(self, entries: dict[int, Entry], label: str | None, is_new: bool) -> int:
        """Returns the batch, for `undo`."""
        if label is not None and label not in (classes := self.classes()):
            label = " ".join(label.split())
            if not is_new or not label.isprintable() or not 0 < len(label) <= _LONGEST_NAME:
                raise InputError(f"That is no class. A new one needs 1 to {_LONGEST_NAME} printable characters.")
            label = next((name for name in classes if name.casefold() == label.casefold()), label)
        batch = self.store.add(list(entries.values()), label, self.version.number)
        self._reread(list(entries))
        return batch

    def undo(self, batch: int) -> list[int]:
        items = [item for item in self.catalogue.find(self.store.undo(batch)).tolist() if item >= 0]
        self._reread(items)
        return items

    def photo(self, item: int) -> ImageFile | None:
        return self.items.photos[self.items.photo_of[item]] if self.items.has_pictures else None

    def item(self, item: int) -> AnsweredItem:
        one = self.items[item : item + 1]
        assert one.groups is not None and one.features is not None
        features = one.features.astype("<f4").tobytes()
        return AnsweredItem(one.keys[0], self.space, one.digests[0], one.names[0], one.groups[0], features)

    def _reread(self, items: list[int]) -> None:
        for item in items:
            self.answers.pop(item, None)
            self.histories.pop(item, None)
            if history := self.store.history(self.items.keys[item]):
                self.histories[item], self.answers[item] = history, history[-1]
            self.answered[item] = bool(history)
