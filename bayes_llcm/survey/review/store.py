"""The expert's answers, in SQLite. Rows are only added, and an undo only marks them."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from bayes_llcm.errors import InputError

_APPLICATION = 0x4C4C434D
# What each version of the format added. A file is brought up to date by the steps that it lacks.
_MIGRATIONS = (
    (
        """CREATE TABLE answers (
            id INTEGER PRIMARY KEY, batch INTEGER NOT NULL, key TEXT NOT NULL, label TEXT, queue TEXT NOT NULL,
            version INTEGER NOT NULL, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, undone TEXT)""",
        "CREATE INDEX answers_by_key ON answers (key)",
        "CREATE INDEX answers_by_batch ON answers (batch)",
        """CREATE TABLE items (
            key TEXT, space TEXT, digest TEXT, name TEXT, site TEXT, features BLOB, PRIMARY KEY (key, space))""",
        "CREATE TABLE versions (number INTEGER PRIMARY KEY, base TEXT NOT NULL, answers INTEGER NOT NULL)",
    ),
    (
        "ALTER TABLE answers ADD COLUMN audit INTEGER",
        """CREATE TABLE audits (
            number INTEGER PRIMARY KEY AUTOINCREMENT, base TEXT NOT NULL, version INTEGER NOT NULL,
            survey TEXT NOT NULL, max_error REAL NOT NULL, among TEXT NOT NULL, confidence REAL NOT NULL,
            seed INTEGER NOT NULL, size INTEGER NOT NULL, roles BLOB NOT NULL)""",
        "CREATE TABLE chosen (base TEXT PRIMARY KEY, version INTEGER NOT NULL)",
    ),
)
FORMAT_VERSION = len(_MIGRATIONS)
_CURRENT = "SELECT key, id, label, queue, audit FROM answers WHERE undone IS NULL"


@dataclass(frozen=True)
class Answer:
    id: int
    label: str | None  # None is "can't tell".
    queue: str
    audit: int | None  # The number of the certifying audit in which it was given blind.


@dataclass(frozen=True)
class StoredAudit:
    """All that was fixed before a certifying audit's first answer. With its answers, it gives the same audit again."""

    number: int
    base: str
    version: int
    survey: str  # A digest of the items' keys.
    max_error: float
    among: str
    confidence: float
    seed: int
    size: int
    roles: bytes  # A byte for each item, in the order of their keys.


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
    """An answer to be saved, but for its label. `seen` is the item's answer that the tab last knew of."""

    item: AnsweredItem
    queue: str
    audit: int | None
    seen: int | None


class Conflict(Exception):
    """The review has changed since this tab last looked."""


class Store:
    """For one thread at a time. Other processes may have the same file open."""

    def __init__(self, path: Path) -> None:
        self._path, self._seen = path, None
        with self._naming_faults():
            self._database = sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)
            self._run("PRAGMA synchronous = FULL")
        with self._writing():
            if not self._run("SELECT 1 FROM sqlite_master"):
                self._run(f"PRAGMA application_id = {_APPLICATION}")
            if self._run("PRAGMA application_id") != [(_APPLICATION,)]:
                raise InputError(f"{path} is not a review of ours. Name another --out.")
            if (found := self._run("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
                raise InputError(f"{path} comes from a newer bayes_llcm. Upgrade to open it.")
            for version, statements in enumerate(_MIGRATIONS[found:], found + 1):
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

    def answer(self, key: str) -> Answer | None:
        return next(reversed(self.history(key)), None)

    def add(self, entries: Sequence[Entry], label: str | None, version: int) -> int:
        """Saves all or none, and returns their batch."""
        with self._writing():
            batch = self._run("SELECT coalesce(max(batch), 0) + 1 FROM answers")[0][0]
            for entry in entries:
                if ((current := self.answer(entry.item.key)) and current.id) != entry.seen:
                    now = "undone" if current is None else f"answered “{current.label or 'can’t tell'}”"
                    raise Conflict(f"{entry.item.name} has just been {now} in another tab.")
                self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, ?)", *astuple(entry.item))
                self._run(
                    "INSERT INTO answers (batch, key, label, queue, version, audit) VALUES (?, ?, ?, ?, ?, ?)",
                    *(batch, entry.item.key, label, entry.queue, version, entry.audit),
                )
        return batch

    def undo(self, batch: int) -> list[str]:
        """Returns the keys, whose earlier answers stand again."""
        with self._writing():
            rows = self._run(f"{_CURRENT} AND batch = ?", batch)
            if not rows or any(self.answer(key) != Answer(*rest) for key, *rest in rows):
                raise Conflict("That answer has since been changed in another tab.")
            self._run("UPDATE answers SET undone = CURRENT_TIMESTAMP WHERE batch = ?", batch)
        return [key for key, *_ in rows]

    def items(self, space: str) -> list[AnsweredItem]:
        return [AnsweredItem(*row) for row in self._run("SELECT * FROM items WHERE space = ? ORDER BY rowid", space)]

    def versions(self, base: str) -> dict[int, int]:
        """The refits of this model, newest first, each with the number of answers that there were by then."""
        return dict(self._run("SELECT number, answers FROM versions WHERE base = ? ORDER BY 1 DESC", base))

    def new_version(self, base: str, answers: int) -> int:
        with self._writing():
            number = self._run("SELECT coalesce(max(number), 1) + 1 FROM versions")[0][0]
            self._run("INSERT INTO versions VALUES (?, ?, ?)", number, base, answers)
        return number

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
        """It gets the next number. Audits that never got an answer make way, since nothing was learnt from them."""
        with self._writing():
            self._run("DELETE FROM audits WHERE number NOT IN (SELECT audit FROM answers WHERE audit IS NOT NULL)")
            self._run("INSERT INTO audits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *astuple(audit)[1:])

    def _run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        with self._naming_faults():
            return self._database.execute(statement, list(map(_storable, values))).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._run("BEGIN IMMEDIATE")
        with self._naming_faults(), self._database:
            yield

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use {self._path} ({error}). Check the disk's space, or restore the file from a copy."
            ) from error


def _storable(value: Any) -> Any:
    """A file's name may hold bytes that are no text."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
