"""A finished certificate in words: in short for the page, and in full for a paper's methods."""

from collections.abc import Iterator
from pathlib import Path

from bayes_llcm._version import __version__
from bayes_llcm.decisions.audit_certificate import Certificate, bound_without_unsure
from bayes_llcm.methods.registry import entry_for_class
from bayes_llcm.survey.review.audits import blind_answers, goal_in
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import StoredAudit
from bayes_llcm.survey.review.version import last_layer


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def standing(accepted: int, session: Session) -> str:
    if not accepted:
        return "The audit could vouch for none of the model's labels."
    return f"The model's label stands for {accepted:,} of {session.surveyed:,} items."


def promise(certificate: Certificate, stored: StoredAudit, session: Session) -> Iterator[str]:
    """With all that it takes on trust."""
    yield f"With {certificate.confidence:.0%} confidence, {goal_in(stored)} differ from those that you would give."
    yield standing(int(certificate.accepted.sum()), session)
    if certificate.most_wrong:
        yield f"Up to {certificate.most_wrong:,} of those may be wrong."
    if stored.among == "machine" and certificate.checked:
        yield f"The share also counts {certificate.checked:,} like them that you went on to check."
    elif stored.among == "survey" and (given := int(session.given[: session.surveyed].sum())):
        yield f"The total includes {counted(given, 'label')} that came with the data, taken as right."
    if without := bound_without_unsure(certificate):
        yield f"The total includes items that you could not tell. {without}"


def methods(certificate: Certificate, stored: StoredAudit, session: Session, audits: int) -> Iterator[str]:
    yield str(certificate)
    made = "only this one was made" if audits == 1 else f"{audits} were made"
    yield (
        f"The tests were run at {100 * stored.confidence:.4g}%, so that the {certificate.confidence:.0%} holds across "
        f"repeated audits of the survey; {made}."
    )
    answers = {item: answer.label for item, answer in session.answers.items() if item < session.surveyed}
    blind = ((label, blind_answers(session, stored, item)) for item, label in answers.items())
    if changed := sum(bool(labels) and labels[-1] != label for label, labels in blind):
        yield f"The expert later changed {changed:,} of the blind labels, which were tested unchanged."
    if earlier := session.surveyed - certificate.items:
        yield f"The counts leave out {counted(earlier, 'item')} that the expert could not identify before the audit."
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
    own = int(version.trained[: session.surveyed].sum())
    taught = f", and had learnt from {own:,} of the survey's labels before the audit" if own else ""
    return f"The classifier was {name}{source} (bayes_llcm {__version__}){taught}."
