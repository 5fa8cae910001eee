"""Names and warnings without the folders above the data, so that a saved model or comparison can be shared."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bayes_llcm.datasets.items import Items, texts


def path_shortener(items: Items) -> Callable[[str], str]:
    """A function that removes those folders from a text."""
    origin = items.provenance
    paths = [path for path in (*origin.paths, origin.root) if path is not None]
    folders = {str(each.parent) for path in paths for each in (path.absolute(), path.resolve())}
    parents = {Path(name).parent for name in set(items.images) if Path(name).is_absolute()}
    for drive in {parent.anchor for parent in parents}:
        folders.add(os.path.commonpath([parent for parent in parents if parent.anchor == drive]))
    # The longest first, and only at the start of a path.
    starts = sorted((re.escape(each.rstrip("/\\")) for each in folders), key=len, reverse=True)
    pattern = re.compile(rf"""(?<![^\s'"(])(?:{"|".join(starts)})[/\\](?=\S)""")
    return lambda text: pattern.sub("", text) if starts else text


def with_short_names(items: Items, shorten: Callable[[str], str]) -> Items:
    return replace(
        items,
        source=shorten(items.source),
        images=texts(map(shorten, items.images)),
        groups=None if items.groups is None else texts(map(shorten, items.groups)),
        left_out={shorten(reason): list(map(shorten, names)) for reason, names in items.left_out.items()},
    )
