"""The final labels, the cover and the audit, in a new folder each time."""

import itertools
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from bayes_llcm._files import write_csv, write_json
from bayes_llcm._version import __version__
from bayes_llcm.export.predictions import Rows, input_columns
from bayes_llcm.review import auditing
from bayes_llcm.review.session import Session
from bayes_llcm.workflows.outputs import Output
from bayes_llcm.workflows.predict import predicted_columns

_NAMES = {"csv": "labels.csv", "coralnet": "coralnet.csv", "label-studio": "label-studio.json"}
_UNSURE = "The expert could not tell"


def export(session: Session, form: str) -> list[str]:
    """Returns what to tell the user."""
    settings = session.settings
    output = Output(
        session.reader, form, settings.machine_labels if form == "coralnet" else "none", settings.url_prefix
    )
    with session.lock:
        version, rows, cover, audit = session.version, _rows(session), auditing.cover(session), auditing.audit(session)
        warnings, corrections = auditing.warnings(session, audit), _corrections(session)
    kinds = Counter(zip(rows["source"], rows["decision"], strict=True))
    counts = {"human": kinds["human", "accept"], "machine": kinds["machine", "accept"]}
    counts |= {"unsure": kinds["human", "review"], "unreviewed": kinds["machine", "review"]}
    summary = {"bayes_llcm": __version__, "model_version": version.number, "rule": version.rule, "labels": counts}
    summary |= {"audit": audit, "excluded": list(settings.exclude), "warnings": warnings}
    (exports := session.folder / "exports").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(".partial", ".", exports))
    try:
        (files := scratch / "export").mkdir()
        output.write(files / _NAMES[form], [rows])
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
    return [*lines, auditing.audit_in_words(audit), *warnings, *output.cautions()]


def _corrections(session: Session) -> list[tuple[str, str, str]]:
    """Most are to the model's training labels, which have no row among the survey's."""
    names, given = session.items.names, session.items.labels
    answers = sorted((item, answer.label or "") for item, answer in session.answers.items() if given[item])
    return [(names[item], given[item], label) for item, label in answers if label != given[item]]


def _rows(session: Session) -> Rows:
    """A row for each row of the input. A person's label takes the place of all that the model says."""
    given, item_of = session.catalogue.rows, session.catalogue.item_of
    rows = {"given_label": np.full(len(given), "", dtype=object)} | input_columns(given)
    human = np.where(item_of >= 0, session.human_labels()[item_of], "")
    is_answered = (item_of >= 0) & session.answered[item_of]
    labels = np.where((given.labels != "") & ~is_answered, given.labels, human)
    by_machine, unsure = (labels == "") & (item_of >= 0), np.array([label is None for label in labels])
    by_person = (labels != "") & ~unsure
    version, items = session.version, session.items[: session.surveyed]
    for name, values in predicted_columns(version.predictive, items, version.k).items():
        rows[name][by_machine] = values[item_of[by_machine]]
    rows["source"][by_person | unsure], rows["problem"][unsure] = "human", _UNSURE
    rows["decision"][by_person], rows["label"][by_person] = "accept", labels[by_person]
    # Where the label stands, CoralNet gets its own code back, whatever that was merged into.
    rows["given_label"] = np.where(unsure, "", np.where(labels != given.labels, labels, rows["given_label"]))
    return rows
