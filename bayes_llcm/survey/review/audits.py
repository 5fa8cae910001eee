"""A survey's audits: starting one, and building it again from the store.

Whoever may audit again can keep the luckiest audit. So all the audits of a survey share one risk, and the promise
holds at its stated confidence whichever is kept. Each draws a new sample from the items that nobody has answered.
"""

import json
import secrets
from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np

from bayes_llcm._common.runtime import digest
from bayes_llcm.datasets.items import texts
from bayes_llcm.decisions.audit import Audit, check_confidence
from bayes_llcm.decisions.audit_design import Among
from bayes_llcm.decisions.threshold import check_max_error
from bayes_llcm.decisions.threshold_search import CONFIDENCE
from bayes_llcm.errors import check_choice, check_count
from bayes_llcm.stack import MemberStack
from bayes_llcm.survey.merging import changed_classes, merged
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import Answer, StoredAudit
from bayes_llcm.survey.review.version import Version

_FIRST_SHARE = 0.8  # Of the risk. Most surveys need only one audit.
OPEN, LABELLED, UNSURE = range(3)  # An item's role: what people had said of it when the audit started.


@dataclass(frozen=True)
class Goal:
    """The flags that an audit depends on. To change any of them is to ask for another audit."""

    max_error: float = 0.05
    among: Among = "survey"
    confidence: float = CONFIDENCE
    audit: int | None = None
    k: float | None = None

    def __post_init__(self) -> None:
        check_max_error(self.max_error)
        check_choice("among", self.among, get_args(Among))
        check_confidence(self.confidence)
        check_count("audit", self.audit or 0, 0)

    def __str__(self) -> str:
        whole = "all the final labels" if self.among == "survey" else "the labels accepted from the model"
        return f"with {100 * self.confidence:g}% confidence, at most {100 * self.max_error:g}% of {whole}"


def goal_in(audit: StoredAudit) -> Goal:
    return Goal(audit.max_error, cast(Among, audit.among), audit.stated_confidence, audit.chosen_size, audit.k)


def confidence_of(attempt: int, stated: float) -> float:
    """For 90%: 92%, 99%, 99.67% and so on. The risks add up to 10%, since 1/2 + 1/6 + 1/12 + ... is 1."""
    share = _FIRST_SHARE if attempt == 1 else (1 - _FIRST_SHARE) / (attempt * (attempt - 1))
    return round(1 - (1 - stated) * share, 12)


class Audits:
    """An audit's rows are the survey's items in the order of their keys, which no renaming or reordering changes."""

    def __init__(self, session: Session) -> None:
        self._session, keys = session, session.items.keys[: session.surveyed]
        self.item_of = np.argsort(keys.astype(str), kind="stable")
        self.row_of = np.argsort(self.item_of)
        self.survey = digest("\n".join(keys[self.item_of]))

    def so_far(self) -> list[StoredAudit]:
        """Those of this survey, or with an answer for any of its items, oldest first."""
        session, asked = self._session, self._session.store.audited_keys()
        items = session.catalogue.find([key for _, key in asked])
        numbers = {number for (number, _), item in zip(asked, items, strict=True) if 0 <= item < session.surveyed}
        return [audit for audit in session.store.audits() if audit.number in numbers or audit.survey == self.survey]

    def planned(self, goal: Goal) -> tuple[StoredAudit, Audit]:
        """The audit that would start now. Unless the user gave a seed, it is drawn only after all the teaching."""
        session, earlier = self._session, len(self.so_far())
        labels = session.human_labels()[self.item_of]
        roles = np.select([labels == "", np.equal(labels, np.array(None))], [OPEN, UNSURE], LABELLED).astype(np.uint8)
        stored = StoredAudit(
            *(0, session.base_id, session.version.number, self.survey, goal.max_error, goal.among),
            confidence=confidence_of(earlier + 1, goal.confidence),
            seed=(session.flags.get("seed", secrets.randbits(32)) + earlier) % 2**32,
            size=0,
            roles=roles.tobytes(),
            stated_confidence=goal.confidence,
            chosen_size=goal.audit,
            k=goal.k,
        )
        audit = self._unanswered(stored, goal.audit, session.version)
        return replace(stored, size=len(audit.sample)), audit

    def start(self, goal: Goal) -> None:
        store = self._session.store
        number = max((each.number for each in store.audits()), default=0) + 1
        store.note("merge", {str(number): json.dumps(self._merge_now())})
        store.add_audit(self.planned(goal)[0])

    def resumed(self, stored: StoredAudit) -> Audit | None:
        """An audit keeps the classes that it started with. Joining more of them later makes no right label wrong.

        So its certificate stands, if its sample was finished. If not, there is no audit to go on with.
        """
        session, version = self._session, self._session.version
        then = json.loads(session.store.notes("merge").get(str(stored.number), "{}"))
        if is_finer := then != self._merge_now():
            version = Version.of(0, merged(version.predictive, then), session.items, session.unlabelled, "margin", None)
        audit = self._unanswered(stored, stored.size, version)
        self.replay(stored, audit, np.flatnonzero(~session.unlabelled).tolist())
        if is_finer and not audit.done:
            return None
        if session.merge:  # The labels that it tested, which need not be those of the likeliest group.
            tested = texts(map(session.merged, version.classes))[version.probs[: session.surveyed].argmax(1)]
            session.version.predicted[: session.surveyed] = tested
        return audit

    def _merge_now(self) -> dict[str, str]:
        return changed_classes(self._session.version.predictive, self._session.merge)

    def replay(self, stored: StoredAudit, audit: Audit, items: list[int]) -> None:
        """Tells `audit` these items' answers. It tests only blind ones, whatever has been corrected since."""
        session = self._session
        rows = {item: self.row_of[item] for item in items if item < session.surveyed}
        blind: dict[int, str | None] = {}
        final: dict[int, str | None] = {}
        for item, row in rows.items():
            if tested := tested_answer(session, stored, item):
                blind[row] = tested.as_given
            if (answer := session.answers.get(item)) is not None:
                final[row] = answer.label
            elif session.given[item]:  # The data may have gained labels since the audit started.
                final[row] = session.items.labels[item]
        audit.forget(list(rows.values()))
        audit.record(list(blind), list(blind.values()))
        audit.review(list(final), list(final.values()))

    def _unanswered(self, stored: StoredAudit, size: int | None, version: Version) -> Audit:
        roles = np.frombuffer(stored.roles, np.uint8)
        predicted, known = texts(version.classes)[version.probs[self.item_of].argmax(1)], np.flatnonzero(roles != OPEN)
        # The test needs only the roles. Where a label has since been taken back, the model's stands in for it.
        given = self._session.human_labels()[self.item_of]
        labels = [None if roles[row] == UNSURE else given[row] or predicted[row] for row in known]
        rare = set(map(str, version.predictive.rare_classes or ()))
        never = np.array([label in rare for label in predicted])
        if stored.k is not None:
            never |= version.critical_k[self.item_of] <= stored.k
        stack = MemberStack.from_probs(version.probs[self.item_of], version.classes)
        promise = (stored.max_error, cast(Among, stored.among), stored.seed)
        return Audit(stack, *promise, known=(known, labels), never=never, size=size, confidence=stored.confidence)


def tested_answer(session: Session, audit: StoredAudit, item: int) -> Answer | None:
    """The item's last blind answer in that audit."""
    return next((each for each in reversed(session.histories.get(item, ())) if each.audit == audit.number), None)
