"""What a review has shown so far. A certificate is put in short for the page, and in full for a paper's methods."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._version import __version__
from bayes_llcm.datasets.splits import CALIBRATION
from bayes_llcm.decisions.audit_certificate import Certificate, bound_without_unsure
from bayes_llcm.errors import some
from bayes_llcm.methods.registry import entry_for_class
from bayes_llcm.survey.cover.estimating import default_unit
from bayes_llcm.survey.review.audits import UNSURE, tested_answer
from bayes_llcm.survey.review.cover import points_of
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import StoredAudit
from bayes_llcm.survey.review.version import last_layer

_MOST_NAMED = 15


@dataclass(frozen=True)
class Verdict:
    """Only a review that is done has a `certificate`."""

    words: str
    certificate: dict[str, Any] | None = None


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
    return Verdict(" ".join(_promise(review, certificate)), numbers)


def methods(review: Review) -> str | None:
    """The paragraph for a paper, once the review is done."""
    certificate, stored = review.certificate(), review.stored
    return None if certificate is None or stored is None else " ".join(_methods(review, certificate, stored))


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
        yield f"The survey includes {counted(given, 'label')} that came with the data, which count as right."
    if without := bound_without_unsure(certificate):
        yield f"That percentage counts the items that you could not identify as part of the survey. {without}"


def _methods(review: Review, certificate: Certificate, stored: StoredAudit) -> Iterator[str]:
    session, audits = review.session, len(review.all_audits)
    yield from _design(session)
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
    if len(points := points_of(review)):
        yield from _cover(session, points)


def _design(session: Session) -> Iterator[str]:
    items, flags = session.items[: session.surveyed], session.flags
    if (is_point := items.shapes == "point").any():
        counts = np.unique(items.photo_of[is_point], return_counts=True)[1]
        each = f"{counts.min():,} to " * int(counts.min() < counts.max()) + counted(int(counts.max()), "point")
        placed = ""
        if session.reader.are_whole_photos:
            left, top, right, bottom = flags["area"]
            placed = ", placed on a grid" if flags.get("grid") else ", placed at random"
            placed += f" from {left:.0%} to {right:.0%} of its width and {top:.0%} to {bottom:.0%} of its height"
        sizes = " and ".join(map(str, session.base.predictive.patch_sizes or ()))
        yield f"The survey had {counted(len(counts), 'photo')}, with {each} in each{placed}."
        yield f"Each point was classified from the square of {sizes} pixels around it."
    elif session.catalogue.rows.has_pictures:
        yield f"The survey had {counted(len(set(items.photo_of)), 'photo')}."
    classes = session.classes()
    finer = len(session.base.predictive.method.classes)
    joined = f", merged from the classifier's {finer:,}" * (finer > len(session.base.classes))
    yield f"There were {len(classes):,} classes{joined}: {some(classes, _MOST_NAMED)}."


def _cover(session: Session, points: pd.DataFrame) -> Iterator[str]:
    left_out = [f"the label {name}" for name in session.excluded]
    if aimed := session.surveyed - len(points):
        left_out.append(f"{aimed:,} regions and targeted points")
    if unsure := int((points["label"] == "").sum()):
        left_out.append(f"{counted(unsure, 'item')} that the expert could not identify")
    if left_out:
        yield f"Percent cover and its total leave out {', '.join(left_out)}."
    is_corrected = ((points["source"] == "machine") & (points["model_label"] != "")).any()
    if is_corrected:
        yield "Cover was corrected for the classifier's mistakes in the random sample (prediction-powered inference)."
    yield (
        f"Its 90% intervals (Wilson's, for a cluster sample) take {default_unit(points, [])[0]}s as the replicates"
        + ", and add the sampling error of that correction" * bool(is_corrected)
        + "."
    )


def _classifier(session: Session) -> str:
    version, kind = session.version, type(session.version.predictive.method).__name__
    name = entry.title if (entry := entry_for_class(kind)) else kind
    backbone = last_layer(version.predictive).backbone.name
    if Path(backbone).is_absolute():  # The folders of the user's disk do not belong in a paper.
        backbone = Path(backbone).name
    source = f" on features from {backbone}" if session.catalogue.rows.has_pictures else ""
    learnt = session.store.versions(session.base_id).get(version.number)
    taught = f", refitted before the audit with {counted(learnt, 'more answer')}" if learnt else ""
    if session.labelled is not None:
        training = session.labelled[~np.isin(session.labelled.splits, (CALIBRATION, "test"))]
        photos = f" from {counted(len(set(training.digests)), 'photo')}" * session.catalogue.rows.has_pictures
        taught = f", fitted to {counted(len(training), 'label')}{photos}{taught}"
    return f"The classifier was {name}{source} (bayes_llcm {__version__}){taught}."
