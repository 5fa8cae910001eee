"""The file that `predict` or a review's export writes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from bayes_llcm._common.edits import copy_beside, is_replaceable, record_checksum
from bayes_llcm._common.files import check_writable_file, fill_csv, followed, replacing
from bayes_llcm.datasets.items import are_files, texts
from bayes_llcm.datasets.reader import Reader
from bayes_llcm.errors import InputError, check_choice, some, warn
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.survey.export import coralnet, predictions
from bayes_llcm.survey.export.labelset import Labelset, tool_of
from bayes_llcm.survey.export.predictions import NEW_LABEL_ID, Rows

FORMATS = ("csv", "coralnet", "label-studio")
LOCAL_FILES = "/data/local-files/?d="  # Where Label Studio serves a folder.
_TABLE_SUFFIXES = {".csv", ".json", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".npz", ".zip", ".gz"}


def formats_for(reader: Reader) -> list[str]:
    """Those that can hold the reader's items."""
    return [each for each in FORMATS if not _obstacle(reader, each)]


def _obstacle(reader: Reader, format: str) -> str:
    if format == "label-studio" and not are_files(reader.rows):
        return "Label Studio shows image files, and these items are not. Use --format csv."
    return coralnet.obstacle(reader) if format == "coralnet" else ""


@dataclass(frozen=True)
class Output:
    """Making one refuses a format that cannot hold the reader's items. `model` knows its classes' codes and ids."""

    reader: Reader
    format: str
    machine_labels: str
    url_prefix: str
    model: PosteriorPredictive
    more: tuple[str, ...] = ()  # Further columns of a CSV.
    _without_id: set[str] = field(default_factory=set, init=False)  # Of the labels written so far.

    def __post_init__(self) -> None:
        check_choice("format", self.format, FORMATS)
        check_choice("machine_labels", self.machine_labels, ("none", "accepted", "all"))
        if obstacle := _obstacle(self.reader, self.format):
            raise InputError(obstacle)
        if self.format != "coralnet" and self.machine_labels != "none":
            raise InputError("--machine-labels is for --format coralnet. Leave it out.")
        if self.url_prefix != LOCAL_FILES and self.reader.rows.urls.all():
            raise InputError("--url-prefix changes nothing, since the table gives every image's URL. Leave it out.")

    @property
    def header(self) -> list[str]:
        return [
            *predictions.table_header(self.reader.rows, self.reader.has_groups, bool(self._labelset.ids)),
            *self.more,
        ]

    def cautions(self) -> list[str]:
        """What to tell the user that is known before any row is."""
        rows, said = self.reader.rows, []
        if self.format == "csv" and "label id" in rows.ids and not tool_of(rows) and not self._labelset.ids:
            said.append(
                f"There is no {NEW_LABEL_ID} column, since the model has no ids for its classes. If you need them, "
                "fit it again to an export that has label ids."
            )
        if self.format == "label-studio" and self.reader.has_points:
            said.append(
                "Label Studio will show each point's whole photo, unmarked. Its row and column are in the task's data."
            )
        if self.format == "label-studio" and (root := self._document_root) is not None:
            said.append(
                f"For Label Studio to show the photos, start it with LOCAL_FILES_SERVING_ENABLED=true and "
                f"LOCAL_FILES_DOCUMENT_ROOT={root}, and add the folders below that which hold them as local storage."
            )
        return said + (coralnet.cautions(self.machine_labels) if self.format == "coralnet" else [])

    def check_place(self, out: Path, overwrite: bool) -> None:
        """Refuses, before the work starts, an `out` that cannot be written or that holds someone's work."""
        check_writable_file(out)
        if out.is_file():
            target = followed(out)
            manifest = target.with_name("model.json")
            in_a_model = target == manifest or (manifest.exists() and target.suffix == ".safetensors")
            if in_a_model or any(path.exists() and out.samefile(path) for path in self.reader.rows.provenance.paths):
                raise InputError(f"--out {out} is one of the inputs. Name a new file, such as predictions.csv.")
        content = ".json" if self.format == "label-studio" else ".csv"
        if out.suffix.lower() in _TABLE_SUFFIXES - {content}:
            warn(f"{out} will hold {content[1:].upper()}, whatever its extension says. End its name in {content}.")
        if not overwrite and not is_replaceable(out):
            raise InputError(
                f"{out} holds something other than our unedited predictions. Name another --out, or add --overwrite."
            )

    def frame(self, chunks: Iterable[Rows]) -> pd.DataFrame:
        return predictions.as_frame(map(self._with_label_ids, chunks), self.header)

    def write(self, out: Path, chunks: Iterable[Rows]) -> list[str]:
        """For a new file. Returns what to tell the user about it."""
        with replacing(out) as scratch:
            return self._fill(scratch, chunks)

    def replace(self, out: Path, chunks: Iterable[Rows], overwrite: bool) -> list[str]:
        """As `write`, after `check_place`. It looks again at the end, since `out` may have been edited meanwhile."""
        with replacing(out) as scratch:
            notes = self._fill(scratch, chunks)
            if not overwrite and not is_replaceable(out):
                raise InputError(
                    f"{out} may have been edited, so it is left as it is, and the new predictions are in "
                    f"{copy_beside(out, 'new', scratch)}. To replace it, add --overwrite."
                )
            record_checksum(out, scratch)
        return notes

    def _fill(self, scratch: Path, chunks: Iterable[Rows]) -> list[str]:
        rows = self.reader.rows
        if self.format == "coralnet":
            return coralnet.CoralNetFile(rows, self._labelset, self.machine_labels).fill(scratch, chunks)
        chunks = map(self._with_label_ids, chunks)
        if self.format == "label-studio":
            prefix, root = self.url_prefix, rows.provenance.root
            if root is not None and self._document_root not in (None, root.resolve()):
                prefix += quote(f"{root.resolve().name}/", errors="surrogateescape")
            predictions.fill_label_studio(scratch, chunks, prefix, list(predictions.id_columns(rows)))
        else:
            fill_csv(scratch, self.header, predictions.records(chunks, self.header))
        if self.format == "csv" and (lacking := sorted(self._without_id)):
            return [f"{NEW_LABEL_ID} is blank for {some(lacking, 10)}, which had no single id in training."]
        return []

    @cached_property
    def _document_root(self) -> Path | None:
        """The folder that Label Studio's paths start from. It serves only files in subfolders of that one."""
        rows, root = self.reader.rows, self.reader.rows.provenance.root
        if root is None or self.url_prefix != LOCAL_FILES or rows.urls.all():
            return None
        has_loose_photos = any(Path(photo.path).parent == root for photo in rows.photos)
        return root.resolve().parent if has_loose_photos else root.resolve()

    @cached_property
    def _labelset(self) -> Labelset:
        return Labelset.saved_with(self.model)

    def _with_label_ids(self, rows: Rows) -> Rows:
        if not (ids := self._labelset.ids):
            return rows
        self._without_id.update(set(rows["label"]) - {"", *ids})
        return rows | {NEW_LABEL_ID: texts(ids.get(label, "") for label in rows["label"])}
