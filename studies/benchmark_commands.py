"""Whole commands on large made-up files. Run it on an idle machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from common import plots, study
from common.features import Members
from common.measure import command
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

FEATURES, CLASSES = 384, 10
_METADATA = [f"Aux{number}" for number in range(1, 18)]
_SUGGESTIONS = [f"Machine {what} {rank}" for rank in range(1, 6) for what in ("suggestion", "confidence")]


@dataclass(frozen=True)
class Settings:
    predicted_rows: Annotated[tuple[int, ...], "The sizes of the files for `predict`."] = (100_000, 1_000_000)
    inspected_rows: Annotated[int, "The size of the table for `inspect`."] = 3_000_000
    fitted_rows: Annotated[int, "What the model is fitted to."] = 500
    members: Members = 100


BUDGETS = {"paper": Settings(), "laptop": Settings(), "smoke": Settings((300,), 300, 50, 3)}


def measure(run: study.Run[Settings]) -> Result:
    if run.flags.data:
        raise bl.InputError("This study makes up its own files, of any size. Leave out --data.")
    folder = run.scratch / str(run.seed)
    folder.mkdir()
    settings, picker, model = run.settings, np.random.default_rng(run.seed), folder / "model"
    y = np.arange(settings.fitted_rows) % CLASSES
    x = (picker.normal(size=(len(y), FEATURES)) + 3 * np.eye(FEATURES)[y]).astype(np.float32)
    np.savez(labelled := folder / "labelled.npz", features=x, labels=y)
    bl.fit_survey(labelled, members=settings.members, device="cpu", out=model)
    runs = []
    for rows in settings.predicted_rows:
        np.savez(new := folder / "new.npz", features=np.resize(x, (rows, FEATURES)))
        measured = command("predict", model, new, "--device", "cpu", "--out", folder / f"{rows}.csv")
        runs.append({"command": "predict", "rows": rows, **measured})
    write_export(export := folder / "export.csv", settings.inspected_rows, picker)
    return {"runs": [*runs, {"command": "inspect", "rows": settings.inspected_rows, **command("inspect", export)}]}


def write_export(path: Path, rows: int, picker: np.random.Generator) -> None:
    places, labels = picker.integers(2000, size=(2, rows)).tolist(), picker.integers(40, size=rows).tolist()
    with path.open("w") as file:
        file.write(
            ",".join(["Name", *_METADATA, "Row", "Column", "Label", "Annotator", "Date annotated", *_SUGGESTIONS])
            + "\n"
        )
        for row, (y, x, label) in enumerate(zip(*places, labels, strict=True)):
            point = f"{y},{x},class{label},Imported,2023-05-01 22:46:47+00:00"
            file.write(
                f"site_transect_quadrat_{row // 50}.jpg,{',' * len(_METADATA)}{point}{',' * len(_SUGGESTIONS)}\n"
            )


def figures(record: Result) -> dict[str, Figure]:
    figure, runs = Figure(figsize=(8, 2)), {f"{run['command']}, {run['rows']:,} rows": run for run in record["runs"]}
    measures = {"seconds": "Seconds", "peak_mib": "Peak MiB"}
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), measures.items(), strict=True):
        plots.dots(axes, {name: run[key] for name, run in runs.items()})
        axes.set(xlabel=title, xlim=(0, None))
    return {"seconds": figure}


def tables(record: Result) -> dict[str, str]:
    columns = {"Seconds": ("seconds", ".1f"), "CPU seconds": ("cpu_seconds", ".1f"), "Peak MiB": ("peak_mib", ".0f")}
    rows = [
        [f"`{run['command']}`", f"{run['rows']:,}", *(number(run[key], form) for key, form in columns.values())]
        for run in record["runs"]
    ]
    return {"Commands at scale": f"{table(['Command', 'Rows', *columns], rows)}\n\n{provenance(record)}"}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data="Not used: the files are made up.", device="cpu")
