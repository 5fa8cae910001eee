"""Predictions as CSV, and in the forms that CoralNet and Label Studio import."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from bayes_llcm._files import replacing, write_csv
from bayes_llcm._version import __version__
from bayes_llcm.data.items import PERSON, Items, texts

Rows = dict[str, np.ndarray]  # By column.
PREDICTED = (
    "label",
    "confidence",
    "critical_k",
    "decision",
    "runner_up",
    "runner_up_confidence",
    "spread",
    "mutual_information",
)
_PLACE = ("image", "group", "row", "column", "width", "height", "shape")
_NUMBERS = ["confidence", "critical_k", "runner_up_confidence", "spread", "mutual_information", "novelty", *_PLACE[2:6]]
_SUGGESTIONS = [f"Machine {what} {rank}" for rank in (1, 2) for what in ("suggestion", "confidence")]
_CORALNET_HEADER = ["Name", "Row", "Column", "Label", "Annotator", *_SUGGESTIONS]
CORALNET_WARNING = (
    "Importing this file into CoralNet replaces every point of each image in it, and marks its labels as confirmed."
)


def id_columns(items: Items) -> dict[str, np.ndarray]:
    """The input's own ids, by which its rows can be joined back."""
    return {name[3:].replace(" ", "_"): values for name, values in items.extra.items() if name.startswith("id ")}


def table_header(items: Items, has_groups: bool) -> list[str]:
    place = _PLACE if items.has_pictures else ("group",) * has_groups
    return ["item", *PREDICTED, "problem", "source", *place, *id_columns(items), "novelty"]


def input_columns(items: Items) -> Rows:
    """All that is known before predicting. Every row is marked for review, with its predicted cells empty."""
    constants = dict.fromkeys([*PREDICTED, "novelty"], "") | {"decision": "review", "source": "machine"}
    rows = {name: np.full(len(items), value, dtype=object) for name, value in constants.items()}
    rows |= {"item": items.names, "problem": items.problems.copy()} | id_columns(items)
    if items.groups is not None:
        rows["group"] = items.groups
    if not items.has_pictures:
        return rows
    root = "" if items.provenance.root is None else f"{items.provenance.root.as_posix()}/"
    files = texts(Path(getattr(photo, "path", "")).as_posix().removeprefix(root) for photo in items.photos)
    column, row = (
        texts("" if value != value else int(value) for value in each) for each in items.places[:, :2].T.tolist()
    )
    width, height = (
        texts(round(value, 1) if value > 0 else "" for value in each) for each in items.places[:, 2:].T.tolist()
    )
    rows |= {"image": items.images, "file": files[items.photo_of], "shape": items.shapes}
    rows |= {"row": row, "column": column, "width": width, "height": height}
    if "url" in items.extra:
        rows |= {
            "url": items.extra["url"],
            "given_label": np.where(items.authority >= PERSON, items.extra["given label"], ""),
        }
    return rows


def as_frame(chunks: Iterable[Rows], header: list[str]) -> pd.DataFrame:
    """A number that is not known is NaN, and a label None."""
    frame = pd.DataFrame(list(_records(chunks, header)), columns=header, dtype=object)
    for name in frame.columns.intersection(_NUMBERS):
        frame[name] = frame[name].where(frame[name] != "").astype(float)
    for name in ("label", "runner_up"):
        labels = frame[name].where(frame[name] != "", None)
        frame[name] = labels.astype(int) if pd.api.types.infer_dtype(labels, skipna=False) == "integer" else labels
    return frame


def is_replaceable(path: Path) -> bool:
    """Absent, empty, or written here and not since signed by a person."""
    if not path.is_file():
        return True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = file.readline(1000).strip()
        if first.startswith(",".join(["item", *PREDICTED])):
            return not any(",human" in line.lower() for line in file)
        if first == "[":
            tasks = (line for line in file if line.strip() != "]")
            return all(line.startswith('{"data": {"image": ') and '"source": "human"' not in line for line in tasks)
        return first == ",".join(_CORALNET_HEADER) or not path.stat().st_size


def _records(chunks: Iterable[Rows], names: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    for rows in chunks:
        yield from zip(
            *(rows[name].tolist() if name in rows else [""] * len(rows["item"]) for name in names), strict=True
        )


def write_table(path: Path, chunks: Iterable[Rows], header: list[str]) -> None:
    write_csv(path, header, _records(chunks, header))


def write_coralnet(path: Path, chunks: Iterable[Rows], machine_labels: str) -> None:
    """Every point of each image. People's labels are kept; ours are only suggestions unless asked for."""
    names = (
        "file",
        "row",
        "column",
        "given_label",
        "label",
        "decision",
        "confidence",
        "runner_up",
        "runner_up_confidence",
    )

    def lines() -> Iterator[list[Any]]:
        for image, row, column, given, label, decision, *guesses in _records(chunks, names):
            if row == "":  # A photo that could not be read has no points to replace.
                continue
            ours = (
                label
                if not given and (machine_labels == "all" or (machine_labels, decision) == ("accepted", "accept"))
                else ""
            )
            first, second = ("" if guess == "" else round(100 * guess) for guess in guesses[::2])
            yield [
                PurePosixPath(image).name,
                row,
                column,
                given or ours,
                "robot" if ours else "",
                "" if first == "" else label,  # A person's label is no suggestion of ours.
                first,
                guesses[1],
                second,
            ]

    write_csv(path, _CORALNET_HEADER, lines())


def write_label_studio(path: Path, chunks: Iterable[Rows], url_prefix: str, ids: list[str]) -> None:
    extra = ("item", "row", "column", "decision", "problem", "source", *ids)
    with replacing(path) as scratch, scratch.open("w", encoding="ascii") as file:
        file.write("[")
        for number, (url, name, label, confidence, *more) in enumerate(
            _records(chunks, ("url", "file", "label", "confidence", *extra))
        ):
            data = {"image": url or url_prefix + quote(name, errors="surrogateescape")}
            data |= {key: value for key, value in zip(extra, more, strict=True) if value != ""}
            choice = {"type": "choices", "from_name": "choice", "to_name": "image", "value": {"choices": [str(label)]}}
            prediction = {"model_version": f"bayes_llcm {__version__}", "score": confidence, "result": [choice]}
            task: dict[str, Any] = {"data": data, "predictions": []}
            if label != "":
                task |= (
                    {"annotations": [{"result": [choice]}]}
                    if data["source"] == "human"
                    else {"predictions": [prediction]}
                )
            file.write(f"{',' * bool(number)}\n{json.dumps(task)}")
        file.write("\n]\n")
