"""The file that `predict` or a review's export writes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bayes_llcm.data.items import are_files
from bayes_llcm.data.reader import Reader
from bayes_llcm.data.tables.placing import OUTSIDE
from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.export import predictions

FORMATS = ("csv", "coralnet", "label-studio")
LOCAL_FILES = "/data/local-files/?d="  # Where Label Studio serves a folder.


@dataclass(frozen=True)
class Output:
    """Making one refuses a format that cannot hold the reader's items."""

    reader: Reader
    format: str
    machine_labels: str
    url_prefix: str

    def __post_init__(self) -> None:
        check_choice("format", self.format, FORMATS)
        check_choice("machine_labels", self.machine_labels, ("none", "accepted", "all"))
        if self.format == "label-studio" and not are_files(self.reader.rows):
            raise InputError("Label Studio shows image files, and these items are not. Use --format csv.")
        if self.format == "coralnet":
            self._check_for_coralnet()
        elif self.machine_labels != "none":
            raise InputError("--machine-labels is for --format coralnet. Leave it out.")

    @property
    def header(self) -> list[str]:
        return predictions.table_header(self.reader.rows, self.reader.has_groups)

    def cautions(self) -> list[str]:
        if self.format == "label-studio" and self.reader.has_points:
            return [
                "Label Studio will show each point's whole photo, unmarked. Its row and column are in the task's data."
            ]
        return [predictions.CORALNET_WARNING] if self.format == "coralnet" else []

    def write(self, out: Path, chunks: Iterable[predictions.Rows]) -> None:
        if self.format == "coralnet":
            predictions.write_coralnet(out, chunks, self.machine_labels)
        elif self.format == "label-studio":
            predictions.write_label_studio(out, chunks, self.url_prefix, list(predictions.id_columns(self.reader.rows)))
        else:
            predictions.write_table(out, chunks, self.header)

    def _check_for_coralnet(self) -> None:
        rows = self.reader.rows
        if not self.reader.has_points:
            raise InputError(
                "CoralNet imports points, and these items are not points. Use --format csv or label-studio."
            )
        obstacles = {
            "some are regions, not points": (rows.shapes == "region").any(),
            "some lie outside their images": (rows.problems == OUTSIDE).any(),
            "the table has label ids, not codes": any(
                "label from 'label id'" in each for each in rows.provenance.layouts
            ),
        }
        for obstacle in (obstacle for obstacle, found in obstacles.items() if found):
            raise InputError(f"CoralNet could not import these points: {obstacle}. Use --format csv.")
        names = Counter(Path(rows.photos[number].path).name for number in self.reader.photo_numbers())
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(f"CoralNet knows images by name alone, and {repeated[0]} is in two folders. Rename one.")
