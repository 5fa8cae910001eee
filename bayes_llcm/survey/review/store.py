"""The expert's answers, in SQLite. Answers are only added, and an undo only marks them."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm.errors import InputError
from bayes_llcm.storage.migrations import REVIEW_STEPS

_APPLICATION = 0x4C4C434D
FORMAT_VERSION = len(REVIEW_STEPS)
_CURRENT = "SELECT key, id, batch, label, queue, audit, annotator, suggested, doubt FROM answers WHERE undone IS NULL"


@dataclass(frozen=True)
class Answer:
    id: int
    batch: int
    label: str | None  # None is "can't tell".
    queue: str
    audit: int | None  # The number of the audit in which it was given blind.
    annotator: str | None
    suggested: str | None  # If the answer was a fair test of the model: its label, and 1 minus its confidence.
    doubt: float | None
    as_given: str | None = None  # In a session: the label before any later merge.


@dataclass(frozen=True)
class StoredAudit:
    """All that was fixed before an audit's first answer. With its answers, it gives the same audit again."""

    number: int
    base: str
    version: int
    survey: str  # A digest of the items' keys.
    max_error: float
    among: str
    confidence: float  # That at which it is tested.
    seed: int
    size: int
    roles: bytes  # A byte for each item, in the order of their keys.
    stated_confidence: float
    chosen_size: int | None
    k: float | None


@dataclass(frozen=True)
class AnsweredItem:
    """Enough to train on an answer when its survey is no longer open. `space` names the features' backbone."""

    key: str
    space: str
    digest: str
    name: str
    group: str
    features: bytes


@dataclass(frozen=True)
class Entry:
    """An answer to be saved. `seen` is the item's answer that the tab last knew of."""

    item: AnsweredItem
    label: str | None
    queue: str
    seen: int | None
    audit: int | None = None
    suggested: str | None = None
    doubt: float | None = None


class Conflict(Exception):
    """The review has changed since this tab last looked."""


