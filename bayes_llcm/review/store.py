"""The expert's answers, in SQLite. Rows are only added, and an undo only marks them."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from bayes_llcm.errors import InputError

FORMAT_VERSION = 1
_APPLICATION = 0x4C4C434D
_SCHEMA = (
    """CREATE TABLE answers (
        id INTEGER PRIMARY KEY, batch INTEGER NOT NULL, key TEXT NOT NULL, label TEXT, queue TEXT NOT NULL,
        version INTEGER NOT NULL, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, undone TEXT)""",
    "CREATE INDEX answers_by_key ON answers (key)",
    "CREATE INDEX answers_by_batch ON answers (batch)",
    """CREATE TABLE items (
        key TEXT, space TEXT, digest TEXT, name TEXT, site TEXT, features BLOB, PRIMARY KEY (key, space))""",
    "CREATE TABLE versions (number INTEGER PRIMARY KEY, base TEXT NOT NULL, answers INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_CURRENT = "SELECT key, id, label, queue FROM answers WHERE undone IS NULL"


@dataclass(frozen=True)
class Answer:
    id: int
    label: str | None  # None is "can't tell".
    queue: str


@dataclass(frozen=True)
class AnsweredItem:
    """Enough to train on an answer when its survey is no longer open. `space` names the features' backbone."""

    key: str
    space: str
    digest: str
    name: str
    group: str
    features: bytes


class Conflict(Exception):
    """Someone else has answered since this tab last looked."""


class Store:
    """For one thread at a time. Other processes may have the same file open."""

    def __init__(self, path: Path) -> None:
        self._path, self._seen = path, None
        with self._naming_faults():
            self._database = sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)
            self._run("PRAGMA synchronous = FULL")
        with self._writing():
            if not self._run("SELECT 1 FROM sqlite_master"):
                for statement in _SCHEMA:
                    self._run(statement)
            if self._run("PRAGMA application_id") != [(_APPLICATION,)]:
                raise InputError(f"{path} is not a review of ours. Name another --out.")
            if self._run("PRAGMA user_version")[0][0] > FORMAT_VERSION:
                raise InputError(f"{path} comes from a newer bayes_llcm. Upgrade to open it.")

    def close(self) -> None:
        self._database.close()

    def changed_elsewhere(self) -> bool:
        before, self._seen = self._seen, self._run("PRAGMA data_version")[0][0]
        return before != self._seen

    def answers(self) -> dict[str, Answer]:
        return {key: Answer(*rest) for key, *rest in self._run(f"{_CURRENT} ORDER BY id")}

    def answer(self, key: str) -> Answer | None:
        return next((Answer(*rest) for _, *rest in self._run(f"{_CURRENT} AND key = ? ORDER BY id DESC", key)), None)

    def add(self, entries: Sequence[tuple[AnsweredItem, str, int | None]], label: str | None, version: int) -> int:
        """Saves all or none, and returns their batch. An entry is an item, its queue, and the answer last seen."""
        with self._writing():
            batch = self._run("SELECT coalesce(max(batch), 0) + 1 FROM answers")[0][0]
            for item, queue, seen in entries:
                if ((current := self.answer(item.key)) and current.id) != seen:
                    now = "undone" if current is None else f"answered “{current.label or 'can’t tell'}”"
                    raise Conflict(f"{item.name} has just been {now} in another tab.")
                self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, ?)", *astuple(item))
                values = (batch, item.key, label, queue, version)
                self._run("INSERT INTO answers (batch, key, label, queue, version) VALUES (?, ?, ?, ?, ?)", *values)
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

    def versions(self, base: str) -> list[int]:
        """The refits of this model, newest first."""
        return [number for (number,) in self._run("SELECT number FROM versions WHERE base = ? ORDER BY 1 DESC", base)]

    def new_version(self, base: str, answers: int) -> int:
        with self._writing():
            number = self._run("SELECT coalesce(max(number), 1) + 1 FROM versions")[0][0]
            self._run("INSERT INTO versions VALUES (?, ?, ?)", number, base, answers)
        return number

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
