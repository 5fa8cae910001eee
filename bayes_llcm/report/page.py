"""The report: one HTML file, with every picture inside it."""

import base64
import io
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from bayes_llcm._version import __version__
from bayes_llcm.data.dataset import SPLITS, UNKNOWN_CLASS, LabelledImages
from bayes_llcm.data.images import ImageFile, UnreadableImage
from bayes_llcm.data.source import Picture
from bayes_llcm.errors import warn
from bayes_llcm.report.analysis import BASELINE, TARGET_ACCURACY, Findings, recommended
from bayes_llcm.report.plots import plot_confusion, plot_reliability, plot_sigma
from bayes_llcm.scoring.metrics import ItemScores

TITLES = {
    "llcm": "LLCM",
    "llcm-anchored": "Anchored LLCM",
    "bnn": "Last-layer BNN",
    "mc-dropout": "MC dropout",
    BASELINE: "Single head",
}
_LEAST_CERTAIN = 24
_THUMBNAIL = 176


@dataclass(frozen=True)
class _Card:
    name: str
    picture: str | None
    truth: object
    top_two: list[tuple[object, float]]


def render(findings: Mapping[str, Findings], data: LabelledImages, about: Mapping[str, Any]) -> str:
    test, best = data.part("test"), recommended(findings)
    titles = {name: TITLES.get(name, name) for name in findings}
    raw = {titles[name]: found.runs[0].test for name, found in findings.items()}
    tempered = {titles[name]: found.tempered_test() for name, found in findings.items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_llcm.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, form: (
        "–" if value is None or math.isnan(value) else format(value, form)
    )
    return environment.get_template("report.html").render(
        about=about,
        version=__version__,
        target=TARGET_ACCURACY,
        titles=titles,
        findings=findings,
        best=best,
        baseline=BASELINE,
        gaps={name: findings[best].minus(found) for name, found in findings.items() if name != best},
        sizes={split: len(data.part(split)) for split in SPLITS},
        classes=findings[best].runs[0].test.classes,
        left_out=data.left_out,
        unknown_class=sum(len(names) for reason, names in data.left_out.items() if reason.endswith(UNKNOWN_CLASS)),
        notes=notes_of(findings, about),
        sigma=_svg(plot_sigma(raw, test.labels)),
        reliability_raw=_svg(plot_reliability(raw, test.labels)),
        reliability_tempered=_svg(plot_reliability(tempered, test.labels)),
        confusion={name: _svg(plot_confusion(raw[titles[name]], test.labels)) for name in findings},
        cards=_least_certain(findings[best], test),
    )


def notes_of(findings: Mapping[str, Findings], about: Mapping[str, Any]) -> list[str]:
    notes = list(about["notes"])
    for name, found in findings.items():
        own = [note for run in found.runs for note in run.details.get("notes", ())] + found.notes
        notes += [f"{TITLES.get(name, name)}: {note}" for note in own]
    return list(dict.fromkeys(notes))


def _least_certain(found: Findings, test: LabelledImages) -> list[_Card]:
    stack = found.tempered_test()
    rows = np.argsort(getattr(ItemScores.of(stack, test.labels), found.ranking), kind="stable")[:_LEAST_CERTAIN]
    cards = []
    for row, prediction in zip(rows, stack[rows].mean(), strict=True):
        probs, columns = prediction.topk(2)
        top_two = [(stack.classes[column], prob) for column, prob in zip(columns, probs.tolist(), strict=True)]
        cards.append(_Card(test.names[row], _thumbnail(test.items[row]), test.labels[row], top_two))
    if lost := [card.name for card in cards if card.picture is None]:
        warn(
            f"The report lacks {len(lost)} thumbnails, since images such as {lost[0]} cannot be read. "
            "If they have moved, use Comparison.open(folder, images=NEW_FOLDER) and add again."
        )
    return cards


def _thumbnail(item: Picture | np.ndarray) -> str | None:
    if isinstance(item, np.ndarray):  # Features have no picture.
        return ""
    try:
        image = item.decode() if isinstance(item, ImageFile) else item
    except UnreadableImage:
        return None
    resampling = Image.Resampling.NEAREST if max(image.size) < 64 else Image.Resampling.LANCZOS
    small = ImageOps.contain(image, (_THUMBNAIL, _THUMBNAIL), resampling)
    small.info.clear()  # A photo's comments should not travel with the report.
    content = io.BytesIO()
    small.save(content, "JPEG", quality=85)
    return _data_url("image/jpeg", content)


def _svg(figure: Figure) -> str:
    """Text stays text, so that the browser's fonts draw the scripts that matplotlib's lack."""
    content = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bayes_llcm"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
