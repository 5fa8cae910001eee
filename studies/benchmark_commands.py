"""Whole commands on large made-up files, beside an earlier version of the package. Run it on an idle machine."""

import argparse
import io
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common import harness, measure
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

FEATURES, CLASSES, MEMBERS = 384, 10, 100
_METADATA = [f"Aux{number}" for number in range(1, 18)]
_SUGGESTIONS = [f"Machine {what} {rank}" for rank in range(1, 6) for what in ("suggestion", "confidence")]


@dataclass(frozen=True)
class Budget:
    predicted_rows: tuple[int, ...] = (100_000, 1_000_000)
    inspected_rows: int = 3_000_000
    fitted_rows: int = 500


BUDGETS = {"paper": Budget(), "laptop": Budget(), "smoke": Budget((300,), 300, 50)}


def main(flags: argparse.Namespace) -> None:
    flags.device = "cpu"
    study, budget = harness.Study("benchmark_commands", flags), BUDGETS[flags.budget]
    with tempfile.TemporaryDirectory() as name:
        folder, versions = Path(name), {"present": Path(bl.__file__).parents[1]}
        if flags.against is not None:
            versions["earlier"] = unpacked(flags.against, folder / "earlier")
        runs = measured_runs(versions, budget, folder, np.random.default_rng(flags.seed))
    study.figure("seconds", figure_of(runs, list(versions)))
    against = None if flags.against is None else Path(flags.against).resolve().name
    study.finish({"members": MEMBERS, "earlier version": against}, {"runs": runs}, tables)


def unpacked(version: str, scratch: Path) -> Path:
    """The folder that holds this version's package: itself, or `scratch` for a git revision."""
    if (Path(version) / "bayes_llcm/__init__.py").is_file():
        return Path(version).resolve()
    command = ["git", "archive", "--format=zip", "--end-of-options", version, "bayes_llcm"]
    archive = subprocess.run(command, cwd=Path(__file__).resolve().parents[1], capture_output=True)
    if archive.returncode:
        raise bl.InputError(f"--against takes a folder that holds bayes_llcm/, or a git revision, not {version}.")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(scratch)
    return scratch


def measured_runs(
    versions: dict[str, Path], budget: Budget, folder: Path, picker: np.random.Generator
) -> list[dict[str, Any]]:
    """The versions take turns on the same files. Each predicts with the model that its own `fit` made."""

    def run(version: str, *arguments: object) -> dict[str, Any]:
        harness.say(f"{arguments[0]}, {version}")
        return measure.in_own_process("common.measured_command", versions[version], *arguments)

    y = np.arange(budget.fitted_rows) % CLASSES
    x = (picker.normal(size=(len(y), FEATURES)) + 3 * np.eye(FEATURES)[y]).astype(np.float32)
    np.savez(labelled := folder / "labelled.npz", features=x, labels=y)
    models = {version: folder / f"{version}-model" for version in versions}
    for version, model in models.items():
        run(version, "fit", labelled, "--members", MEMBERS, "--device", "cpu", "--out", model)
    runs = []
    for rows in budget.predicted_rows:
        np.savez(new := folder / "new.npz", features=np.resize(x, (rows, FEATURES)))
        measured = {
            version: run(version, "predict", model, new, "--device", "cpu", "--out", folder / f"{version}-{rows}.csv")
            for version, model in models.items()
        }
        runs.append({"command": "predict", "rows": rows, **measured})
    write_export(export := folder / "export.csv", budget.inspected_rows, picker)
    measured = {version: run(version, "inspect", export) for version in versions}
    return [*runs, {"command": "inspect", "rows": budget.inspected_rows, **measured}]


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


def figure_of(runs: list[dict[str, Any]], versions: list[str]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="Seconds")
    names = [f"{run['command']}, {run['rows']:,} rows" for run in runs]
    for version in versions:
        axes.plot([run[version]["seconds"] for run in runs], names, "o", label=version)
    axes.set_xlim(left=0)
    axes.legend()
    return figure


def tables(record: harness.Result) -> dict[str, str]:
    versions = [version for version in ("present", "earlier") if version in record["runs"][0]]
    columns = {"Seconds": ("seconds", ".1f"), "CPU seconds": ("cpu_seconds", ".1f"), "Peak MiB": ("peak_mib", ".0f")}
    rows = [
        [f"`{run['command']}`", f"{run['rows']:,}"]
        + [" / ".join(number(run[version][key], form) for version in versions) for key, form in columns.values()]
        for run in record["runs"]
    ]
    header = ["Command", "Rows", *(f"{title}, {' / '.join(versions)}" for title in columns)]
    return {"Commands at scale": f"{table(header, rows)}\n\n{provenance(record)}"}


if __name__ == "__main__":
    parser = harness.parser(__doc__, "Not used: the files are made up.")
    parser.add_argument("--against", help="A folder that holds another version's bayes_llcm/, or a git revision.")
    harness.run(main, parser)
