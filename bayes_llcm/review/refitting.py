"""A new version of the model from the answers so far, made while the expert goes on."""

import threading
import traceback
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_llcm.data.items import Items, concatenate, make_items, texts
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.methods.base import fit_of
from bayes_llcm.review.session import Session
from bayes_llcm.workflows.cross_fitting import Budget, cross_fit


class Refitter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.running, self.message = False, ""

    def start(self) -> None:
        """Call it with the session's lock held."""
        if self.running:
            return
        labels, withheld = training_labels(self._session)
        self.running, self.message = True, "Starting"
        threading.Thread(target=self._run, args=(labels, withheld, len(self._session.answers)), daemon=True).start()

    def _run(self, labels: Items, withheld: int, answers: int) -> None:
        try:
            before = self._accepted()
            number = self._refit(labels, answers)
            self.message = (
                f"Version {number} is ready. It accepts {self._accepted()} items, where the last took {before}."
            )
            if withheld:
                self.message += f" It leaves out {withheld:,} labels from the audit, or from held-out photos or dives."
        except Exception as error:  # The page must hear of it, and the review go on.
            self.message = f"The refit failed: {first_line(error)}"
            if not isinstance(error, InputError):
                traceback.print_exc()
        finally:
            self.running = False

    def _accepted(self) -> str:
        return f"{self._session.version.accepted[: self._session.surveyed].sum():,}"

    def _refit(self, labels: Items, answers: int) -> int:
        # Always from the first version, so that an answer since undone leaves no trace.
        session, method = self._session, self._session.base.predictive.method
        training = fit_of(method).training
        assert training is not None
        budget = None if training.max_error is None else Budget(training.max_error, training.guarantee)
        same_classes = list(method.classes) == session.base.classes  # A review's labels are text.
        result = cross_fit(method, labels, budget, lambda step: setattr(self, "message", step), refit=same_classes)
        with session.lock:
            number = session.store.new_version(session.base_id, answers)
        predictive = result.recorded(training.summary)
        predictive.save(session.version_folder(number))
        version = session.version_of(number, predictive)
        with session.lock:
            session.version = version
        return number


def training_labels(session: Session) -> tuple[Items, int]:
    """The model's labels as corrected, with the survey's and the answers; and how many of those may not train."""
    own, items = session.labelled, session.items
    if own is None:
        raise InputError(
            "This model has no labelled items saved with it, so it cannot be refitted here. "
            "Models from bayes-llcm fit have them, except with --train-backbone."
        )
    labels, rows = texts(label or "" for label in session.human_labels()), session.catalogue.find(own.keys)
    changed = (own.splits == "train") & (session.answered[rows] | (rows < session.surveyed))
    own = replace(own, labels=np.where(changed, labels[rows], own.labels))

    new = np.flatnonzero((labels != "") & (items.splits == ""))
    added = concatenate([replace(items[new], labels=labels[new]), *_answered_elsewhere(session)])
    answers = [*map(session.answers.get, new.tolist()), *map(session.elsewhere.get, added.keys[len(new) :])]
    withheld = np.array([answer is not None and answer.queue == "audit" for answer in answers], dtype=bool)
    withheld[: len(new)] |= session.blind[new]
    held_out = own[own.splits != "train"]
    for name in ("digests", "groups"):
        withheld |= pd.Index(getattr(added, name), dtype=object).isin(getattr(held_out, name))
    # New points of a known photo share its group. Other photos stand alone, since a folder need not be a dive.
    group_of = dict(zip(own.digests, np.asarray(own.groups), strict=True))
    added = replace(
        added,
        groups=texts(group_of.get(each, each) for each in added.digests),
        splits=np.full(len(added), "train", dtype=object),
        extra={"answered": np.ones(len(added), dtype=bool)},
    )
    return concatenate([own[own.labels != ""], added[~withheld]]), int(withheld.sum())


def _answered_elsewhere(session: Session) -> list[Items]:
    """Items that this data lacks, as the store remembers them."""
    answers = session.elsewhere
    stored = [each for each in session.store.items(session.space) if each.key in answers and answers[each.key].label]
    if not stored:
        return []
    keys, digests, names, groups = map(texts, zip(*((e.key, e.digest, e.name, e.group) for e in stored), strict=True))
    features = np.stack([np.frombuffer(each.features, "<f4") for each in stored])
    columns = {"keys": keys, "digests": digests, "groups": groups, "labels": texts(answers[key].label for key in keys)}
    return [make_items("The answers", [None] * len(stored), names, features=features, **columns)]
