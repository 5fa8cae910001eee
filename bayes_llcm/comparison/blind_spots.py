"""What a comparison will not see, said before the long work starts."""

import contextlib

import numpy as np

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.data.dataset import LabelledImages
from bayes_llcm.data.images import ImageFile, UnreadableImage
from bayes_llcm.errors import warn

_IMAGES_SAMPLED = 5


def warn_of_blind_spots(data: LabelledImages, backbone: Backbone) -> None:
    if untested := sorted(set(data.labels) - set(data.part("test").labels)):
        warn(f"These classes have no test image, so the results say nothing of them: {', '.join(untested)}.")
    preprocess = backbone.preprocess
    if not (isinstance(preprocess, Preprocessing) and preprocess.crop and isinstance(preprocess.resize, int)):
        return
    shapes = []
    for item in data.items[:: max(1, len(data) // _IMAGES_SAMPLED)]:
        with contextlib.suppress(UnreadableImage):
            size = (item.decode() if isinstance(item, ImageFile) else item).size
            shapes.append(max(size) / min(size))
    if shapes and (elongation := float(np.median(shapes))) > 1.3:
        seen = preprocess.crop[0] * preprocess.crop[1] / (preprocess.resize**2 * elongation)
        warn(
            f"The backbone sees a central square, about {seen:.0%} of each of these images. "
            "If what you label can lie near an edge, crop the images around it."
        )
