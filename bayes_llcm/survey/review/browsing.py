"""The gallery: every label, by where it came from, by class and by name."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.survey.review.flow import Review

SOURCES = ("answered", "unsure", "accepted", "waiting", "given", "fitted")
PAGE = 60


class Gallery:
    def __init__(self, review: Review) -> None:
        self._review, items = review, review.session.items
        groups = np.asarray(items.groups)
        self._texts = [f"{name} {group}".casefold() for name, group in zip(items.names, groups, strict=True)]

    def shelf(self, source: str | None, label: str | None, search: str, page: int) -> dict[str, Any]:
        """One page, and the size of each filter. Answers come newest first, and the model's labels least sure first."""
        session, (sources, labels), hidden = self._review.session, self._labels(), self._review.withheld
        shown = ~hidden
        for word in search.casefold().split():
            classes = [name for name in session.classes() if _letters(word) in _letters(name) and _letters(word)]
            shown &= np.array([word in text for text in self._texts]) | pd.Index(labels, dtype=object).isin(classes)
        of_source = shown if source is None else shown & (sources == SOURCES.index(source))
        of_label = shown if label is None else shown & (labels == label)

        order = np.where(session.given, 0.0, session.version.probs.max(1))
        order[list(session.answers)] = [-answer.id for answer in session.answers.values()]
        found = np.flatnonzero(of_source & of_label)
        found = found[np.lexsort((order[found], np.where(session.answered, 0, sources)[found]))]
        page = max(min(page, (len(found) - 1) // PAGE), 0)
        by_source = np.bincount(sources[of_label], minlength=len(SOURCES)).tolist()
        by_label = dict.fromkeys([label] if label else [], 0) | pd.Series(labels[of_source]).value_counts().to_dict()
        return {
            "items": [(item, SOURCES[sources[item]], labels[item]) for item in found[page * PAGE :][:PAGE].tolist()],
            "page": page,
            "start": page * PAGE,
            "total": len(found),
            "sources": [each for each in zip(SOURCES, by_source, strict=True) if each[1] or each[0] == source],
            "labels": sorted(by_label.items(), key=lambda each: each[0].casefold()),
            "of_any_label": int(of_source.sum()),  # With those that could not be told, which have none.
            "withheld": bool(hidden.any()),
        }

    def points_beside(self, item: int) -> list[tuple[int, str, str | None]]:
        """All those of its photo, as in a shelf. A withheld one has the source "hidden"."""
        items, (sources, labels), hidden = self._review.session.items, self._labels(), self._review.withheld
        found = np.flatnonzero((items.digests == items.digests[item]) & ~np.isnan(items.places[:, 0])).tolist()
        return [
            (each, "hidden", None) if hidden[each] else (each, SOURCES[sources[each]], labels[each]) for each in found
        ]

    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's place in `SOURCES`, and its label."""
        session = self._review.session
        human, unlabelled = session.human_labels(), session.unlabelled
        is_unsure = session.answered & pd.isna(human)
        kinds = [session.answered & ~is_unsure, is_unsure, unlabelled & self._review.accepted, unlabelled]
        kinds.append(np.arange(len(human)) < session.surveyed)
        labels = np.where(unlabelled, session.version.predicted, human)
        return np.select(kinds, list(range(len(kinds))), len(kinds)), labels


def _letters(text: str) -> str:
    """So that "seastar" and "sea-star" both find Sea star."""
    return "".join(filter(str.isalnum, text.casefold()))
