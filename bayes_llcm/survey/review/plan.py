"""What a review asks for next, and what it concludes. `Measuring` and `Certifying` are the two kinds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch.nn import functional as F

from bayes_llcm.errors import InputError
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import Entry
from bayes_llcm.survey.review.version import Version, features_of

QUEUES = ("review", "audit", "unfamiliar", "doubts", "answered")
_GRID = 24


@dataclass(frozen=True)
class Progress:
    done: int
    left: int
    roughly: bool = False


@dataclass(frozen=True)
class Offer:
    """A button. The page sends `action` with `body`, after asking about `warning` if there is one."""

    action: str
    label: str
    warning: str = ""
    body: dict[str, int] = field(default_factory=dict)
    primary: bool = False
    always: bool = False  # Whether it is also shown while the queue still has items.


@dataclass(frozen=True)
class Notice:
    text: str
    offer: Offer | None = None


@dataclass(frozen=True)
class Step:
    name: str
    status: str  # "done", "now" or "later".
    note: str = ""


@dataclass(frozen=True)
class Guide:
    """Where the user is, and what the page says when the main queue is empty."""

    step: str
    title: str
    text: str
    offers: list[Offer]
    steps: list[Step] = field(default_factory=list)
    news: str = ""  # For a step that starts with no button pressed.


@dataclass(frozen=True)
class Verdict:
    """What the audit has shown so far. Only a finished certification has a `certificate` and its `methods`."""

    title: str
    words: str
    finished: bool
    figures: dict[str, Any]
    certificate: dict[str, Any] | None = None
    methods: str | None = None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Plan(ABC):
    """Every change to the review goes through here. Masks and positions are over the session's items."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.stamp = 0  # It grows with every change.

    @property
    @abstractmethod
    def queues(self) -> tuple[str, ...]:
        """Those on offer now."""

    @property
    @abstractmethod
    def rule(self) -> str:
        """Which labels are accepted, in words."""

    @property
    @abstractmethod
    def accepted(self) -> np.ndarray:
        """A mask of the items whose machine label stands, unless a person gives one."""

    @property
    @abstractmethod
    def asked(self) -> np.ndarray:
        """The items that wait for a blind answer, in order."""

    @property
    @abstractmethod
    def blind(self) -> np.ndarray:
        """A mask of the items that are shown with no suggestion."""

    @property
    @abstractmethod
    def withheld(self) -> tuple[np.ndarray, str]:
        """A mask of the items that Browse must not show, and why."""

    @property
    @abstractmethod
    def kept_from_refits(self) -> np.ndarray:
        """A mask of the items that a refit must not learn from."""

    @abstractmethod
    def progress(self) -> Progress:
        """Of the main queue, with its audit."""

    @abstractmethod
    def outlook(self) -> str:
        """How much is left, for the terminal."""

    @abstractmethod
    def guide(self) -> Guide: ...

    @abstractmethod
    def verdict(self) -> Verdict: ...

    @abstractmethod
    def warnings(self) -> list[Notice]: ...

    @abstractmethod
    def cover(self, items: np.ndarray) -> pd.DataFrame:
        """The table of `Audit.cover` for these items of the survey."""

    @abstractmethod
    def use(self, version: Version) -> str:
        """Switches to it, and says what that changes for the user."""

    @abstractmethod
    def _blind_kind(self, item: int) -> tuple[str, int | None] | None:
        """The queue and the audit under which a blind answer is stored, or None if no audit takes it."""

    @property
    def is_certifying_now(self) -> bool:
        """Whether an audit is under way that is tied to the version in use."""
        return False

    def cost_of_switching(self) -> str:
        """What the user must be told before another version is used."""
        return ""

    def refit_offer(self, primary: bool = False) -> Offer:
        return Offer("refit", "Refit", self.cost_of_switching(), primary=primary)

    def version_offer(self, number: int) -> Offer:
        verb = "Go back to" if number < self.session.version.number else "Use"
        return Offer("version", f"{verb} version {number}", self.cost_of_switching(), {"number": number})

    def refresh(self) -> None:
        if self.session.reload():
            self._changed(None)

    def answer(self, seen: dict[int, int | None], label: str | None, is_new: bool, is_blind: bool) -> int:
        """`seen` maps each item to the answer that the tab knew of. `is_blind` is whether it hid the model's label."""
        session, entries = self.session, {}
        for item, last in seen.items():
            blind_kind = self._blind_kind(item) if is_blind else None
            queue, audit = blind_kind or ("doubts" if session.given[item] else "review", None)
            entries[item] = Entry(session.item(item), queue, audit, last)
        batch = session.answer(entries, label, is_new)
        self._changed(list(seen))
        return batch

    def undo(self, batch: int) -> list[int]:
        items = self.session.undo(batch)
        self._changed(items)
        return items

    def waiting(self, queue: str) -> np.ndarray:
        """In order. The review queue here is without the audit."""
        session = self.session
        if queue == "audit":
            return self.asked
        if queue == "answered":
            newest_first = sorted(session.answers, key=lambda item: -session.answers[item].id)
            return np.setdiff1d(np.array(newest_first, dtype=np.int64), self.asked, assume_unique=True)
        members = self._members(queue)
        return members[~session.answered[members]]

    def progress_of(self, queue: str) -> Progress:
        if queue == "review":
            return self.progress()
        if queue == "answered":
            return Progress(0, len(self.session.answers))
        done = int(self.session.answered[members := self._members(queue)].sum())
        return Progress(done, len(members) - done)

    def upcoming(self, queue: str, skipped: Sequence[int], count: int) -> list[int]:
        """Skipped items come last."""
        waiting = self.waiting(queue)
        later = np.array(skipped if queue != "audit" else [], dtype=np.int64)
        return [*waiting[~np.isin(waiting, later)][:count].tolist(), *later[np.isin(later, waiting)].tolist()][:count]

    def has_alike(self, item: int) -> bool:
        return bool(self.session.unlabelled[item] and not self.blind[item] and not self.accepted[item])

    def alike(self, item: int) -> list[int]:
        """The items still to review that have its suggested label, nearest first."""
        if not self.has_alike(item):
            raise InputError("The grid is for an item that waits for review, with a suggestion.")
        waiting, predicted = self._members("review"), self.session.version.predicted
        same = waiting[(predicted[waiting] == predicted[item]) & ~self.session.answered[waiting]]
        features = features_of(self.session.items)
        centre = features.mean(0).float()
        nearness = F.cosine_similarity(features[same] - centre, features[item, None] - centre).numpy()
        return same[np.argsort(np.where(same == item, -2, -nearness), kind="stable")[:_GRID]].tolist()

    def _done(self) -> int:
        return int((self.session.answered & ~self.session.given).sum())

    def _members(self, queue: str) -> np.ndarray:
        """A queue's items in order, answered or not."""
        version, given = self.session.version, self.session.given
        if queue == "doubts":
            return version.doubts[given[version.doubts]]
        if queue == "unfamiliar":
            return version.unfamiliar[~(given | self.blind)[version.unfamiliar]]
        return version.queue[~(given | self.blind | self.accepted)[version.queue]]

    def _switch(self, version: Version) -> None:
        self.session.store.choose_version(self.session.base_id, version.number)
        self.session.version = version
        self._changed(None)

    def _changed(self, items: list[int] | None) -> None:
        """These items' answers have changed; with None, anything may have."""
        self.stamp += 1
