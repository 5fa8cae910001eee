"""The final labels, the cover, and the audit or the certificate, in a new folder each time."""

import itertools
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm._common.files import write_bytes, write_csv, write_json
from bayes_llcm._version import __version__
from bayes_llcm.survey.export.outputs import Output
from bayes_llcm.survey.export.predictions import Rows, input_columns
from bayes_llcm.survey.predict import predicted_columns
from bayes_llcm.survey.review.cover import cover, write_cover
from bayes_llcm.survey.review.plan import Plan
from bayes_llcm.survey.review.session import Session

_NAMES = {"csv": "labels.csv", "coralnet": "coralnet.csv", "label-studio": "label-studio.json"}
_UNSURE = "The expert could not tell"


@dataclass(frozen=True)
class Export:
    folder: Path
    lines: list[str]  # What to tell the user of the files.
    findings: list[str]  # What the page shows anyway.


def tally(plan: Plan) -> dict[str, int]:
    """The survey's items, by who labelled them."""
    session = plan.session
    human, accepted = session.human_labels()[: session.surveyed], plan.accepted[: session.surveyed]
    is_open, unsure = human == "", int(pd.isna(human).sum())
    return {
        "human": int((~is_open).sum()) - unsure,
        "machine": int((is_open & accepted).sum()),
        "unsure": unsure,
        "unreviewed": int((is_open & ~accepted).sum()),
    }


def export(plan: Plan, form: str) -> Export:
    session, settings = plan.session, plan.session.settings
    machine_labels = settings.machine_labels if form == "coralnet" else "none"
    output = Output(session.reader, form, machine_labels, settings.url_prefix, session.base.predictive)
    with session.lock:
        plan.refresh()
        rows, shares, verdict, corrections = _rows(plan), cover(plan), plan.verdict(), _corrections(session)
        warnings, counts = [each.text for each in plan.warnings()], tally(plan)
        counts["unreviewed"] += int((session.catalogue.item_of < 0).sum())
        summary: dict[str, object] = {
            "bayes_llcm": __version__,
            "model_version": session.version.number,
            "rule": plan.rule,
        }
    summary |= {"labels": counts, "finished": verdict.finished, "certified": verdict.certificate is not None}
    summary |= {"audit": verdict.figures, "excluded": list(settings.exclude), "warnings": warnings}
    (exports := session.folder / "exports").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(".partial", ".", exports))
    try:
        (files := scratch / "export").mkdir()
        notes = output.write(files / _NAMES[form], [rows])
        write_cover(files / "cover.csv", shares)
        if verdict.certificate is not None:
            write_json(files / "certificate.json", verdict.certificate)
            write_bytes(files / "methods.txt", f"{verdict.methods}\n".encode())
        if corrections:
            write_csv(files / "corrections.csv", ("item", "old_label", "new_label"), corrections)
        write_json(files / "summary.json", summary)
        stamp = time.strftime("%Y-%m-%d-%H%M%S")
        names = (exports / (stamp + f"-{number}" * (number > 1)) for number in itertools.count(1))
        folder = files.rename(next(name for name in names if not name.exists()))
    finally:
        shutil.rmtree(scratch)
    sums = "{human:,} labels by people, {machine:,} accepted, {unsure:,} can't tell, {unreviewed:,} still for review."
    others = "cover.csv, " + "certificate.json, methods.txt, " * (verdict.certificate is not None)
    lines = [f"Wrote {_NAMES[form]}, {others.removesuffix(', ')} and summary.json in {folder}"]
    if corrections:
        lines.append(f"Changes to existing labels, listed in corrections.csv: {len(corrections):,}.")
    return Export(folder, [*lines, *output.cautions(), *notes], [sums.format(**counts), verdict.words, *warnings])


def _corrections(session: Session) -> list[tuple[str, str, str]]:
    """Most are to the model's training labels, which have no row among the survey's."""
    names, given = session.items.names, session.items.labels
    answers = sorted((item, answer.label or "") for item, answer in session.answers.items() if given[item])
    return [(names[item], given[item], label) for item, label in answers if label != given[item]]


def _rows(plan: Plan) -> Rows:
    """A row for each row of the input. A person's label takes the place of all that the model says."""
    session = plan.session
    given, item_of = session.catalogue.rows, session.catalogue.item_of
    rows = {"given_label": np.full(len(given), "", dtype=object)} | input_columns(given)
    human = np.where(item_of >= 0, session.human_labels()[item_of], "")
    is_answered = (item_of >= 0) & session.answered[item_of]
    labels = np.where((given.labels != "") & ~is_answered, given.labels, human)
    by_machine, unsure = (labels == "") & (item_of >= 0), np.array([label is None for label in labels])
    if plan.is_certifying_now:  # An export halfway must not show the labels that the audit is about to ask for.
        by_machine &= ~np.isin(item_of, plan.asked)
    by_person = (labels != "") & ~unsure
    version, items = session.version, session.items[: session.surveyed]
    for name, values in predicted_columns(version.predictive, items, version.k).items():
        rows[name][by_machine] = values[item_of[by_machine]]
    rows["decision"][by_machine] = np.where(plan.accepted[item_of[by_machine]], "accept", "review")
    rows["source"][by_person | unsure], rows["problem"][unsure] = "human", _UNSURE
    rows["decision"][by_person], rows["label"][by_person] = "accept", labels[by_person]
    # Where the label stands, CoralNet gets its own code back, whatever that was merged into.
    rows["given_label"] = np.where(unsure, "", np.where(labels != given.labels, labels, rows["given_label"]))
    return rows
