"""Each class's share of the survey and of each group, as the page and the export give it."""

from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._common.files import write_csv
from bayes_llcm.datasets.items import count_toward_cover
from bayes_llcm.survey.review.flow import Review

_COLUMNS = ("group", "class", "count", "raw_share", "share", "low", "high", "audited")


def cover(review: Review) -> list[dict[str, Any]]:
    """The whole survey, whose group is empty, and then each group. A share that is not known is None.

    There are no rows during the audit: the count that falls after an answer would give away the model's label.
    """
    session, audits = review.session, review.audits
    counted = np.flatnonzero(count_toward_cover(session.items[: session.surveyed]))
    if not len(counted) or review.step == "audit":
        return []
    present = {*session.version.classes, *session.human_labels()[audits.item_of]}
    table = (review.audit or audits.planned(review.goal)[1]).cover(
        np.asarray(session.items.groups)[audits.item_of],
        [name for name in session.flags.get("exclude", ()) if name in present],
        audits.row_of[counted],
    )
    return table.round(5).astype(object).where(table.notna(), None).to_dict("records")


def write_cover(path: Path, rows: list[dict[str, Any]]) -> None:
    write_csv(path, _COLUMNS, ([row[name] for name in _COLUMNS] for row in rows))
