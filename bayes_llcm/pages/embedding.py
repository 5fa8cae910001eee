"""An HTML page in one file, with every picture inside it."""

import base64
import io
import math
import warnings
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from bayes_llcm.inputs.images import ImageFile, Picture, UnreadableImage

_THUMBNAIL = 176


def rendered(template: str, **values: Any) -> str:
    """`template` is a path in the package. It can include "pages/page.css"."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_llcm", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, form: (
        "–" if value is None or math.isnan(value) else format(value, form)
    )
    return environment.get_template(template).render(**values)


def figure_url(figure: Figure) -> str:
    return _data_url("image/svg+xml", as_svg(figure))


def thumbnail_url(item: Picture | np.ndarray) -> str | None:
    """None if the picture cannot be read."""
    if not isinstance(item, Picture):  # Features have no picture.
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
    return _data_url("image/jpeg", content.getvalue())


def as_svg(figure: Figure) -> bytes:
    """Text stays text, so that the browser's fonts draw the scripts that matplotlib's lack."""
    content = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bayes_llcm"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
