"""What the page is told."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayes_llcm.survey.export.outputs import formats_for
from bayes_llcm.survey.review import exporting
from bayes_llcm.survey.review.browsing import Gallery
from bayes_llcm.survey.review.cover import cover
from bayes_llcm.survey.review.plan import Plan
from bayes_llcm.survey.review.refitting import Refitter
from bayes_llcm.survey.review.version import EXAMPLES

_AHEAD = 4
_SUGGESTED, _NUMBERED = 5, 9


class Page:
    def __init__(self, plan: Plan, refitter: Refitter) -> None:
        self._plan, self._session, self._refitter, items = plan, plan.session, refitter, plan.session.items
        counts = Counter(items.labels)
        # The same for every audit item, so that they hint at nothing.
        self._common = sorted(self._session.base.classes, key=lambda label: -counts[label])[:_NUMBERED]
        # One address a photo, so that the browser fetches it once for all its points.
        first: dict[tuple[int, bool], int] = {}
        shown = zip(items.photo_of, np.isnan(items.places[:, 0]), strict=True)
        self._photo_of = [first.setdefault(each, item) for item, each in enumerate(shown)]
        self._cover: tuple[int, list[dict[str, Any]]] = (-1, [])

    def state(self, queue: str, skipped: Sequence[int], first: int | None) -> dict[str, Any]:
        plan, refitter = self._plan, self._refitter
        queue = queue if queue in plan.queues else "review"
        upcoming = dict.fromkeys([*([] if first is None else [first]), *plan.upcoming(queue, skipped, _AHEAD)])
        return {
            "stamp": plan.stamp,
            "queue": queue,
            "items": [self.item(item) for item in upcoming],
            "queues": [{"name": name, **vars(plan.progress_of(name))} for name in plan.queues],
            "guide": plan.guide(),
            "classes": [{"name": label, "examples": found} for label, found in self._examples().items()],
            "version": self._session.version.number,
            "rule": plan.rule,
            "warnings": plan.warnings(),
            "points": self._session.reader.has_points,
            "refit": {
                "possible": self._session.can_refit,
                "running": refitter.running,
                "message": refitter.message,
                "offer": plan.refit_offer(),
                "back": refitter.previous and plan.version_offer(refitter.previous),
            },
        }

    def item(self, item: int) -> dict[str, Any]:
        """An item that the audit asks about shows neither the model's label nor an earlier answer."""
        plan, session = self._plan, self._session
        is_asked = bool(plan.blind[item]) and item in plan.asked
        answer = None if is_asked else session.answers.get(item)
        given = session.items.labels[item] if session.given[item] and not is_asked else None
        if plan.blind[item]:
            options: list[dict[str, Any]] = [{"label": label} for label in self._common]
        else:
            version = session.version
            scores = zip(version.classes, version.probs[item].tolist(), version.spread[item].tolist(), strict=True)
            options = [{"label": label, "mean": mean, "spread": spread} for label, mean, spread in scores]
            options.sort(key=lambda option: -option["mean"])
        if answer is not None or given is not None:  # What a person has said comes first, so that Enter keeps it.
            own = given if answer is None else answer.label
            found = next((option for option in options if option["label"] == own), {"label": own})
            options = [found, *(option for option in options if option is not found)]
        return self._picture(item) | {
            "blind": bool(plan.blind[item]),
            "asked": is_asked,
            "alike": plan.has_alike(item),
            "given": given,
            "answer": answer and {"label": answer.label},
            "options": options[: _NUMBERED if plan.blind[item] else _SUGGESTED],
        }

    def seen(self, item: int) -> int | None:
        """The id of its answer. A tab sends it back with a new one, which shows whether the tab is out of date."""
        return answer.id if (answer := self._session.answers.get(item)) else None

    def browse(self, source: str | None, label: str | None, search: str, page: int) -> dict[str, Any]:
        shelf = self._gallery.shelf(source, label, search, page)
        items = [self._picture(item) | {"source": origin, "label": name} for item, origin, name in shelf.items]
        return vars(shelf) | {"items": items}

    def results(self, label: str | None) -> dict[str, Any]:
        """With the cover by group of one class: `label`, or else the commonest."""
        plan, verdict, rows = self._plan, self._plan.verdict(), self.cover()
        whole = [row for row in rows if row["group"] == ""]
        classes = [row["class"] for row in whole]
        label = label if label in classes else next(iter(classes), None)
        return {
            "stamp": plan.stamp,
            "title": verdict.title,
            "audit": verdict.words,
            "finished": verdict.finished,
            "methods": verdict.methods,
            "labels": exporting.tally(plan),
            "formats": self._formats,
            "cover": whole,
            "excluded": list(self._session.settings.exclude),
            "label": label,
            "groups": [row for row in rows if row["group"] != "" and row["class"] == label],
        }

    def cover(self) -> list[dict[str, Any]]:
        if self._cover[0] != self._plan.stamp:
            self._cover = self._plan.stamp, cover(self._plan)
        return self._cover[1]

    @cached_property
    def _gallery(self) -> Gallery:
        return Gallery(self._plan)

    @cached_property
    def _formats(self) -> list[str]:
        return formats_for(self._session.reader)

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
            label: [item for item in session.version.examples.get(label, ()) if item not in answers]
            for label in session.classes()
        }
        asked = set(self._plan.asked.tolist())
        for item, answer in answers.items() if session.catalogue.rows.has_pictures else ():
            if answer.label is not None and len(examples[answer.label]) < EXAMPLES and item not in asked:
                examples[answer.label].append(item)
        return examples
