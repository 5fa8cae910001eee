"""What a review tells its user: where they are, what to do next, and what needs their attention."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bayes_llcm.survey.review.audits import goal_in
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.statement import counted, verdict
from bayes_llcm.survey.review.store import StoredAudit
from bayes_llcm.survey.review.teaching import MORE


@dataclass(frozen=True)
class Offer:
    """A button. The page sends `action` with `body`, after asking about `warning` if there is one."""

    action: str
    label: str
    warning: str = ""
    body: dict[str, int] = field(default_factory=dict)
    primary: bool = False


@dataclass(frozen=True)
class Notice:
    text: str
    offer: Offer | None = None


@dataclass(frozen=True)
class Card:
    """What the page shows between two steps, in place of an item."""

    title: str
    text: str
    offers: list[Offer]


def progress(review: Review) -> tuple[int, int, str]:
    """The answers given, about how many are left, and where this step stands in words."""
    teaching, step = review.teaching, review.step
    if step in ("finish", "done"):
        return teaching.done, (left := len(review.waiting())), f"{counted(left, 'answer')} left"
    if step == "audit":
        left = len(review.asked) + teaching.after_audit(is_teaching=False)
        return teaching.done, left, f"{len(review.asked):,} left in the audit, about {left:,} in all"
    words = f"The model gets about {counted(round(teaching.wrong_left), 'item')} wrong."
    if teaching.is_finished:
        words = "Ready for the audit."
    elif teaching.wrong_left > teaching.target:
        words += f" Audit when that falls to {teaching.target:,.0f}."
    else:
        words += f" Answer {teaching.owed:,} more before the audit."
    return teaching.done, teaching.sample_size + teaching.after_audit(is_teaching=True), words


def shortcut(review: Review) -> Offer | None:
    """The way to leave this step before its end."""
    if review.step == "finish" and review.session.can_refit:
        warning = (
            "The model will learn from all your answers, and you will then label a new random sample. Each further "
            "audit is stricter, so this saves you work only if the model gets much better. Your answers are kept, and "
            "you can switch back to the present audit."
        )
        return Offer("refit", "Teach and audit again", warning)
    if review.step != "teach":
        return None
    warning = (
        f"You will label up to {counted(review.teaching.sample_size, 'random item')} without seeing the model's "
        "suggestions, and the model will stop learning. Photos that you add to the survey later need a new audit."
    )
    if not review.teaching.is_finished:
        warning += " Teaching is not finished, so if you start now you will probably label more items overall."
    return Offer("certify", "Start the audit", warning, primary=review.teaching.is_finished)


def card(review: Review) -> Card:
    session, leave = review.session, [offer] if (offer := shortcut(review)) else []
    if review.step == "teach":
        text = (
            "Next you label a random sample without seeing the model's suggestions. That shows how many of the "
            f"model's labels can be accepted unchecked. The aim: {review.goal} are wrong."
        )
        if not session.can_refit:
            text += " There is no teaching step, because this model cannot be refitted."
        more = [Offer("teach", f"Teach with {MORE} more items")] * bool(session.can_refit and session.unlabelled.any())
        return Card("Ready for the audit", text, [*leave, *more])
    if review.step == "done":
        return Card("Certified", verdict(review).words, [Offer("results", "See the results and export", primary=True)])
    text = f"{verdict(review).words} The number keys change now: 1 picks the model's first suggestion."
    return Card("The audit is done", text, [Offer("continue", "Answer the rest", primary=True), *leave])


def notices(review: Review) -> Iterator[Notice]:
    rows = review.session.catalogue.rows
    if review.on_own_copy:
        yield Notice(
            "The model has been fitted again since this survey's audit began, so the review goes on with its own copy "
            "of the earlier one. To use the new model, add --model-version 1. It will need a new audit."
        )
    for audit in review.all_audits:
        if audit != review.stored and (notice := _other_audit(review, audit)):
            yield notice
    if len(unread := np.flatnonzero(review.session.catalogue.item_of < 0)):
        yield Notice(
            f"The review leaves out {counted(len(unread), 'item')} that could not be read, such as "
            f"{rows.names[unread[0]]}: {rows.problems[unread[0]]}. The export lists every such item."
        )
    if gone := review.side_queues.examples[1]:
        yield Notice(
            f"Some of the model's training photos have moved, such as {gone[0]}. They cannot be shown as examples "
            "until they are put back. Your labels and the certificate are not affected."
        )


def _other_audit(review: Review, audit: StoredAudit) -> Notice | None:
    """How to get it back."""
    session, number = review.session, review.all_audits.index(audit) + 1
    if audit in review.own_audits:
        text = f"Audit {number} of this survey is kept. It was for version {audit.version} of the model, and this aim: "
        offer = Offer("resume", f"Switch to audit {number}", body={"number": audit.number})
        return Notice(f"{text}{goal_in(audit)} are wrong.", offer)
    if review.stored is not None:
        return None
    if audit.survey != review.audits.survey:
        why = f"{len(audit.roles):,} items, and these {session.surveyed:,} are not the same"
        back = "on exactly the earlier items"
    else:
        copy = session.copy_of(audit.base)
        why, back = "another model", f"with the model {copy}" if copy.is_dir() else "with that model"
    return Notice(
        f"Audit {number} was of {why}, so a new audit is needed. Your answers are kept. To go back to it, run "
        f"review {back}, with --out {session.folder}."
    )
