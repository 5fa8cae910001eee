"""Near-duplicates in a fit or a comparison: pictures of one scene share a split, and clumps of features are scored."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_llcm.datasets.duplicates import clumps_of, linked, scenes_of
from bayes_llcm.datasets.items import Items, grouping_of, numbers
from bayes_llcm.datasets.splits import ENOUGH_HELD_OUT, scoring_folds
from bayes_llcm.errors import InputError, ResultWarning, recorded_warnings, warn
from bayes_llcm.methods.base import Method, with_fit
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import MemberStack, concatenate

CLUMPED = (
    "The items lie in clumps, and count as independent. That is right if the clumps are sub-types that new items "
    "will share. If they are near-copies, such as video frames, go by the accuracy across clumps, and pass groups."
)


def with_scenes_together(items: Items, progress: bool) -> Items:
    """Pictures of one scene get one group. Where the given splits divide a scene, only the earliest split keeps it."""
    if not items.has_pictures:
        return items
    photos, photo_of = np.unique(items.photo_of, return_inverse=True)
    scenes = scenes_of([items.photos[number] for number in photos], progress)[photo_of]
    if not (repeats := len(photos) - len(set(scenes))):
        return items
    first = np.unique(scenes, return_index=True)[1][scenes]
    row = (photo_of != photo_of[first]).argmax()
    warn(
        f"{repeats:,} of the {len(photos):,} pictures show the same scene as another, as {items.images[row]} does "
        f"{items.images[first[row]]}. Each scene is kept in one split."
    )
    order = pd.Series((items.splits == "validation") + 2 * (items.splits == "test"))
    seen = (order > order.groupby(scenes).transform("min")).to_numpy()
    if emptied := set(items.splits) - set(items.splits[~seen]):
        raise InputError(
            f"Every picture in the {min(emptied)} split of {items.source} shows a scene that an earlier split has. "
            "Split by video or dive, or give no splits."
        )
    items = replace(items, scenes=scenes).without(seen, "Its scene is in an earlier split")
    groups = items.images if items.groups is None else items.groups
    units, scenes = numbers(groups), items.photo_numbers
    joined = linked(2 * len(items), units, len(items) + scenes)[units]
    _, first, unit = np.unique(joined, return_index=True, return_inverse=True)
    return replace(items, groups=groups[first][unit])


def grouped_by_clump(items: Items) -> Items | None:
    """Rows of features that came without groups, with their clumps as groups. None unless they look clumped."""
    has_groups = items.groups is not None and len(set(items.groups)) < len(items)
    if items.has_pictures or items.features is None or has_groups:
        return None
    clumps = clumps_of(items.features, numbers(items.labels))
    return None if clumps is None else replace(items, groups=clumps)


def predicted_across_clumps(method: Method, items: Items) -> tuple[MemberStack, np.ndarray]:
    """Cross-validates a fitted method on what `grouped_by_clump` gave. Returns the stack, and its items' rows."""
    stacks, rows = [], np.empty(0, dtype=np.int64)
    with recorded_warnings(silence=ResultWarning):  # These fits only give a figure.
        for held in scoring_folds(grouping_of(items), method.seed):
            if len(rows) < ENOUGH_HELD_OUT:
                fold = with_fit(method, None).fit(items[~held], classes=list(method.classes))
                stacks.append(PosteriorPredictive(fold)(items[held]))
                rows = np.append(rows, np.flatnonzero(held))
    return concatenate(stacks), rows
