"""The model check as one HTML file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.files import write_bytes
from bayes_llcm._version import __version__
from bayes_llcm.metrics.confusion import confusion_matrix
from bayes_llcm.pages.embedding import figure_url, rendered, thumbnail_url
from bayes_llcm.plots import plot_confusion
from bayes_llcm.storage.folder import CHECK
from bayes_llcm.survey.check.classes import Checked
from bayes_llcm.survey.cross_fitting import HeldOutScores

_CONFUSIONS, _PICTURES = 6, 6


def write_check(folder: Path, checked: Checked, classes: pd.DataFrame, scores: Mapping[str, HeldOutScores]) -> None:
    page = rendered(
        "survey/check/check.html",
        name=folder.resolve().name,
        version=__version__,
        how=checked.how,
        scores=scores,
        classes=classes.reset_index().to_dict("records"),
        matrix=figure_url(plot_confusion(checked.stack, checked.items.labels)),
        confusions=list(_confusions(checked)),
    )
    write_bytes(folder / CHECK, page.encode(errors="backslashreplace"))


def _confusions(checked: Checked) -> Iterator[dict[str, Any]]:
    """The commonest, each with the items that the model was surest of, from as many photos as there are."""
    classes, items, confidence = checked.stack.classes, checked.items, checked.stack.mean().amax(1).numpy()
    counts = confusion_matrix(checked.truth, checked.predicted, len(classes))
    wrong = counts - np.diag(counts.diagonal())
    for cell in np.argsort(-wrong, axis=None, kind="stable")[: min(_CONFUSIONS, np.count_nonzero(wrong))]:
        true, predicted = divmod(int(cell), len(classes))
        rows = np.flatnonzero((checked.truth == true) & (checked.predicted == predicted))
        rows = rows[np.argsort(-confidence[rows], kind="stable")]
        rows = rows[np.argsort(pd.Index(items.photo_of[rows]).duplicated(), kind="stable")][:_PICTURES]
        shown = items[rows]
        yield {
            "true": classes[true],
            "predicted": classes[predicted],
            "count": wrong[true, predicted],
            "share": wrong[true, predicted] / counts[true].sum(),
            "cards": list(zip(shown.names, confidence[rows], map(thumbnail_url, shown.items), strict=True)),
        }
