"""Items worth a look beside the main queue. They come from version 1, so that a refit never refills a queue."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
from torch.nn import functional as F

from bayes_llcm.decisions.priority import doubt_of
from bayes_llcm.methods.base import fit_of
from bayes_llcm.survey.review.features import file_stamp
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.version import features_of

EXAMPLES = 4
_MOST_UNFAMILIAR, _UNFAMILIAR_SHARE = 100, 0.05
_GRID = 24


class SideQueues:
    def __init__(self, session: Session) -> None:
        self._session, base = session, session.base
        columns = pd.Index(base.classes, dtype=object).get_indexer(session.items.labels)
        # A doubt about a calibration or test label, once acted on, would flatter the model that raised it.
        doubt = np.where(base.is_fair & (columns >= 0) & session.given, doubt_of(base.probs, columns), 0)
        self._surest_first = np.argsort(doubt, kind="stable")
        self.doubts = self._surest_first[doubt[self._surest_first] > 0][::-1]

    @cached_property
    def unfamiliar(self) -> np.ndarray:
        """The few items that are least like the training data, the least first."""
        session, base = self._session, self._session.base
        new = np.flatnonzero(~session.given)
        if (familiar := fit_of(base.predictive.method).familiar) is None:
            return new[:0]
        novelty = familiar.neighbours.novelty(features_of(session.items).float(), base.entropy)
        count = min(_MOST_UNFAMILIAR, math.ceil(_UNFAMILIAR_SHARE * len(new)))
        return new[np.argsort(-novelty[new], kind="stable")[:count]]

    @cached_property
    def examples(self) -> tuple[dict[str, list[int]], list[str]]:
        """For each class a few labelled items from different photos; and the files of those that have gone."""
        session, items = self._session, self._session.items
        table = pd.DataFrame({"label": items.labels, "digest": items.digests}, dtype=object).iloc[self._surest_first]
        found: dict[str, list[int]] = {}
        gone: list[str] = []
        for item in table[table["label"] != ""].drop_duplicates().groupby("label").head(EXAMPLES).index.tolist():
            if (photo := session.photo(item)) is not None and file_stamp(photo):
                found.setdefault(items.labels[item], []).append(item)
            elif photo is not None:
                gone.append(str(photo.path))
        return found, gone

    def similar(self, item: int, among: np.ndarray) -> list[int]:
        """Those of `among` that have its suggested label, nearest first."""
        features, predicted = features_of(self._session.items), self._session.version.predicted
        same, centre = among[predicted[among] == predicted[item]], features.mean(0).float()
        nearness = F.cosine_similarity(features[same] - centre, features[item, None] - centre).numpy()
        return same[np.argsort(np.where(same == item, -2, -nearness), kind="stable")[:_GRID]].tolist()
