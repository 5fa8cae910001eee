"""A new version of the model from the answers so far, made while the expert goes on."""

import threading
import traceback
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_llcm.datasets.items import Items, concatenate, make_items, texts
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.survey.cross_fitting import cross_fit
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.review.plan import Plan
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.version import Version


class Refitter:
    """Changes the version in use, and keeps what to say of the last change. Call it with the session's lock held."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._session = plan, plan.session
        self.running, self.message = False, ""
        self.previous: int | None = None  # The version in use before that change.

    def start(self) -> None:
        if self.running:
            return
        labels, withheld = training_labels(self._session)
        self.running, self.message, self.previous = True, "Starting", None
        threading.Thread(target=self._run, args=(labels, withheld, len(self._session.answers)), daemon=True).start()

    def switch(self, number: int) -> None:
        self.require_idle()
        self._use(self._session.open_version(number), "in use")

    def require_idle(self) -> None:
        if self.running:
            raise InputError("A refit is under way. Try again when it has finished.")

    def _use(self, version: Version, status: str) -> None:
        previous = self._session.version.number
        self.message = f"Version {version.number} is {status}. {self._plan.use(version)}"
        self.previous = previous

    def _run(self, labels: Items, withheld: int, answers: int) -> None:
        try:
            version = self._refit(labels, answers)
            with self._session.lock:
                self._use(version, "ready")
                if withheld:
                    self.message += (
                        f" It leaves out {withheld:,} labels from the audit, or from held-out photos or dives."
                    )
                self.running = False  # Under the lock, so that no page sees the new version as still under way.
        except Exception as error:  # The page must hear of it, and the review go on.
            self.running, self.message = False, f"The refit failed: {first_line(error)}"
            if not isinstance(error, InputError):
                traceback.print_exc()

    def _refit(self, labels: Items, answers: int) -> Version:
        # Always from the first version, so that an answer since undone leaves no trace.
        session, method = self._session, self._session.base.predictive.method
        model = SurveyModel(session.base.predictive)
        same_classes = list(method.classes) == session.base.classes  # A review's labels are text.
        result = cross_fit(
            method, labels, model.budget, lambda step: setattr(self, "message", step), refit=same_classes
        )
        with session.lock:
            number = session.store.new_version(session.base_id, answers)
        predictive = result.recorded(model.summary)
        predictive.save(session.version_folder(number))
        return session.version_of(number, predictive)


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
    histories = [session.histories.get(item, []) for item in new.tolist()]
    histories += [session.elsewhere[key] for key in added.keys[len(new) :]]
    withheld = np.array([any(answer.queue == "audit" for answer in history) for history in histories], dtype=bool)
    held_out = own[own.splits != "train"]
    for name in ("digests", "groups"):
        withheld |= pd.Index(getattr(added, name), dtype=object).isin(getattr(held_out, name))
    # New points of a known photo share its group. Other photos stand alone, since a folder need not be a dive.
    group_of = dict(zip(own.digests, np.asarray(own.groups), strict=True))
    added = replace(
        added,
        groups=texts(group_of.get(each, each) for each in added.digests),
        splits=np.full(len(added), "train", dtype=object),
        answered=np.ones(len(added), dtype=bool),
    )
    return concatenate([own[own.labels != ""], added[~withheld]]), int(withheld.sum())


def _answered_elsewhere(session: Session) -> list[Items]:
    """Items that this data lacks, as the store remembers them."""
    answers = {key: history[-1] for key, history in session.elsewhere.items()}
    stored = [each for each in session.store.items(session.space) if each.key in answers and answers[each.key].label]
    if not stored:
        return []
    keys, digests, names, groups = map(texts, zip(*((e.key, e.digest, e.name, e.group) for e in stored), strict=True))
    features = np.stack([np.frombuffer(each.features, "<f4") for each in stored])
    columns = {"keys": keys, "digests": digests, "groups": groups, "labels": texts(answers[key].label for key in keys)}
    return [make_items("The answers", [None] * len(stored), names, features=features, **columns)]
