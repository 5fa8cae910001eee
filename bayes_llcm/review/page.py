"""What the page is told."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_llcm.review import auditing
from bayes_llcm.review.session import QUEUES, Session
from bayes_llcm.review.version import EXAMPLES

_AHEAD = 4
_SUGGESTED = 5


class Page:
    def __init__(self, session: Session) -> None:
        self._session, items = session, session.items
        counts = Counter(items.labels)
        # The same for every audit item, so that they hint at nothing.
        self._common = sorted(session.base.classes, key=lambda label: -counts[label])[:9]
        first: dict[
            tuple[int, bool], int
        ] = {}  # One address a photo, so that the browser fetches it once for all its points.
        shown = zip(items.photo_of, np.isnan(items.places[:, 0]), strict=True)
        self._photo_of = [first.setdefault(each, item) for item, each in enumerate(shown)]

    def state(self, queue: str, skipped: Sequence[int], first: int | None) -> dict[str, Any]:
        session, audit = self._session, auditing.audit(self._session)
        upcoming = dict.fromkeys([*([] if first is None else [first]), *session.upcoming(queue, skipped, _AHEAD)])
        examples = {label: list(session.version.examples.get(label, ())) for label in session.classes()}
        for item, answer in session.answers.items() if session.catalogue.rows.has_pictures else ():
            if (
                answer.label is not None
                and len(examples[answer.label]) < EXAMPLES
                and item not in examples[answer.label]
            ):
                examples[answer.label].append(item)
        open_items = ~session.given & ~session.answered
        return {
            "items": [self.item(item) for item in upcoming],
            "progress": {name: {"done": session.done(name), "left": len(session.waiting(name))} for name in QUEUES},
            "accepted": int((session.version.accepted & open_items).sum()),
            "classes": [
                {"name": label, "examples": [item for item in found if self._stands(item, label)]}
                for label, found in examples.items()
            ],
            "version": session.version.number,
            "rule": session.version.rule,
            "audit": auditing.audit_in_words(audit),
            "warnings": auditing.warnings(session, audit),
            "points": session.reader.has_points,
        }

    def _stands(self, item: int, label: str) -> bool:
        return item not in self._session.answers or self._session.answers[item].label == label

    def item(self, item: int) -> dict[str, Any]:
        session, version = self._session, self._session.version
        answer, place = session.answers.get(item), session.items.places[item]
        given = session.items.labels[item] if session.given[item] else None
        if session.blind[item]:
            options: list[dict[str, Any]] = [{"label": label} for label in self._common]
        else:
            probs, spread = version.probs[item].tolist(), version.spread[item].tolist()
            ranked = sorted(
                zip(version.classes, probs, spread, strict=True), key=lambda each: (each[0] != given, -each[1])
            )
            options = [dict(zip(("label", "mean", "spread"), each, strict=True)) for each in ranked[:_SUGGESTED]]
        return {
            "id": item,
            "name": session.items.names[item],
            "photo": None if session.photo(item) is None else self._photo_of[item],
            "place": None if math.isnan(place[0]) else place.tolist(),
            "blind": bool(session.blind[item]),
            "given": given,
            "answer": answer and {"id": answer.id, "label": answer.label},
            "options": options,
        }
