"""A review without --max-error: the model's own rule accepts labels, and a random sample measures their error."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.decisions.cover import cover_frame, error_rate
from bayes_llcm.survey.review.plan import QUEUES, Guide, Notice, Offer, Plan, Progress, Verdict, counted
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.version import Version
from bayes_llcm.survey.shift_tests import EXPECTED

_REVIEWS_AN_AUDIT = 4
_LARGEST_SAMPLE, _SAMPLED_SHARE = 300, 0.2


class Measuring(Plan):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # By a hash of the key, so that the sample is the same in every run and export of the survey.
        unlabelled = np.flatnonzero(~session.given)
        lots = [hashlib.sha256(b"audit" + key.encode()).digest() for key in session.items.keys[unlabelled]]
        order, size = unlabelled[np.argsort(np.array(lots, dtype="S32"))], session.settings.audit
        if size is None:  # Never so small as to drop an audit's answers.
            audited = np.isin(order, [item for item in session.answers if self._audit_answers(item)])
            size = max(math.ceil(_SAMPLED_SHARE * len(order)), int(np.logical_and.accumulate(audited).sum()))
            size = min(size, _LARGEST_SAMPLE)
        self.sample = order[:size]
        self._sampled = np.isin(np.arange(len(session.items)), self.sample)

    @property
    def queues(self) -> tuple[str, ...]:
        return QUEUES

    @property
    def rule(self) -> str:
        return self.session.version.rule

    @property
    def accepted(self) -> np.ndarray:
        return self.session.version.accepted

    @property
    def asked(self) -> np.ndarray:
        return self.sample[~self.session.answered[self.sample]]

    @property
    def blind(self) -> np.ndarray:
        return self._sampled

    @property
    def withheld(self) -> tuple[np.ndarray, str]:
        why = f"{len(self.asked):,} audit items are not shown until you have answered them blind."
        return self._sampled & ~self.session.answered, why

    @property
    def kept_from_refits(self) -> np.ndarray:
        return self._sampled

    def upcoming(self, queue: str, skipped: Sequence[int], count: int) -> list[int]:
        """The review queue has an audit item after every few of its own."""
        own = super().upcoming(queue, skipped, count)
        if queue != "review":
            return own
        audit, found = self.asked[:count].tolist(), list[int]()
        owed = self.progress().done - (_REVIEWS_AN_AUDIT + 1) * self.progress_of("audit").done
        while len(found) < count and (own or audit):
            is_audit = bool(audit) and (owed >= _REVIEWS_AN_AUDIT or not own or own[0] in skipped)
            found.append((audit if is_audit else own).pop(0))
            owed += -_REVIEWS_AN_AUDIT if is_audit else 1
        return found

    def progress(self) -> Progress:
        return Progress(self._done(), int(self._open().sum()))

    def outlook(self) -> str:
        return f"{len(self.waiting('review')):,} to review and {len(self.asked):,} to audit."

    def guide(self) -> Guide:
        accepted = int((self.accepted & self.session.unlabelled).sum())
        text = f"The model's labels stand for the other {accepted:,} items. {self.verdict().words}"
        return Guide("review", "Nothing is left to answer", text, [Offer("results", "See the results", primary=True)])

    def verdict(self) -> Verdict:
        found, left = self._findings(), len(self.waiting("review"))
        words = _in_words(found) + (f" The queue still has {counted(left, 'item')}." if left else "")
        return Verdict("Audit", words, not self._open().any(), found)

    def warnings(self) -> list[Notice]:
        session, notes = self.session, []
        threshold, error = session.version.predictive.threshold, self._findings()["error"]
        if threshold is not None and error is not None:
            budget = f"{100 * threshold.max_error:g}%"
            if error["low"] > threshold.max_error:
                fix = f"Refit, or run review again with --max-error {threshold.max_error:g} to keep to it."
                notes.append(Notice(f"The error is over the budget of {budget}. {fix}"))
            elif error["value"] > threshold.max_error:
                notes.append(Notice(f"The error may be over the budget of {budget}. The audit cannot yet tell."))
        before, now = session.base, session.version
        shares = [each.accepted[: session.surveyed].mean() for each in (before, now)]
        guarantees = [each.threshold is not None and each.threshold.guaranteed for each in (before, now)]
        if shares[1] < shares[0] / 2 or guarantees[0] > guarantees[1]:
            lost = " with no guarantee" if guarantees[0] > guarantees[1] else ""
            text = f"Version {now.number} accepts {shares[1]:.0%} of the items{lost}; version 1 took {shares[0]:.0%}."
            notes.append(Notice(text, self.version_offer(1)))
        if session.shift is not None and session.shift.alarming:
            text = (
                f"{session.shift.share:.0%} of these items look unlike the training data, where {EXPECTED:.0%} is "
                "usual. The model's own figures do not carry over: rely on the audit."
            )
            notes.append(Notice(text))
        return notes

    def cover(self, items: np.ndarray) -> pd.DataFrame:
        # Answers in an unfinished queue are its hardest items, and the audit is no sample of what they leave. So they
        # count only once the queue is done. Until then the first model predicts, since it has learnt from none of them.
        # Accepted labels that were corrected by browsing never count: the sample already stands for them.
        session = self.session
        model, census = session.base, session.given
        if not (session.unlabelled & ~self.accepted).any():
            model = session.version
            census = census | ~self.accepted | (model.trained & session.answered & ~self._sampled)
        return cover_frame(
            model.probs[items],
            model.classes,
            session.human_labels()[items],
            ~session.unlabelled[items],
            np.flatnonzero(np.isin(items, self._random_answers())),
            census[items],
            np.asarray(session.items.groups)[items],
            session.settings.exclude,
        )

    def use(self, version: Version) -> str:
        before = self._open()
        self._switch(version)
        after = self._open()
        back, gone = int((after & ~before).sum()), int((before & ~after).sum())
        if not back and not gone:
            return "What is left for you to answer has not changed."
        return (
            f"You now have {counted(int(after.sum()), 'item')} to answer, where you had {before.sum():,}: "
            f"{back:,} that were accepted have come back to the queue, and {gone:,} have left it."
        )

    def _blind_kind(self, item: int) -> tuple[str, int | None] | None:
        return ("audit", None) if self._sampled[item] else None

    def _members(self, queue: str) -> np.ndarray:
        return self.sample if queue == "audit" else super()._members(queue)

    def _open(self) -> np.ndarray:
        return self.session.unlabelled & (self._sampled | ~self.accepted)

    def _audit_answers(self, item: int) -> list[str | None]:
        return [answer.label for answer in self.session.histories[item] if answer.queue == "audit"]

    def _random_answers(self) -> np.ndarray:
        """The sample up to its first unanswered item: any more would no longer be random."""
        return self.sample[np.logical_and.accumulate(self.session.answered[self.sample])]

    def _findings(self) -> dict[str, Any]:
        """From the blind answers, whatever was corrected in Browse since."""
        session, version, seen = self.session, self.session.version, self._random_answers()
        accepted = seen[version.accepted[seen] & ~version.trained[seen]].tolist()
        labels = [(self._audit_answers(item) or [session.answers[item].label])[-1] for item in accepted]
        told = [label != version.predicted[item] for item, label in zip(accepted, labels, strict=True) if label]
        return {
            "size": len(self.sample),
            "answered": len(seen),
            "accepted": len(told),
            "unsure": len(accepted) - len(told),
            "wrong": sum(told),
            "error": vars(error_rate(sum(told), len(told))) if told else None,
        }


def _in_words(found: dict[str, Any]) -> str:
    error, unsure = found["error"], found["unsure"]
    left_out = f" {unsure:,} more could not be told, and are left out." if unsure else ""
    if found["answered"] < found["size"]:
        words = "The audit is unfinished: {answered:,} of its {size:,} items count so far.".format(**found)
        if error is None:
            return words
        return (
            f"{words} Of {found['accepted']:,} accepted labels among them, {found['wrong']:,} proved wrong, "
            f"so the error could be anywhere from {error['low']:.0%} to {error['high']:.0%}.{left_out}"
        )
    if error is None:
        return "The audit holds no accepted item." if found["size"] else "There is no audit."
    rate = "{value:.1%} (90% interval {low:.1%} to {high:.1%})".format(**error)
    return (
        f"Audit: {found['wrong']:,} of {found['accepted']:,} labels that the model accepts are wrong, {rate}.{left_out}"
    )
