"""What a review has shown so far. A certificate is put in short for the page, and in full for a paper's methods."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._version import __version__
from bayes_llcm.decisions.audit_certificate import Certificate, bound_without_unsure
from bayes_llcm.methods.registry import entry_for_class
from bayes_llcm.survey.review.audits import UNSURE, tested_answer
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import StoredAudit
from bayes_llcm.survey.review.version import last_layer


@dataclass(frozen=True)
class Verdict:
    """Only a review that is done has a `certificate` and its `methods`."""

    words: str
    certificate: dict[str, Any] | None = None
    methods: str | None = None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def verdict(review: Review) -> Verdict:
    if (stored := review.stored) is None:
        return Verdict("The audit has not started, so none of the model's labels is accepted yet.")
    if review.step == "audit":
        answered = f"{stored.size - len(review.asked):,} of its {stored.size:,} items are answered"
        return Verdict(f"The audit is unfinished: {answered}. Until it ends, none of the model's labels is accepted.")
    if (certificate := review.certificate()) is None:
        left = counted(len(review.waiting()), "more item")
        return Verdict(f"{_accepted(review)} To get the certificate, answer {left} that the model is unsure of.")
    numbers = {each.name: getattr(certificate, each.name) for each in fields(certificate) if each.repr}
    numbers |= {"accepted": int(review.accepted.sum()), "tested_at": stored.confidence, "k": stored.k}
    numbers |= {"audits": len(review.all_audits), "model_version": stored.version, "survey_digest": stored.survey}
    return Verdict(" ".join(_promise(review, certificate)), numbers, " ".join(_methods(review, certificate, stored)))


def _accepted(review: Review) -> str:
    if not (accepted := int(review.accepted.sum())):
        return "None of the model's labels could be accepted."
    return f"{accepted:,} of {review.session.surveyed:,} labels were accepted from the model."


def _promise(review: Review, certificate: Certificate) -> Iterator[str]:
    """With all that it takes on trust."""
    session, among = review.session, certificate.among
    yield f"{str(review.goal).capitalize()} differ from those that you would give."
    yield _accepted(review)
    if certificate.most_wrong:
        yield f"Up to {certificate.most_wrong:,} of those may be wrong, and they may all be of one class."
    if among == "machine" and certificate.checked:
        yield f"The percentage also counts {certificate.checked:,} accepted labels that you checked afterwards."
    elif among == "survey" and (given := int(session.given[: session.surveyed].sum())):
        yield f"The total includes {counted(given, 'label')} that came with the data, taken as right."
    if without := bound_without_unsure(certificate):
        yield f"The total includes items that you could not identify. {without}"


def _methods(review: Review, certificate: Certificate, stored: StoredAudit) -> Iterator[str]:
    session, audits = review.session, len(review.all_audits)
    yield str(certificate)
    made = "only this one was made" if audits == 1 else f"{audits} were made"
    yield (
        f"The tests were run at {100 * stored.confidence:.4g}%, so that the {100 * certificate.confidence:g}% holds "
        f"across repeated audits of the survey; {made}."
    )
    if stored.k is not None:
        yield f"Only labels with a critical k above {stored.k:g} could be accepted."
    if session.store.notes("shown"):
        yield "Outside the sample, the expert could see the classifier's suggestions."
    tested = ((answer, tested_answer(session, stored, item)) for item, answer in session.answers.items())
    if changed := sum(first is not None and first.label != last.label for last, first in tested):
        yield f"The expert later changed {changed:,} of the sample's labels. The test used them as first given."
    left_out = review.audits.item_of[np.frombuffer(stored.roles, np.uint8) == UNSURE]
    if len(left_out):
        since = sum(map(bool, session.human_labels()[left_out]))
        later = f", of which {since:,} got a label later" * bool(since)
        items = counted(len(left_out), "item")
        yield f"The counts leave out {items} that the expert could not identify before the audit{later}."
    if unread := int((session.catalogue.item_of < 0).sum()):
        yield f"The counts leave out {counted(unread, 'item')} that could not be read."
    if repeats := len(session.catalogue.item_of) - unread - session.surveyed:
        yield f"Each item counts once, though {counted(repeats, 'row')} of the data repeated one."
    yield _classifier(session)


def _classifier(session: Session) -> str:
    version, kind = session.version, type(session.version.predictive.method).__name__
    name = entry.title if (entry := entry_for_class(kind)) else kind
    backbone = last_layer(version.predictive).backbone.name
    if Path(backbone).is_absolute():  # The folders of the user's disk do not belong in a paper.
        backbone = Path(backbone).name
    source = f" on features from {backbone}" if session.catalogue.rows.has_pictures else ""
    learnt = session.store.versions(session.base_id).get(version.number)
    taught = f", refitted before the audit with {counted(learnt, 'more answer')}" if learnt else ""
    return f"The classifier was {name}{source} (bayes_llcm {__version__}){taught}."
