"""A survey's certifying audits: starting one, and building it again from the store.

Whoever may audit again can keep the luckiest audit. So all the audits of a survey share one 10% risk, and the promise
holds at 90% whichever is kept. Each audit draws a new sample from the items that nobody has answered.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from bayes_llcm._common.runtime import digest
from bayes_llcm.decisions.audit import Audit
from bayes_llcm.decisions.audit_design import Among
from bayes_llcm.decisions.threshold_search import CONFIDENCE
from bayes_llcm.stack import MemberStack
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import StoredAudit

_FIRST_SHARE = 0.8  # Of the risk. Most surveys need only one audit.
OPEN, LABELLED, UNSURE = range(3)  # An item's role: what people had said of it when the audit started.


@dataclass(frozen=True)
class Goal:
    max_error: float
    among: str

    def __str__(self) -> str:
        whole = "all the final labels" if self.among == "survey" else "the labels left to the model"
        return f"at most {100 * self.max_error:g}% of {whole}"


def confidence_of(attempt: int) -> float:
    """92%, 99%, 99.67% and so on. The risks add up to 10%, since 1/2 + 1/6 + 1/12 + ... is 1."""
    share = _FIRST_SHARE if attempt == 1 else (1 - _FIRST_SHARE) / (attempt * (attempt - 1))
    return round(1 - (1 - CONFIDENCE) * share, 12)


class Audits:
    """An audit's rows are the survey's items in the order of their keys, which no renaming or reordering changes."""

    def __init__(self, session: Session) -> None:
        self._session, keys = session, session.items.keys[: session.surveyed]
        self.item_of = np.argsort(keys.astype(str), kind="stable")
        self.row_of = np.argsort(self.item_of)
        self.survey = digest("\n".join(keys[self.item_of]))

    def answered(self) -> list[StoredAudit]:
        """Those that have asked about any item of this survey, oldest first."""
        session, asked = self._session, self._session.store.audited_keys()
        items = session.catalogue.find([key for _, key in asked])
        numbers = {number for (number, _), item in zip(asked, items, strict=True) if 0 <= item < session.surveyed}
        return [audit for audit in session.store.audits() if audit.number in numbers]

    def current(self, goal: Goal) -> StoredAudit | None:
        """The one for these very items, this version and this goal."""
        session = self._session
        wanted = (session.base_id, session.version.number, self.survey, goal)
        found = (
            each for each in session.store.audits() if (each.base, each.version, each.survey, goal_in(each)) == wanted
        )
        return next(found, None)

    def planned(self, goal: Goal) -> tuple[StoredAudit, Audit]:
        """The audit that would start now."""
        session, attempt = self._session, len(self.answered()) + 1
        labels = session.human_labels()[self.item_of]
        roles = np.select([labels == "", np.equal(labels, np.array(None))], [OPEN, UNSURE], LABELLED).astype(np.uint8)
        seed = (session.settings.sampling.seed + attempt - 1) % 2**32
        stored = StoredAudit(
            *(0, session.base_id, session.version.number, self.survey, goal.max_error, goal.among),
            confidence=confidence_of(attempt),
            seed=seed,
            size=0,
            roles=roles.tobytes(),
        )
        audit = self._unanswered(stored, None)
        return replace(stored, size=len(audit.sample)), audit

    def resumed(self, stored: StoredAudit) -> Audit:
        audit = self._unanswered(stored, stored.size)
        self.replay(stored, audit, np.flatnonzero(~self._session.unlabelled).tolist())
        return audit

    def replay(self, stored: StoredAudit, audit: Audit, items: list[int]) -> None:
        """Tells `audit` these items' answers. It tests only blind ones, whatever has been corrected since."""
        session = self._session
        rows = {item: self.row_of[item] for item in items if item < session.surveyed}
        blind: dict[int, str | None] = {}
        final: dict[int, str | None] = {}
        for item, row in rows.items():
            if labels := blind_answers(session, stored, item):
                blind[row] = labels[-1]
            if (answer := session.answers.get(item)) is not None:
                final[row] = answer.label
            elif session.given[item]:  # The data may have gained labels since the audit started.
                final[row] = session.items.labels[item]
        audit.forget(list(rows.values()))
        audit.record(list(blind), list(blind.values()))
        audit.review(list(final), list(final.values()))

    def _unanswered(self, stored: StoredAudit, size: int | None) -> Audit:
        version, roles = self._session.version, np.frombuffer(stored.roles, np.uint8)
        predicted, known = version.predicted[self.item_of], np.flatnonzero(roles != OPEN)
        # The test needs only the roles. Where a label has since been taken back, the model's stands in for it.
        given = self._session.human_labels()[self.item_of]
        labels = [None if roles[row] == UNSURE else given[row] or predicted[row] for row in known]
        rare = set(map(str, version.predictive.rare_classes or ()))
        return Audit(
            MemberStack.from_probs(version.probs[self.item_of], version.classes),
            stored.max_error,
            cast(Among, stored.among),
            stored.seed,
            known=(known, labels),
            never=np.array([label in rare for label in predicted]),
            size=size,
            confidence=stored.confidence,
        )


def blind_answers(session: Session, audit: StoredAudit, item: int) -> list[str | None]:
    """Oldest first. The last is tested."""
    return [answer.label for answer in session.histories.get(item, ()) if answer.audit == audit.number]


def goal_in(audit: StoredAudit) -> Goal:
    return Goal(audit.max_error, audit.among)
