"""Each class's share of the survey and of each group, as the page and the export give it."""

from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._common.files import write_csv
from bayes_llcm.datasets.items import count_toward_cover
from bayes_llcm.survey.review.plan import Plan

_COLUMNS = ("group", "class", "count", "raw_share", "share", "low", "high", "audited")


def cover(plan: Plan) -> list[dict[str, Any]]:
    """The whole survey, whose group is empty, and then each group. A share that is not known is None."""
    session = plan.session
    counted = np.flatnonzero(count_toward_cover(session.items[: session.surveyed]))
    if not len(counted):
        return []
    table = plan.cover(counted).round(5)
    return table.astype(object).where(table.notna(), None).to_dict("records")


def write_cover(path: Path, rows: list[dict[str, Any]]) -> None:
    write_csv(path, _COLUMNS, ([row[name] for name in _COLUMNS] for row in rows))
