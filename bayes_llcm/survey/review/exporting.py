"""The final labels, the cover, and any certificate, in a new folder each time."""

import itertools
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm._common.files import write_bytes, write_csv, write_json
from bayes_llcm._version import __version__
from bayes_llcm.survey.cover.workflow import write_table
from bayes_llcm.survey.export.outputs import Output
from bayes_llcm.survey.export.predictions import AUDIT_COLUMNS, Rows, input_columns
from bayes_llcm.survey.predict import predicted_columns
from bayes_llcm.survey.review.cover import audit_columns, cover_table, points_of
from bayes_llcm.survey.review.features import check_unchanged
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.guide import notices
from bayes_llcm.survey.review.options import place_of
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.statement import methods, verdict

_NAMES = {"csv": "labels.csv", "coralnet": "coralnet.csv", "label-studio": "label-studio.json"}
_UNSURE = "The expert could not tell"


@dataclass(frozen=True)
class Export:
    folder: Path
    lines: list[str]  # What to tell the user of the files.
    findings: list[str]  # What the page shows anyway.


def tally(review: Review) -> dict[str, int]:
    """The survey's items, by who labelled them."""
    session = review.session
    human, accepted = session.human_labels()[: session.surveyed], review.accepted[: session.surveyed]
    is_open, unsure = human == "", int(pd.isna(human).sum())
    return {
        "human": int((~is_open).sum()) - unsure,
        "machine": int((is_open & accepted).sum()),
        "unsure": unsure,
        "unreviewed": int((is_open & ~accepted).sum()),
    }


def export(review: Review, form: str, machine_labels: str | None = None) -> Export:
    """`machine_labels` is for CoralNet. By default a certified survey has the accepted labels, and others none."""
    session, catalogue = review.session, review.session.catalogue
    check_unchanged(catalogue.rows, session.stamps)
    with session.lock:
        review.refresh()
        rows, shares, found, corrections = (
            _rows(review),
            cover_table(review, points_of(review)),
            verdict(review),
            _corrections(session),
        )
        warnings, counts, paragraph = [each.text for each in notices(review)], tally(review), methods(review)
        counts["unreviewed"] += int((catalogue.item_of < 0).sum())
        summary = {"bayes_llcm": __version__, "model_version": session.version.number, "labels": counts}
        summary |= {"audit": {"step": review.step, **asdict(review.goal)}, "excluded": session.excluded}
        name, digest = place_of(session.options, session.folder), review.audits.survey
        summary["survey"] = {"name": name or digest[:8], "digest": digest, "changes": session.store.changes()}
        summary["annotators"] = Counter(answer.annotator or "" for answer in session.answers.values())
        if review.step != "audit":
            review.note_shown(None)
    is_done = found.certificate is not None
    machine_labels = (machine_labels or ("accepted" if is_done else "none")) if form == "coralnet" else "none"
    is_certified = is_done and (form, machine_labels) != ("coralnet", "none")
    summary |= {"finished": is_done, "certified": is_certified, "warnings": warnings}
    output = Output(
        session.reader, form, machine_labels, session.options.url_prefix, session.base.predictive, AUDIT_COLUMNS
    )
    (exports := session.folder / "exports").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(".partial", ".", exports))
    try:
        (files := scratch / "export").mkdir()
        notes = output.write(files / _NAMES[form], [rows])
        if is_certified and form != "csv":  # Another tool's file may have to leave some labels out.
            replace(output, format="csv", machine_labels="none").write(files / _NAMES["csv"], [rows])
        if is_certified:
            write_json(files / "certificate.json", found.certificate)
            write_bytes(files / "methods.txt", f"{paragraph}\n".encode())
        if len(shares):
            write_table(files / "cover.csv", shares)
        if corrections:
            write_csv(files / "corrections.csv", ("item", "old_label", "new_label"), corrections)
        write_json(files / "summary.json", summary)
        stamp = time.strftime("%Y-%m-%d-%H%M%S")
        names = (exports / (stamp + f"-{number}" * (number > 1)) for number in itertools.count(1))
        folder = files.rename(next(name for name in names if not name.exists()))
    finally:
        shutil.rmtree(scratch)
    lines = [f"Wrote {', '.join(sorted(path.name for path in folder.iterdir()))} in {folder}"]
    if not is_certified:
        why = "they lack the labels that were accepted from the model" if is_done else "the review is not finished"
        lines.append(f"These files are NOT certified: {why}.")
    if corrections:
        lines.append(f"Changes to existing labels, listed in corrections.csv: {len(corrections):,}.")
    sums = "{human:,} labels by people, {machine:,} accepted, {unsure:,} can't tell, {unreviewed:,} still for review."
    return Export(folder, [*lines, *output.cautions(), *notes], [sums.format(**counts), found.words, *warnings])


def _corrections(session: Session) -> list[tuple[str, str, str]]:
    """Most are to the model's training labels, which have no row among the survey's."""
    names, given = session.items.names, session.items.labels
    answers = sorted((item, answer.label or "") for item, answer in session.answers.items() if given[item])
    return [(names[item], given[item], label) for item, label in answers if label != given[item]]


def _rows(review: Review) -> Rows:
    """A row for each row of the input. A person's label takes the place of all that the model says."""
    session = review.session
    given, item_of = session.catalogue.rows, session.catalogue.item_of
    rows = {"given_label": np.full(len(given), "", dtype=object)} | input_columns(given)
    human = np.where(item_of >= 0, session.human_labels()[item_of], "")
    is_answered = (item_of >= 0) & session.answered[item_of]
    labels = np.where((given.labels != "") & ~is_answered, given.labels, human)
    by_machine, unsure = (labels == "") & (item_of >= 0), np.array([label is None for label in labels])
    by_machine &= review.step != "audit"  # An export halfway must not show the model's labels.
    by_person = (labels != "") & ~unsure
    version, items = session.version, session.items[: session.surveyed]
    for name, values in predicted_columns(version.predictive, items, None).items():
        rows[name][by_machine] = values[item_of[by_machine]]
    if session.merge:  # An audit of finer classes keeps the labels that it tested.
        rows["label"][by_machine] = version.predicted[item_of[by_machine]]
    rows |= {name: np.where(item_of >= 0, values[item_of], "") for name, values in audit_columns(review).items()}
    rows["audit_role"][pd.Index(item_of).duplicated() & (item_of >= 0)] = "repeat"
    rows["decision"][by_machine] = np.where(review.accepted[item_of[by_machine]], "accept", "review")
    rows["source"][by_person | unsure], rows["problem"][unsure] = "human", _UNSURE
    rows["decision"][by_person], rows["label"][by_person] = "accept", labels[by_person]
    # Where the label stands, CoralNet gets its own code back, whatever that was merged into.
    rows["given_label"] = np.where(unsure, "", np.where(labels != given.labels, labels, rows["given_label"]))
    return rows
