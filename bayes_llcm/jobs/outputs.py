"""The file that `predict` or a review's export writes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bayes_llcm.errors import InputError
from bayes_llcm.export import predictions
from bayes_llcm.jobs.inputs import Inputs


@dataclass(frozen=True)
class Output:
    format: str
    machine_labels: str
    url_prefix: str

    def check(self, given: Inputs) -> None:
        if self.format == "label-studio" and not given.has_images:
            raise InputError("Label Studio shows images, and these items are features. Use --format csv.")
        if self.format != "coralnet":
            if self.machine_labels != "none":
                raise InputError("--machine-labels is for --format coralnet. Leave it out.")
            return
        if not given.has_points:
            raise InputError(
                "CoralNet imports points, and these items are not points. Use --format csv or label-studio."
            )
        if given.not_for_coralnet:
            raise InputError(f"CoralNet could not import these points: {given.not_for_coralnet}. Use --format csv.")
        names = Counter(PurePosixPath(name).name for name in given.image_names)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(f"CoralNet knows images by name alone, and {repeated[0]} is in two folders. Rename one.")

    def cautions(self, given: Inputs) -> list[str]:
        if self.format == "label-studio" and given.has_points:
            return [
                "Label Studio will show each point's whole photo, unmarked. Its row and column are in the task's data."
            ]
        return [predictions.CORALNET_WARNING] if self.format == "coralnet" else []

    def write(self, out: Path, chunks: Iterable[predictions.Rows], given: Inputs) -> None:
        if self.format == "coralnet":
            predictions.write_coralnet(out, chunks, self.machine_labels)
        elif self.format == "label-studio":
            predictions.write_label_studio(out, chunks, self.url_prefix, given.ids)
        else:
            predictions.write_table(out, chunks, given.has_images, given.ids)
