"""What would weaken a result, said before the long work starts."""

import contextlib

import numpy as np

from bayes_llcm._common.labels import FEWEST_EXAMPLES, rare_classes
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.datasets.items import Items
from bayes_llcm.errors import warn
from bayes_llcm.inputs.images import ImageFile, UnreadableImage

_IMAGES_SAMPLED = 5


def warn_of_blind_spots(data: Items, backbone: Backbone) -> None:
    if rare := ", ".join(map(str, rare_classes(data.labels, data.photo_numbers))):
        warn(f"These classes are in fewer than {FEWEST_EXAMPLES} photos, too few to learn or calibrate: {rare}.")
    untested = ", ".join(map(str, sorted(set(data.labels) - set(data.labels[data.splits == "test"]))))
    if "test" in data.splits and untested:
        warn(f"These classes have no test image, so the results say nothing of them: {untested}.")
    if data.has_pictures:
        _warn_of_cropping(data, backbone)


def _warn_of_cropping(data: Items, backbone: Backbone) -> None:
    preprocess = backbone.preprocess
    if not (isinstance(preprocess, Preprocessing) and preprocess.crop and isinstance(preprocess.resize, int)):
        return
    shapes = []
    for item in () if data.patch_sizes else data.items[:: max(1, len(data) // _IMAGES_SAMPLED)]:
        with contextlib.suppress(UnreadableImage):
            size = (item.decode() if isinstance(item, ImageFile) else item).size
            shapes.append(max(size) / min(size))
    if shapes and (elongation := float(np.median(shapes))) > 1.3:
        seen = preprocess.crop[0] * preprocess.crop[1] / (preprocess.resize**2 * elongation)
        warn(
            f"The backbone sees a central square, about {seen:.0%} of each of these images. "
            "If what you label can lie near an edge, crop the images around it."
        )
