"""The file that CoralNet and CoralNet-Toolbox import.

CoralNet replaces every point of each image that the file names, and marks the labels as confirmed. It matches names
exactly, ignores suggestions, and rejects the whole file for one label that its source does not know.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.files import fill_csv, is_formula
from bayes_llcm.datasets.blanks import is_placeholder
from bayes_llcm.datasets.finding import name_parts
from bayes_llcm.datasets.items import Items
from bayes_llcm.datasets.reader import Reader
from bayes_llcm.datasets.tables.layouts.coralnet import CORALNET_TOOL, TOOLBOX_TOOL
from bayes_llcm.datasets.tables.placing import OUTSIDE
from bayes_llcm.errors import some
from bayes_llcm.inputs.images import EXTENSIONS
from bayes_llcm.survey.export.labelset import Labelset, tool_of
from bayes_llcm.survey.export.predictions import PREDICTED, Rows, records

MOST_POINTS, LONGEST_CODE = 1000, 10
_SUGGESTIONS = [f"Machine {what} {rank}" for rank in (1, 2) for what in ("suggestion", "confidence")]
_COLUMNS = ("image", "file", "row", "column", "table_label", "given_label", *PREDICTED)


def obstacle(reader: Reader) -> str:
    """Why CoralNet could not import the reader's items, with the fix; or ""."""
    rows, photos = reader.rows, reader.photo_numbers()
    if not reader.has_points:
        return "CoralNet imports points, and these items are not points. Use --format csv or label-studio."
    if (rows.shapes == "region").any():
        return "CoralNet could not import these points: some are regions, not points. Use --format csv."
    if (rows.problems == OUTSIDE).any():
        return "CoralNet could not import these points: some lie outside their images. Use --format csv."
    if reader.are_whole_photos and reader.size > MOST_POINTS * len(photos):
        return f"CoralNet allows {MOST_POINTS:,} points in an image. Ask for fewer with --points or --grid."
    firsts, is_own = rows[np.unique(rows.photo_of, return_index=True)[1]], bool(tool_of(rows))
    firsts = firsts[np.isin(firsts.photo_of, photos)]
    files = (Path(getattr(rows.photos[number], "path", "")).name for number in firsts.photo_of)
    names = Counter(_image_name(image, file, is_own) for image, file in zip(firsts.images, files, strict=True))
    if repeated := [name for name, count in names.items() if count > 1]:
        return f"CoralNet knows images by name alone, and {repeated[0]} is in two folders. Rename one."
    return ""


def cautions(machine_labels: str) -> list[str]:
    replaces = (
        "Importing this file into CoralNet replaces every point of each image in it, and marks its labels as confirmed."
    )
    if machine_labels != "none":
        return [f"{replaces} Keep the file: CoralNet's own exports will not tell the model's labels from people's."]
    ignores = "CoralNet ignores suggestions, so this file gives it none of the model's predictions."
    return [replaces, f"{ignores} To import them as confirmed labels, add --machine-labels accepted, or all."]


