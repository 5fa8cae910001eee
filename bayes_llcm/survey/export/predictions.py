"""Predictions as rows: in a data frame, as CSV, and as Label Studio's tasks."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from bayes_llcm._version import __version__
from bayes_llcm.datasets.items import PERSON, Items, texts
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES
from bayes_llcm.datasets.tables.layouts.ours import OUR_COLUMNS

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
# In a review's export. With them, `survey_cover` corrects for the model's mistakes.
AUDIT_COLUMNS = ("audit_id", "audit_role", "model_label")
_PLACE = ("image", "group", "row", "column", "width", "height", "shape")
_NUMBERS = ["confidence", "critical_k", "runner_up_confidence", "spread", "mutual_information", "novelty", *_PLACE[2:6]]
NEW_LABEL_ID = "new_label_id"  # The annotation tool's id for `label`. The input's own stays in label_id.
# Our own columns, those of `Rows` that are not written, and those that our reader would act on.
_RESERVED = {*OUR_COLUMNS, "file", "url", "image url", "given label", "table label", *COMMON_ROLES["split"]}


def id_columns(items: Items) -> dict[str, np.ndarray]:
    """The input's own columns: its ids, by which its rows can be joined back, and others such as site and date."""
    columns = {}
    for given, values in items.ids.items():
        name = given
        while name in _RESERVED or (name != given and name in items.ids):
            name = f"input {name}"
        columns[name.replace(" ", "_")] = values
    return columns


def table_header(items: Items, has_groups: bool, has_label_ids: bool) -> list[str]:
    place = _PLACE if items.has_pictures else ("group",) * has_groups
    optional = ["targeted"] * (items.targeted is not None) + [NEW_LABEL_ID] * has_label_ids
    return ["item", *PREDICTED, "problem", "source", *place, *id_columns(items), "novelty", *optional]


def input_columns(items: Items) -> Rows:
    """All that is known before predicting. Every row is marked for review, with its predicted cells empty."""
    constants = dict.fromkeys([*PREDICTED, "novelty"], "") | {"decision": "review", "source": "machine"}
    rows = {name: np.full(len(items), value, dtype=object) for name, value in constants.items()}
    rows |= {"item": items.names, "problem": items.problems.copy()} | id_columns(items)
    if items.groups is not None:
        rows["group"] = items.groups
    if items.targeted is not None:
        rows["targeted"] = items.targeted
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
    if items.item_of is not None:
        # A review puts its answers in given_label. table_label stays, to show what they changed.
        by_people = np.where(items.authority >= PERSON, items.given_labels, "")
        rows |= {"url": items.urls, "given_label": by_people, "table_label": by_people.copy()}
    return rows


def as_frame(chunks: Iterable[Rows], header: list[str]) -> pd.DataFrame:
    """A number that is not known is NaN, and a label None."""
    frame = pd.DataFrame(list(records(chunks, header)), columns=header, dtype=object)
    for name in frame.columns.intersection(_NUMBERS):
        frame[name] = frame[name].where(frame[name] != "").astype(float)
    for name in ("label", "runner_up"):
        labels = frame[name].where(frame[name] != "", None)
        frame[name] = labels.astype(int) if pd.api.types.infer_dtype(labels, skipna=False) == "integer" else labels
    return frame


def records(chunks: Iterable[Rows], names: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    for rows in chunks:
        yield from zip(
            *(rows[name].tolist() if name in rows else [""] * len(rows["item"]) for name in names), strict=True
        )


def fill_label_studio(scratch: Path, chunks: Iterable[Rows], url_prefix: str, ids: list[str]) -> None:
    extra = ("item", "group", "row", "column", "width", "height", "decision", "problem", "source", *ids)
    with scratch.open("w", encoding="ascii") as file:
        file.write("[")
        for number, (url, name, label, confidence, *more) in enumerate(
            records(chunks, ("url", "file", "label", "confidence", *extra))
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
