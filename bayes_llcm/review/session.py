"""An open review: the items, the answers so far, the newest model, and what to ask next."""

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch.nn import functional as F

from bayes_llcm._files import claim_folder
from bayes_llcm._progress import say
from bayes_llcm._runtime import choose_device, digest
from bayes_llcm.backbones.embedding import Embedder
from bayes_llcm.backbones.loading import load_backbone
from bayes_llcm.data.images import ImageFile
from bayes_llcm.data.points import Sampling
from bayes_llcm.data.reader import ReadOptions
from bayes_llcm.data.splits import units_of
from bayes_llcm.errors import InputError, warn
from bayes_llcm.predictive import PosteriorPredictive, load
from bayes_llcm.review.catalogue import make_catalogue
from bayes_llcm.review.features import embed_or_recall
from bayes_llcm.review.store import Answer, AnsweredItem, Store
from bayes_llcm.review.version import Version, features_of, labelled_items, last_layer
from bayes_llcm.scoring.shift import Shift, measure_shift
from bayes_llcm.storage.backbones import describe
from bayes_llcm.workflows.predict import reader_for
from bayes_llcm.workflows.preparing import check_outside

QUEUES = ("review", "audit", "doubts", "answered")
_REVIEWS_AN_AUDIT = 4
_GRID = 24
_LONGEST_NAME = 200


@dataclass(frozen=True)
class ReviewOptions:
    model: Path
    paths: Sequence[Path]
    reading: ReadOptions
    sampling: Sampling
    out: Path | None
    order: str
    audit: int
    exclude: Sequence[str]
    model_version: int | None
    k: float | None
    machine_labels: str
    url_prefix: str
    max_failures: int
    backbone: str | None
    device: str

    @property
    def folder(self) -> Path:
        return self.out or self.model.resolve().with_name(f"{self.model.resolve().name}-review")


