"""Benchmarks of whole commands on large made-up files, each in a process of its own."""

import json
import runpy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import bayes_llcm as bl
from common import measure
from common.benchmark_setup import Setup

_METADATA = [f"Aux{number}" for number in range(1, 18)]
_SUGGESTIONS = [f"Machine {what} {rank}" for rank in range(1, 6) for what in ("suggestion", "confidence")]


def at_scale(setup: Setup) -> dict[str, Any]:
    picker, runs = np.random.default_rng(setup.seed), []
    with tempfile.TemporaryDirectory() as name:
        folder, y = Path(name), np.arange(500) % 10
        x = (picker.normal(size=(500, 384)) + 3 * np.eye(384)[y]).astype(np.float32)
        bl.PosteriorPredictive(bl.AnchoredLLCM(prior_scale=4).fit(x, y)).save(folder / "model")
        for rows in setup.budget.predicted_rows:
            np.savez(folder / "features.npz", features=np.resize(x, (rows, 384)))
            runs.append(_run(rows, "predict", folder / "model", folder / "features.npz", "--out", folder / "out.csv"))
        _write_export(folder / "export.csv", setup.budget.inspected_rows, picker)
        runs.append(_run(setup.budget.inspected_rows, "inspect", folder / "export.csv"))
    return {"commands": runs}


def _write_export(path: Path, rows: int, picker: np.random.Generator) -> None:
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


def _run(rows: int, command: str, *arguments: object) -> dict[str, Any]:
    return {"command": command, "rows": rows, **measure.in_own_process(__name__, command, *arguments)}


def _command() -> None:
    try:
        runpy.run_module("bayes_llcm", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise


if __name__ == "__main__":
    bl.load, bl.load_dataset  # noqa: B018  Their imports are not the command's work.
    measured = measure.once(_command)
    peak = measure.resident_mib("VmHWM")
    print(json.dumps({"seconds": measured.seconds, "working_mib": measured.extra_mib, "peak_mib": peak}))
