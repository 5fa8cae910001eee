"""One name for each dive or site, so that all its photos stay in one split."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pandas as pd

from bayes_llcm.datasets.blanks import is_placeholder
from bayes_llcm.errors import some, warn


@lru_cache(1 << 16)
def spelling_of(name: str) -> str:
    """Without case, accents, punctuation or leading zeros, so that "Récif 01" and "recif_1" agree."""
    letters = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"^(\d+)\.0$", r"\1", letters))
    return "".join(f"<{word.lstrip('0')}>" if word.isdigit() else word for word in words) or name


def tidy_groups(groups: np.ndarray, source: str) -> np.ndarray:
    """Each group under the first of its spellings, and "" in place of such as NA."""
    if not groups.any():
        return groups
    codes, distinct = pd.factorize(groups)
    firsts: dict[str, str] = {}
    names = ["" if is_placeholder(name) else firsts.setdefault(spelling_of(name), name) for name in distinct]
    changed = [(old, new) for old, new in zip(distinct, names, strict=True) if old != new]
    if blank := [repr(old) for old, new in changed if not new]:
        warn(f"In {source}, {some(blank)} is taken to mean no dive or site. If it is one, rename it.")
    if joined := [f"{new!r} and {old!r}" for old, new in changed if new]:
        warn(f"In {source}, these are taken as one dive or site: {some(joined)}. If they are two, rename one.")
    return np.array(names, dtype=object)[codes] if changed else groups


def nested_names(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Each "OUTER/INNER", or `inner` alone where either is blank. Equal names share one string."""
    (outer_of, outers), (inner_of, inners) = pd.factorize(outer), pd.factorize(inner)
    codes, pairs = pd.factorize(outer_of * len(inners) + inner_of)
    parts = zip(outers[pairs // len(inners)], inners[pairs % len(inners)], strict=True)
    return np.array([f"{above}/{name}" if above and name else name for above, name in parts], dtype=object)[codes]


def with_several(keys: np.ndarray, values: np.ndarray) -> list[str]:
    """The keys that have more than one value. Blanks do not count."""
    filled = (keys != "") & (values != "")
    counts = pd.Series(values[filled], dtype=object).groupby(pd.Series(keys[filled], dtype=object)).nunique()
    return counts.index[counts > 1].tolist()