class Session:
    """Hold `lock` around every use once the server runs."""

    def __init__(self, settings: ReviewOptions) -> None:
        self.settings, self.folder, self.lock = settings, settings.folder, threading.RLock()
        device = choose_device(settings.device)
        predictive = load(settings.model, None if settings.backbone is None else load_backbone(settings.backbone))
        members, self.labelled = last_layer(predictive), labelled_items(predictive)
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
        self.version = self._newest()
        self.shift = self._shift()
        self.answers: dict[int, Answer] = {}
        self.elsewhere: dict[str, Answer] = {}  # For items that this data lacks.
        self.answered = np.zeros(len(self.items), dtype=bool)
        self._own_classes = dict.fromkeys([*self.base.classes, *filter(None, self.items.labels)])
        self.refresh()
        # An export of this review brings the answers back as labels, and they must not leave the audit's population.
        self.given = self.items.labels != ""
        self.given[[item for item, answer in self.answers.items() if answer.queue != "doubts"]] = False
        self.given |= self.items.splits != ""
        # By a hash of the key, so that the sample is the same in every run and export of the survey.
        unlabelled = np.flatnonzero(~self.given)
        lots = [hashlib.sha256(b"audit" + key.encode()).digest() for key in self.items.keys[unlabelled]]
        self.audit = unlabelled[np.argsort(np.array(lots, dtype="S32"))[: settings.audit]]
        self.blind = np.isin(np.arange(len(self.items)), self.audit)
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

    def _newest(self) -> Version:
        refits, wanted = self.store.versions(self.base_id), self.settings.model_version
        if wanted not in (None, 1, *refits):
            raise InputError(f"--model-version {wanted} is not one of this model's: {sorted([1, *refits])}.")
        for number in (each for each in refits if wanted is None or each <= wanted):
            try:
                return self.version_of(
                    number, load(self.version_folder(number), last_layer(self.base.predictive).backbone)
                )
            except InputError as error:
                warn(f"Version {number} cannot be opened, so an earlier one is used. Refit to catch up. {error}")
        return self.base

    def _shift(self) -> Shift | None:
        if self.labelled is None:
            return None
        new = features_of(self.items)[self.items.splits == ""]
        return measure_shift(new, features_of(self.labelled), units_of(self.labelled))

    def refresh(self) -> None:
        if self.store.changed_elsewhere():
            saved = self.store.answers()
            found = list(zip(self.catalogue.find(list(saved)).tolist(), saved, strict=True))
            self.answers = {item: saved[key] for item, key in found if item >= 0}
            self.elsewhere = {key: saved[key] for item, key in found if item < 0}
            self.answered[:] = False
            self.answered[list(self.answers)] = True

    def classes(self) -> list[str]:
        answered = {answer.label for each in (self.answers, self.elsewhere) for answer in each.values()}
        return list(self._own_classes | dict.fromkeys([*self.version.classes, *sorted(filter(None, answered))]))

    def human_labels(self) -> np.ndarray:
        """For each item a class, None for "can't tell", or "" where no person has said."""
        labels = np.where(self.given, self.items.labels, "")
        for item, answer in self.answers.items():
            labels[item] = answer.label
        return labels

    def waiting(self, queue: str) -> np.ndarray:
        """In order. The review queue here is without the audit."""
        if queue == "audit":
            return self.audit[~self.answered[self.audit]]
        if queue == "answered":
            return np.array(sorted(self.answers, key=lambda item: -self.answers[item].id), dtype=np.int64)
        order = self.version.doubts if queue == "doubts" else self.version.queue
        return order[(~self.answered & ~self.blind & (self.given == (queue == "doubts")))[order]]

    def done(self, queue: str) -> int:
        members = {"audit": self.blind, "doubts": self.given, "answered": False}.get(queue, ~self.blind & ~self.given)
        return int((self.answered & members).sum())

    def upcoming(self, queue: str, skipped: Sequence[int], count: int) -> list[int]:
        """Skipped items come last. The review queue has an audit item after every few of its own."""
        waiting = self.waiting(queue)
        later = [item for item in skipped if item in waiting] if queue != "audit" else []
        own = [*waiting[~np.isin(waiting, later)][:count].tolist(), *later]
        if queue != "review":
            return own[:count]
        audit, found = self.waiting("audit")[:count].tolist(), list[int]()
        owed = self.done("review") - _REVIEWS_AN_AUDIT * self.done("audit")
        while len(found) < count and (own or audit):
            is_audit = bool(audit) and (owed >= _REVIEWS_AN_AUDIT or not own or own[0] in later)
            found.append((audit if is_audit else own).pop(0))
            owed += -_REVIEWS_AN_AUDIT if is_audit else 1
        return found

    def alike(self, item: int) -> list[int]:
        """The waiting items with its suggested label, nearest first."""
        waiting = self.waiting("review")
        if item not in waiting:
            raise InputError("The grid is for an item that waits in the review queue, with a suggestion.")
        same = waiting[self.version.predicted[waiting] == self.version.predicted[item]]
        features = features_of(self.items)
        centre = features.mean(0).float()
        nearness = F.cosine_similarity(features[same] - centre, features[item, None] - centre).numpy()
        return same[np.argsort(np.where(same == item, -2, -nearness), kind="stable")[:_GRID]].tolist()

    def answer(self, seen: dict[int, int | None], label: str | None, is_new: bool) -> int:
        """`seen` maps each item to the answer that the tab showed for it. Returns the batch, for `undo`."""
        if label is not None and label not in (classes := self.classes()):
            label = " ".join(label.split())
            if not is_new or not label.isprintable() or not 0 < len(label) <= _LONGEST_NAME:
                raise InputError(f"That is no class. A new one needs 1 to {_LONGEST_NAME} printable characters.")
            label = next((name for name in classes if name.casefold() == label.casefold()), label)
        entries = [
            (self.item(item), "audit" if self.blind[item] else "doubts" if self.given[item] else "review", answer)
            for item, answer in seen.items()
        ]
        batch = self.store.add(entries, label, self.version.number)
        self._reread(list(seen))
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
            if (answer := self.store.answer(self.items.keys[item])) is not None:
                self.answers[item] = answer
            self.answered[item] = answer is not None
