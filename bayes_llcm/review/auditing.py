"""What the audit shows: the true error among accepted items, and each class's share."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.review.session import Session
from bayes_llcm.review.version import Version
from bayes_llcm.scoring.cover import corrected_shares, error_rate
from bayes_llcm.scoring.shift import EXPECTED

COVER_COLUMNS = ("group", "class", "count", "raw_share", "share", "low", "high", "audited")


def sample(session: Session) -> np.ndarray:
    """The audit up to its first unanswered item: any more would no longer be a random sample."""
    return session.audit[np.logical_and.accumulate(session.answered[session.audit])]


def audit(session: Session) -> dict[str, Any]:
    version, seen = session.version, sample(session)
    accepted = seen[version.accepted[seen] & ~version.trained[seen]]
    told = [(label, version.predicted[item]) for item in accepted if (label := session.answers[item].label)]
    wrong = sum(label != predicted for label, predicted in told)
    return {
        "size": len(session.audit),
        "answered": len(seen),
        "accepted": len(told),
        "unsure": len(accepted) - len(told),
        "wrong": wrong,
        "error": vars(error_rate(wrong, len(told))) if told else None,
    }


def audit_in_words(found: dict[str, Any]) -> str:
    if found["error"] is None:
        is_done = found["answered"] == found["size"]
        return "The audit holds no accepted item." if is_done else "The audit has not yet reached an accepted item."
    unsure = f" {found['unsure']:,} more could not be told, and are left out." if found["unsure"] else ""
    rate = "{value:.1%} (90% interval {low:.1%} to {high:.1%})".format(**found["error"])
    return (
        f"Audit: {found['wrong']:,} of {found['accepted']:,} labels that the model accepts are wrong, {rate}.{unsure}"
    )


def warnings(session: Session, found: dict[str, Any]) -> list[str]:
    threshold, error, notes = session.version.predictive.threshold, found["error"], []
    if threshold is not None and error is not None:
        budget = f"{100 * threshold.max_error:g}%"
        if error["low"] > threshold.max_error:
            notes.append(f"The error is over the budget of {budget}. Refit, or accept fewer with a flag such as --k 5.")
        elif error["value"] > threshold.max_error:
            notes.append(f"The error may be over the budget of {budget}. The audit cannot yet tell for sure.")
    before, now = session.base, session.version
    shares = [each.accepted[: session.surveyed].mean() for each in (before, now)]
    guarantees = [each.threshold is not None and each.threshold.guaranteed for each in (before, now)]
    if shares[1] < shares[0] / 2 or guarantees[0] > guarantees[1]:
        lost = " with no guarantee" * (guarantees[0] > guarantees[1])
        notes.append(
            f"Version {now.number} accepts {shares[1]:.0%} of the items{lost}, and version 1 accepted {shares[0]:.0%}. "
            "To go back, run review again with --model-version 1."
        )
    if session.shift is not None and session.shift.alarming:
        notes.append(
            f"{session.shift.share:.0%} of these items look unlike the training data, where {EXPECTED:.0%} is usual. "
            "The model's figures and guarantee do not carry over: rely on the audit."
        )
    return notes


def cover(session: Session, by_group: bool = True) -> list[dict[str, Any]]:
    """The whole survey, whose group is empty, and then each group."""
    items, version, classes = session.items, session.version, session.classes()
    column_of = {label: column for column, label in enumerate([*classes, None])}
    human = np.array([column_of.get(label, -1) for label in session.human_labels()])
    final = np.where(human >= 0, human, [column_of[label] for label in version.predicted])
    counted = np.array([*(label not in session.settings.exclude for label in classes), False])
    sampled = np.isin(np.arange(len(items)), sample(session))

    def corrected(rows: np.ndarray, known: np.ndarray, model: Version) -> tuple[np.ndarray | None, int]:
        rest = rows[~known[rows]]
        probs = np.zeros((len(rest), len(counted)), dtype=np.float32)
        probs[:, [column_of[label] for label in model.classes]] = model.probs[rest]
        audited, counts = np.flatnonzero(sampled[rest]), np.bincount(human[rows[known[rows]]], minlength=len(counted))
        return corrected_shares(counts, probs, audited, human[rest[audited]], counted), len(audited)

    # Answers in an unfinished queue are its hardest items, and the audit is no sample of what they leave. So they
    # count only once the queue is done. Until then the first model predicts, since it has learned from none of them.
    reviewed = session.given | (session.answered & ~(sampled & version.accepted))
    points = np.flatnonzero(~items.places[: session.surveyed, 2:].any(1))  # Regions are not a random sample.
    groups = pd.Series(points).groupby(pd.Series(np.asarray(items.groups)[points], dtype=object))
    parts = [(name or "(none)", part.to_numpy()) for name, part in groups] if by_group and groups.ngroups > 1 else []
    found = []
    for group, rows in [("", points), *parts]:
        is_done = (version.accepted | (human >= 0))[rows].all()
        shares, audited = corrected(rows, reviewed, version) if is_done else (None, 0)
        if shares is None:
            shares, audited = corrected(rows, session.given, session.base)
        said = np.bincount(human[rows][human[rows] >= 0], minlength=len(counted))
        if shares is not None and (most := said[counted].sum() + (unknown := (human[rows] < 0).sum())):
            shares = shares.clip(said / most, (said + unknown) / most)  # What people have labelled is certain.
        counts = np.bincount(final[rows], minlength=len(counted))
        for column in np.flatnonzero(counted)[np.argsort(-counts[counted], kind="stable")]:
            raw = round(float(counts[column] / total), 5) if (total := counts[counted].sum()) else None
            interval = [None] * 3 if shares is None else shares[:, column].round(5).tolist()
            values = (group, classes[column], int(counts[column]), raw, *interval, audited)
            found.append(dict(zip(COVER_COLUMNS, values, strict=True)))
    return found
