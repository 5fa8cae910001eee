"""The gallery: every label, by where it came from, by class and by name."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_llcm.survey.review.plan import Plan

SOURCES = ("answered", "unsure", "accepted", "waiting", "given", "fitted")
PAGE = 60


@dataclass(frozen=True)
class Shelf:
    """A page of the gallery, with how many items each other choice of source or class would show."""

    items: list[tuple[int, str, str | None]]  # Each with its source and its label.
    page: int
    start: int
    total: int
    sources: list[tuple[str, int]]
    labels: list[tuple[str, int]]
    of_any_label: int  # With those that could not be told, which have none.
    withheld: str


class Gallery:
    def __init__(self, plan: Plan) -> None:
        self._plan, items = plan, plan.session.items
        groups = np.asarray(items.groups)
        self._texts = [f"{name} {group}".casefold() for name, group in zip(items.names, groups, strict=True)]

    def shelf(self, source: str | None, label: str | None, search: str, page: int) -> Shelf:
        """Answers come newest first, and the model's labels least sure first. Withheld items are not even counted."""
        plan, session = self._plan, self._plan.session
        human, (hidden, why) = session.human_labels(), plan.withheld
        labels = np.where(session.unlabelled, session.version.predicted, human)
        is_unsure = session.answered & pd.isna(human)
        kinds = [session.answered & ~is_unsure, is_unsure, session.unlabelled & plan.accepted, session.unlabelled]
        kinds.append(np.arange(len(human)) < session.surveyed)
        sources = np.select(kinds, list(range(len(kinds))), len(kinds))
        shown = ~hidden
        for word in search.casefold().split():
            classes = [name for name in session.classes() if word in name.casefold()]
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
        return Shelf(
            [(item, SOURCES[sources[item]], labels[item]) for item in found[page * PAGE :][:PAGE].tolist()],
            *(page, page * PAGE, len(found)),
            sources=[(name, count) for name, count in zip(SOURCES, by_source, strict=True) if count or name == source],
            labels=sorted(by_label.items(), key=lambda each: each[0].casefold()),
            of_any_label=int(of_source.sum()),
            withheld=why if hidden.any() else "",
        )
