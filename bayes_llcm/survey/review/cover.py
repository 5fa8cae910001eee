"""The survey's cover as the page and the export give it: the tables of `survey_cover`, from the open review."""

import numpy as np
import pandas as pd

from bayes_llcm.datasets.items import count_toward_cover, texts
from bayes_llcm.decisions.audit import sampling_of
from bayes_llcm.survey.cover.columns import with_years
from bayes_llcm.survey.cover.estimating import Cover
from bayes_llcm.survey.export.predictions import id_columns
from bayes_llcm.survey.review.flow import Review


def audit_columns(review: Review) -> dict[str, np.ndarray]:
    """For each of the survey's items. During the audit they are blank, like all the model's labels."""
    session, row_of = review.session, review.audits.row_of
    is_audited = review.audit is not None and review.step != "audit"
    pool = sampled = np.zeros(session.surveyed, dtype=bool)
    if review.audit is not None and is_audited:
        pool, sampled = (each[row_of] for each in sampling_of(review.audit))
    return {
        "audit_id": np.full(len(pool), f"audit-{review.audits.survey[:8]}" * is_audited, dtype=object),
        "audit_role": texts(["", "rest", "sample"])[pool * (1 + sampled)],
        "model_label": np.where(pool, session.version.predicted[: session.surveyed], ""),
    }


def points_of(review: Review) -> pd.DataFrame:
    """There are none during the audit: the count that falls after an answer would give away the model's label."""
    session = review.session
    items, human = session.items[: session.surveyed], session.human_labels()[: session.surveyed]
    labels = np.where(human == "", session.version.predicted[: len(items)], np.where(pd.isna(human), "", human))
    columns = id_columns(items) | {"group": items.groups, "photo": items.photo_of, "label": labels}
    columns |= {"source": np.where(human == "", "machine", "human")} | audit_columns(review)
    return with_years(pd.DataFrame(columns)[count_toward_cover(items) & (review.step != "audit")])


def cover_table(review: Review, points: pd.DataFrame, by: str = "group") -> pd.DataFrame:
    """The whole survey, whose `by` is empty, and then each group if there are several. No points give no rows."""
    if not len(points):
        return pd.DataFrame(columns=[by, "class"])
    points = points.assign(**{by: points[by].replace("", "(none)")})
    divisions = [[], [by]] if points[by].nunique() > 1 else [[]]
    whole, *groups = (Cover(points, each, exclude=review.session.excluded).table() for each in divisions)
    whole.insert(0, by, "")
    return pd.concat([whole, *groups], ignore_index=True)