class CoralNetFile:
    """For one writing. `items` are the input's rows, and `labelset` is the model's."""

    def __init__(self, items: Items, labelset: Labelset, machine_labels: str) -> None:
        self._machine_labels, self._maybe_machine = machine_labels, items.provenance.maybe_machine
        self._as_typed = items.provenance.decomposed  # macOS writes é as e and an accent, and CoralNet keeps that.
        self._tool = tool_of(items)  # If there is one, it has these points already.
        self._for_toolbox = (self._tool or labelset.tool) == TOOLBOX_TOOL
        own_codes = items.provenance.codes if self._tool else frozenset()
        self._by_id = items.provenance.codes_are_ids if own_codes else bool(labelset.tool) and labelset.codes_are_ids
        self._by_id &= not self._for_toolbox  # It rejects a file of ids.
        self._codes = {**_class_codes(labelset, items, self._by_id), **{code: code for code in own_codes}}
        self._knows_codes = bool(self._codes or labelset.tool)
        # What `_notes` reports.
        self._images: dict[str, list[str]] = defaultdict(list)  # Their names, by what became of them.
        self._labels: Counter[str] = Counter()  # Those written, by whose they are.
        self._written_codes: set[str] = set()
        self._without_code: Counter[str] = Counter()
        self._points: dict[str, int] = {}  # How many each image has in the input.

    @property
    def header(self) -> list[str]:
        return ["Name", "Row", "Column", "Label ID" if self._by_id else "Label", "Annotator", *_SUGGESTIONS, "Verified"]

    def fill(self, scratch: Path, chunks: Iterable[Rows]) -> list[str]:
        """Each chunk holds whole images. Returns what to tell the user about the file."""
        fill_csv(scratch, self.header, (line for rows in chunks for line in self._lines(rows)), verbatim=True)
        return list(self._notes())

    def _lines(self, rows: Rows) -> Iterator[list[Any]]:
        images = defaultdict(list)
        for point in pd.DataFrame(list(records([rows], _COLUMNS)), columns=_COLUMNS, dtype=object).itertuples():
            if point.row != "":  # A photo that could not be read has no points to replace.
                images[_image_name(str(point.image), str(point.file), bool(self._tool))].append(point)
        for name, points in images.items():
            labels, self._points[name] = [self._label(point) for point in points], len(points)
            is_new = (
                self._code(label) != self._code(point.table_label)
                for point, (label, _) in zip(points, labels, strict=True)
            )
            self._without_code.update(label for label, _ in labels if label and not self._code(label))
            if self._tool and not any(is_new):
                self._images["unchanged"].append(name)
            elif len(points) > MOST_POINTS and not self._for_toolbox:
                self._images["crowded"].append(name)
            else:
                self._images["written"].append(name)
                # The Toolbox imports nothing if a suggestion is all digits, or is no row's label. It may have only
                # some of the images open, so that row must be in the same image.
                known = {code for label, _ in labels if not (code := self._code(label)).isdigit()}
                for point, (label, whose) in zip(points, labels, strict=True):
                    yield self._line(name, point, self._code(label), whose, known)

    def _label(self, point: Any) -> tuple[str, str]:
        """The label that the point should have, and whether it is from the "table", a "review" or the "model"."""
        if point.given_label:
            return point.given_label, "table" if point.given_label == point.table_label else "review"
        is_wanted = self._machine_labels == "all" or (self._machine_labels, point.decision) == ("accepted", "accept")
        return str(point.label) if is_wanted else "", "model"

    def _code(self, label: str) -> str:
        """A label's code in CoralNet, or "". If no table came from CoralNet, the class's name is taken as its code."""
        code = self._codes.get(label, "") if self._knows_codes else label
        return code if len(code) <= LONGEST_CODE or self._for_toolbox else ""

    def _line(self, name: str, point: Any, code: str, whose: str, known: set[str]) -> list[Any]:
        suggestions: list[Any] = []
        for label, confidence in ((point.label, point.confidence), (point.runner_up, point.runner_up_confidence)):
            suggested = self._code(str(label)) if confidence != "" else ""  # A person's label has no confidence.
            if suggested and (suggested in known or not code):  # The Toolbox drops a row without a label.
                suggestions += [suggested, confidence if self._for_toolbox else round(100 * confidence)]
            else:
                suggestions += ["", ""]
        self._labels[whose] += bool(code)
        self._written_codes.update((code, *suggestions[::2]))
        annotator = "robot" if code and whose == "model" else ""
        name, code = (self._as_typed.get(text, text) for text in (name, code))
        return [name, point.row, point.column, code, annotator, *suggestions, bool(code) and whose != "model"]

    def _notes(self) -> Iterator[str]:
        written, unchanged, crowded = (self._images[fate] for fate in ("written", "unchanged", "crowded"))
        codes = sorted(self._written_codes - {""})
        if not written:
            yield "The file has no rows, so there is nothing to import."
        if unchanged:
            yield f"Images left out of the file because none of their labels would change: {len(unchanged):,}."
        if written and self._tool == CORALNET_TOOL:
            most = max(self._points.values())
            fewer = [name for name in written if self._points[name] < most]
            yield (
                "CoralNet's export leaves out points that have no label, and importing this file deletes any point of "
                "its images that the table lacks. "
                + (
                    f"{len(fewer):,} have fewer than the {most:,} points of others, such as {some(fewer)}. "
                    if fewer
                    else ""
                )
                + "Check in CoralNet that those images have no unlabelled points, or remove their rows."
            )
        if written and self._by_id:
            yield "CoralNet-Toolbox cannot import a file of Label ID. For it, use a table with CoralNet's label codes."
        if crowded:
            yield f"Images left out for having over {MOST_POINTS:,} points, CoralNet's limit: {some(crowded)}."
        if self._without_code:
            yield (
                f"CoralNet needs a short code for each class, and these have none: "
                f"{some(sorted(self._without_code), 10)}. Their {self._without_code.total():,} points are left without "
                "a label. Fit with a --merge into your labelset's codes, or use --format csv."
            )
        elif self._machine_labels != "none" and not self._labels["model"]:
            yield f"--machine-labels {self._machine_labels} changed nothing: the model labelled none of these points."
        if codes and not self._knows_codes:
            yield (
                "The names of the classes are written as codes, and CoralNet rejects the whole file if it does not "
                f"know one. Check that your labelset has {some(codes, 10)}."
            )
        if long := [code for code in codes if len(code) > LONGEST_CODE]:
            yield f"Only the Toolbox can import this file: {long[0]!r} is too long to be a code in CoralNet."
        if self._maybe_machine and self._labels["table"]:
            yield (
                f"{self._maybe_machine} The file writes {self._labels['table']:,} of those labels back, and importing "
                "it confirms them."
            )
        if doubtful := list(filter(is_placeholder, codes)):
            yield (
                f"The file has the label {doubtful[0]!r}, which CoralNet will confirm if it is a code, and otherwise "
                "reject. If it means no label, empty those cells of the table, and fit with --drop-label."
            )
        if formulas := list(filter(is_formula, (*codes, *written))):
            yield (
                f"Import the file without opening it in a spreadsheet, which would take {formulas[0]!r} for a formula. "
                "CoralNet needs the text as it is."
            )


def _class_codes(labelset: Labelset, items: Items, by_id: bool) -> Mapping[str, str]:
    """The training table may have had ids where the table of `items` has codes, or the other way round."""
    if not labelset.tool:
        return {}
    if labelset.codes_are_ids == by_id:
        return labelset.codes
    if by_id:
        return labelset.ids
    code_of = dict(zip(items.ids.get("label id", ()), items.given_labels, strict=False))
    return {name: code_of[number] for name, number in labelset.codes.items() if number in code_of}


def _image_name(image: str, file: str, is_own_table: bool) -> str:
    """The name in CoralNet's own table, exactly. Any other loses its folders, and gains its file's extension."""
    if is_own_table:
        return image
    name = name_parts(image)[-1] if image else ""
    return name if PurePosixPath(name).suffix.lower() in EXTENSIONS else PurePosixPath(file).name
