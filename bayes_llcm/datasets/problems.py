"""Items that cannot be used: named by reason, and left out."""

import numpy as np
import pandas as pd

from bayes_llcm.datasets.folders import UNKNOWN_SPLIT
from bayes_llcm.datasets.items import Items
from bayes_llcm.datasets.tables.placing import OUTSIDE
from bayes_llcm.datasets.votes import TIED


def rows_by_problem(items: Items) -> dict[str, np.ndarray]:
    codes, distinct = pd.factorize(items.problems)
    return {problem: np.flatnonzero(codes == code) for code, problem in enumerate(distinct) if problem}


def names_for(problem: str, items: Items) -> list[str]:
    """With the table's line, where that is what needs mending."""
    if problem not in (OUTSIDE, TIED, UNKNOWN_SPLIT) or not items.lines.any():
        return items.names.tolist()
    where = zip(items.names, items.lines, items.sheets, strict=True)
    return [f"{name} (line {line} of {sheet})" for name, line, sheet in where]


def without_problems(items: Items) -> Items:
    for problem in rows_by_problem(items):
        dropped = items.problems == problem
        items = items.without(dropped, problem, names_for(problem, items[dropped]))
    return items