class Store:
    """For one thread at a time. Other processes may have the same file open."""

    def __init__(self, path: Path) -> None:
        self._path, self._seen = path, None
        with self._naming_faults():
            self._database = sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)
            self._run("PRAGMA synchronous = FULL")
        with self.writing():
            if not self._run("SELECT 1 FROM sqlite_master"):
                self._run(f"PRAGMA application_id = {_APPLICATION}")
            if self._run("PRAGMA application_id") != [(_APPLICATION,)]:
                raise InputError(f"{path} is not a review of ours. Name another --out.")
            if (found := self._run("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
                raise InputError(f"{path} comes from a newer bayes_llcm. Upgrade to open it.")
            for version, statements in enumerate(REVIEW_STEPS[found:], found + 1):
                for statement in (*statements, f"PRAGMA user_version = {version}"):
                    self._run(statement)

    def close(self) -> None:
        self._database.close()

    def changed_elsewhere(self) -> bool:
        before, self._seen = self._seen, self._run("PRAGMA data_version")[0][0]
        return before != self._seen

    def histories(self) -> dict[str, list[Answer]]:
        """Each item's answers that are not undone, oldest first."""
        found: dict[str, list[Answer]] = {}
        for key, *rest in self._run(f"{_CURRENT} ORDER BY id"):
            found.setdefault(key, []).append(Answer(*rest))
        return found

    def history(self, key: str) -> list[Answer]:
        return [Answer(*rest) for _, *rest in self._run(f"{_CURRENT} AND key = ? ORDER BY id", key)]

    def changes(self) -> int:
        """It grows with every answer and every undo."""
        return self._run("SELECT count(*) + count(undone) FROM answers")[0][0]

    def answer(self, key: str) -> Answer | None:
        return next(reversed(self.history(key)), None)

    def add(self, entries: Sequence[Entry], version: int, annotator: str) -> int:
        """Saves all or none, and returns their batch."""
        with self.writing():
            batch = self._run("SELECT coalesce(max(batch), 0) + 1 FROM answers")[0][0]
            for entry in entries:
                if ((current := self.answer(entry.item.key)) and current.id) != entry.seen:
                    now = "undone" if current is None else f"answered “{current.label or 'can’t tell'}”"
                    raise Conflict(f"{entry.item.name} has just been {now} in another tab.")
                self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, ?)", *astuple(entry.item))
                self._run(
                    "INSERT INTO answers (batch, key, label, queue, version, audit, annotator, suggested, doubt) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    *(batch, entry.item.key, entry.label, entry.queue, version, entry.audit, annotator),
                    *(entry.suggested, entry.doubt),
                )
        return batch

    def undo(self, batch: int) -> list[str]:
        """Returns the keys, whose earlier answers stand again."""
        with self.writing():
            rows = self._run(f"{_CURRENT} AND batch = ?", batch)
            if not rows or any(self.answer(key) != Answer(*rest) for key, *rest in rows):
                raise Conflict("That answer has already been undone or changed, perhaps in another tab.")
            self._run("UPDATE answers SET undone = CURRENT_TIMESTAMP WHERE batch = ?", batch)
        return [key for key, *_ in rows]

    def items(self, space: str) -> list[AnsweredItem]:
        return [AnsweredItem(*row) for row in self._run("SELECT * FROM items WHERE space = ? ORDER BY rowid", space)]

    def names(self) -> list[str]:
        """Of the items that have been answered."""
        return [name for (name,) in self._run("SELECT name FROM items")]

    def versions(self, base: str) -> dict[int, int]:
        """The refits of this model, newest first, each with the number of answers that there were by then."""
        return dict(self._run("SELECT number, answers FROM versions WHERE base = ? ORDER BY 1 DESC", base))

    def new_version(self, base: str, answers: int) -> int:
        with self.writing():
            number = self._run("SELECT coalesce(max(number), 1) + 1 FROM versions")[0][0]
            self._run("INSERT INTO versions VALUES (?, ?, ?)", number, base, answers)
        return number

    def drop_version(self, number: int) -> bool:
        """Unless an audit is of it. Returns whether it was dropped."""
        if is_spare := not self._run("SELECT 1 FROM audits WHERE version = ?", number):
            self._run("DELETE FROM versions WHERE number = ?", number)
        return is_spare

    def chosen_version(self, base: str) -> int | None:
        return next((number for (number,) in self._run("SELECT version FROM chosen WHERE base = ?", base)), None)

    def choose_version(self, base: str, number: int) -> None:
        self._run("INSERT OR REPLACE INTO chosen VALUES (?, ?)", base, number)

    def audits(self) -> list[StoredAudit]:
        return [StoredAudit(*row) for row in self._run("SELECT * FROM audits ORDER BY number")]

    def audited_keys(self) -> list[tuple[int, str]]:
        """Each audit's number with each item that it has asked about. An answer since undone was seen all the same."""
        return self._run("SELECT DISTINCT audit, key FROM answers WHERE audit IS NOT NULL")

    def audits_of(self, batch: int) -> set[int]:
        """Those in which this batch has a blind answer."""
        return {audit for (audit,) in self._run("SELECT audit FROM answers WHERE batch = ? AND audit NOT NULL", batch)}

    def add_audit(self, audit: StoredAudit) -> None:
        """It gets the next number."""
        self._run("INSERT INTO audits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *astuple(audit)[1:])

    def notes(self, topic: str) -> dict[str, Any]:
        """By key, oldest first. The topics are "flags", "lesson", "left", "unticked", "shown" and "changed".

        "merge" has the merge of the model's classes under which each audit was started, and the answers given.
        """
        return dict(self._run("SELECT key, value FROM notes WHERE topic = ? ORDER BY rowid", topic))

    def note(self, topic: str, values: Mapping[str, Any]) -> None:
        with self.writing():
            for key, value in values.items():
                self._run("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", topic, key, value)

    def note_shown(self, keys: Iterable[str]) -> None:
        """Notes the id of the newest answer, for each key that has not been shown before."""
        with self.writing():
            for key in keys:
                self._run("INSERT OR IGNORE INTO notes SELECT 'shown', ?, coalesce(max(id), 0) FROM answers", key)

    def _run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        with self._naming_faults():
            return self._database.execute(statement, list(map(_storable, values))).fetchall()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All that is written within it reaches the disk together, or not at all."""
        if self._database.in_transaction:
            yield
            return
        self._run("BEGIN IMMEDIATE")
        seen, self._seen = self._seen, None  # After a failure, what is held in memory must be read again.
        with self._naming_faults(), self._database:
            yield
        self._seen = seen

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use {self._path} ({error}). Check the disk's space, or restore the file from a copy."
            ) from error


def _storable(value: Any) -> Any:
    """A file's name may hold bytes that are no text, and SQLite takes NumPy's numbers for bytes."""
    value = value.item() if isinstance(value, np.generic) else value
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
