"""The final labels, the cover and the audit, in a new folder each time."""

import itertools
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from bayes_llcm._files import write_csv, write_json
from bayes_llcm._version import __version__
from bayes_llcm.export.predictions import PREDICTED, Rows
from bayes_llcm.jobs.outputs import Output
from bayes_llcm.review import auditing
from bayes_llcm.review.session import Session
from bayes_llcm.review.version import stacks

_NAMES = {"csv": "labels.csv", "coralnet": "coralnet.csv", "label-studio": "label-studio.json"}
FORMATS = tuple(_NAMES)
_UNSURE = "The expert could not tell"


def export(session: Session, form: str) -> list[str]:
    """Returns what to tell the user."""
    settings, inputs = session.settings, session.items.inputs
    output = Output(form, settings.machine_labels if form == "coralnet" else "none", settings.url_prefix)
    output.check(inputs)
    with session.lock:
        version, rows, cover, audit = session.version, _rows(session), auditing.cover(session), auditing.audit(session)
        warnings, corrections = auditing.warnings(session, audit), _corrections(session)
    kinds = Counter(zip(rows["source"], rows["decision"], strict=True))
    counts = {"human": kinds["human", "accept"], "machine": kinds["machine", "accept"]}
    counts |= {"unsure": kinds["human", "review"], "unreviewed": kinds["machine", "review"]}
    summary = {"bayes_llcm": __version__, "model_version": version.number, "rule": str(version.rule), "labels": counts}
    summary |= {"audit": audit, "excluded": list(settings.exclude), "warnings": warnings}
    (exports := session.folder / "exports").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(".partial", ".", exports))
    try:
        (files := scratch / "export").mkdir()
        output.write(files / _NAMES[form], [rows], inputs)
        write_csv(files / "cover.csv", auditing.COVER_COLUMNS, (list(row.values()) for row in cover))
        if corrections:
            write_csv(files / "corrections.csv", ("item", "old_label", "new_label"), corrections)
        write_json(files / "summary.json", summary)
        stamp = time.strftime("%Y-%m-%d-%H%M%S")
        names = (exports / (stamp + f"-{number}" * (number > 1)) for number in itertools.count(1))
        folder = files.rename(next(name for name in names if not name.exists()))
    finally:
        shutil.rmtree(scratch)
    tally = "{human:,} labels by people, {machine:,} accepted, {unsure:,} can't tell, {unreviewed:,} still for review."
    lines = [f"Wrote {_NAMES[form]}, cover.csv and summary.json in {folder}", tally.format(**counts)]
    if corrections:
        lines.append(f"Changes to existing labels, listed in corrections.csv: {len(corrections):,}.")
    if form == "coralnet" and settings.machine_labels == "none":
        lines.append(
            "The model's labels are only suggestions in this file. To fill them in, review with --machine-labels."
        )
    return [*lines, auditing.audit_in_words(audit), *warnings, *output.cautions(inputs)]


def _corrections(session: Session) -> list[tuple[str, str, str]]:
    """Most are to the model's training labels, which have no row among the survey's."""
    names, given = session.items.column("name"), session.items.column("label")
    answers = sorted((item, answer.label or "") for item, answer in session.answers.items() if given[item])
    return [(names[item], given[item], label) for item, label in answers if label != given[item]]


def _rows(session: Session) -> Rows:
    items, version, human = session.items, session.version, auditing.human_labels(session)
    parts = [version.rule.decisions(stack) for stack in stacks(version.predictive, items.features[: items.surveyed])]
    machine = {name: [cell for part in parts for cell in part[name]] for name in PREDICTED}
    count = len(items.item_of)
    rows: dict[str, list[Any]] = {name: [""] * count for name in (*PREDICTED, "given_label")}
    rows |= {name: list(cells) for name, cells in items.rows.items()}
    rows |= {"decision": ["review"] * count, "source": ["machine"] * count}
    for row, item in enumerate(items.item_of.tolist()):
        label, given = "" if item < 0 else human[item], rows["given_class"][row]
        if given and item not in session.answers:
            label = given
        if label is None:
            rows["source"][row], rows["problem"][row], rows["given_label"][row] = "human", _UNSURE, ""
        elif label:
            rows["source"][row], rows["decision"][row], rows["label"][row] = "human", "accept", label
            if label != given:  # Otherwise CoralNet gets its own code back, whatever it was merged into.
                rows["given_label"][row] = label
        elif item >= 0:
            for name, cells in machine.items():
                rows[name][row] = cells[item]
    return rows
