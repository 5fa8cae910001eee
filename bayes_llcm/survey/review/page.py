"""What the page is told."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.pages.embedding import figure_url
from bayes_llcm.survey.cover.estimating import RESULT_COLUMNS
from bayes_llcm.survey.cover.figures import MOST_BARS, plot_cover
from bayes_llcm.survey.export.outputs import formats_for
from bayes_llcm.survey.export.predictions import AUDIT_COLUMNS
from bayes_llcm.survey.review import exporting, guide
from bayes_llcm.survey.review.browsing import Gallery
from bayes_llcm.survey.review.cover import cover_table, points_of
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.queues import EXAMPLES
from bayes_llcm.survey.review.refitting import Refitter
from bayes_llcm.survey.review.statement import methods, verdict

_AHEAD = 4
_SUGGESTED, _NUMBERED = 5, 9


class Page:
    def __init__(self, review: Review, refitter: Refitter) -> None:
        self._review, self._session, self._refitter, items = review, review.session, refitter, review.session.items
        counts = Counter(items.labels)
        self._has_points = review.session.reader.has_points
        # The same for every audit item, so that they hint at nothing.
        self._common = sorted(self._session.base.classes, key=lambda label: -counts[label])[:_NUMBERED]
        # One address a photo, so that the browser fetches it once for all its points.
        first: dict[tuple[int, bool], int] = {}
        shown = zip(items.photo_of, np.isnan(items.places[:, 0]), strict=True)
        self._photo_of = [first.setdefault(each, item) for item, each in enumerate(shown)]

    def state(self, queue: str, skipped: Sequence[int], first: int | None) -> dict[str, Any]:
        review, session, refitter = self._review, self._session, self._refitter
        queue = queue if queue in review.queues else "review"
        upcoming = list(dict.fromkeys([*([] if first is None else [first]), *review.upcoming(queue, _AHEAD, skipped)]))
        if upcoming and session.unlabelled[upcoming[0]] and not review.blind[upcoming[0]]:
            review.note_shown(upcoming[:1])
        done, left, words = guide.progress(review)
        notices = list(guide.notices(review))
        if refitter.failure:
            text = f"The model could not learn from your latest answers, and will try again later: {refitter.failure}"
            notices.append(guide.Notice(text))
        return {
            "stamp": review.stamp,
            "queue": queue,
            "items": [self.item(item) for item in upcoming],
            "queues": [{"name": name, "left": len(review.waiting(name))} for name in review.queues[1:]],
            "progress": {"done": done, "left": left, "words": words, "answered": len(session.answers)},
            "step": review.step,
            "card": None if review.step == "audit" else guide.card(review),
            "shortcut": guide.shortcut(review),
            "classes": [{"name": label, "examples": found} for label, found in self._examples().items()],
            "version": session.version.number,
            "notices": notices,
            "points": self._has_points,
            "refitting": refitter.running,
        }

    def item(self, item: int) -> dict[str, Any]:
        """An item that the audit asks about shows neither the model's label nor an earlier answer."""
        review, session = self._review, self._session
        is_asked = bool(review.blind[item]) and item in review.asked
        answer = None if is_asked else session.answers.get(item)
        given = session.items.labels[item] if session.given[item] and not is_asked else None
        if review.blind[item]:
            options: list[dict[str, Any]] = [{"label": label} for label in self._common]
        else:
            version = session.base if session.given[item] else session.version  # A refit has seen the given labels.
            scores = zip(version.classes, version.probs[item].tolist(), version.spread[item].tolist(), strict=True)
            options = [{"label": label, "mean": mean, "spread": spread} for label, mean, spread in scores]
            options.sort(key=lambda option: -option["mean"])
        if answer is not None or given is not None:  # What a person has said comes first, so that Enter keeps it.
            own = given if answer is None else answer.label
            found = next((option for option in options if option["label"] == own), {"label": own})
            options = [found, *(option for option in options if option is not found)]
        return self._picture(item) | {
            "blind": bool(review.blind[item]),
            "asked": is_asked,
            "similar": review.has_similar(item),
            "given": given,
            "answer": answer and {"label": answer.label, "batch": answer.batch},
            "options": options[: _NUMBERED if review.blind[item] else _SUGGESTED],
        }

    def seen(self, item: int) -> int | None:
        """The id of its answer. A tab sends it back with a new one, which shows whether the tab is out of date."""
        return answer.id if (answer := self._session.answers.get(item)) else None

    def browse(self, source: str | None, label: str | None, search: str, page: int) -> dict[str, Any]:
        shelf = self._gallery.shelf(source, label, search, page)
        return shelf | {"items": self._labelled(shelf["items"])}

    def photo(self, item: int) -> dict[str, Any]:
        return {"name": self._session.items.images[item], "items": self._labelled(self._gallery.points_beside(item))}

    def results(self, by: str | None) -> dict[str, Any]:
        """With the cover for each value of the column `by`."""
        review, found, (columns, table) = self._review, verdict(self._review), self.cover(by)
        by, table = table.columns[0], table.set_axis(["group", *table.columns[1:]], axis=1)
        names = table["group"].unique()
        shown = table[table["group"].isin(names[:MOST_BARS])]
        rows = shown.astype(object).where(shown.notna(), None).to_dict("records")
        return {
            "stamp": review.stamp,
            "title": "Not certified yet" if found.certificate is None else "Certified",
            "audit": found.words,
            "finished": found.certificate is not None,
            "methods": methods(review),
            "aim": f"The aim: {review.goal} are wrong.",
            "labels": exporting.tally(review),
            "formats": self._formats,
            "cover": [row for row in rows if row["group"] == ""],
            "groups": [row for row in rows if row["group"] != ""],
            "unshown": max(len(names) - MOST_BARS, 0),
            "bars": figure_url(plot_cover(shown.replace({"group": {"": "The whole survey"}}))) if rows else None,
            "excluded": self._session.excluded,
            "columns": columns,
            "by": by,
        }

    def cover(self, by: str | None) -> tuple[list[str], pd.DataFrame]:
        """The columns that divide the survey, and the cover by one of them: `by`, or else the first."""
        points = points_of(self._review)
        own = points.drop(columns=["photo", "label", "source", "group", *AUDIT_COLUMNS])
        own = own.drop(columns=list(RESULT_COLUMNS), errors="ignore")
        # A column that varies within a photo is about its points, as a machine's suggestion is.
        of_photos = (own.groupby(points["photo"]).nunique() <= 1).all()
        columns = ["group"] * (points["group"].nunique() > 1)
        columns += [name for name in own if of_photos[name] and 1 < own[name].nunique() < MOST_BARS]
        return columns, cover_table(self._review, points, by if by in columns else next(iter(columns), "group"))

    @cached_property
    def _gallery(self) -> Gallery:
        return Gallery(self._review)

    @cached_property
    def _formats(self) -> list[str]:
        return formats_for(self._session.reader)

    def _labelled(self, found: list[tuple[int, str, str | None]]) -> list[dict[str, Any]]:
        """While the audit runs no label of the model's shows anywhere, so mending a slip in it is still blind."""
        if any(source in ("accepted", "waiting") for _, source, _ in found):
            self._review.note_shown(None)
        return [
            self._picture(item) | {"source": source, "label": label, "blind": bool(self._review.blind[item])}
            for item, source, label in found
        ]

    def _picture(self, item: int) -> dict[str, Any]:
        place = self._session.items.places[item]
        return {
            "id": item,
            "seen": self.seen(item),
            "name": self._session.items.names[item],
            "photo": None if self._session.photo(item) is None else self._photo_of[item],
            "place": None if math.isnan(place[0]) else place.tolist(),
        }

    def _examples(self) -> dict[str, list[int]]:
        """A few items of each class: the model's own while their labels stand, and then the expert's."""
        session, answers = self._session, self._session.answers
        examples = {
            label: [item for item in self._review.side_queues.examples[0].get(label, ()) if item not in answers]
            for label in session.classes()
        }
        asked = set(self._review.asked.tolist())
        for item, answer in answers.items() if session.catalogue.rows.has_pictures else ():
            if answer.label is not None and len(examples[answer.label]) < EXAMPLES and item not in asked:
                examples[answer.label].append(item)
        return examples
