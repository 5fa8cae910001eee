"""What the page may ask of the server. Each action reads the request's JSON, and runs with the session's lock held."""

from typing import Any

import flask

from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.survey.review.browsing import SOURCES
from bayes_llcm.survey.review.flow import QUEUES, Review
from bayes_llcm.survey.review.page import Page
from bayes_llcm.survey.review.refitting import Refitter
from bayes_llcm.survey.review.store import Conflict

Reply = dict[str, Any]


class Actions:
    """Each public method has an address of its own."""

    def __init__(self, review: Review, page: Page, refitter: Refitter) -> None:
        self._review, self._page, self._refitter = review, page, refitter

    def state(self) -> Reply:
        first = field("first", int | None)
        return self._state(self._place(), None if first is None else self._item(first))

    def answer(self) -> Reply:
        place, pairs = self._place(), field("items", list)
        if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise InputError("items must be pairs of an item and the answer last seen.")
        seen, label = {self._item(item): last for item, last in pairs}, field("label", str | None)
        if label is None and field("unsure", bool | None) is not True:
            raise InputError("Give a label, or unsure.")
        allow_new, is_blind = (bool(field(name, bool | None)) for name in ("new", "blind"))
        review, labels = self._review, dict.fromkeys(seen, label)
        with review.session.store.writing():  # One wait for the disk, for the answer and for what is shown next.
            batch = review.answer(labels, seen, allow_new=allow_new, is_blind=is_blind, tests_model=len(seen) == 1)
            return {"batch": batch, "seen": self._seen(list(seen))} | self._state(place)

    def undo(self) -> Reply:
        place = self._place()
        undone = self._review.undo(min(max(field("batch", int), 0), 2**62))
        return {"seen": self._seen(undone)} | self._state(place, next(iter(undone), None))

    def grid(self) -> Reply:
        if (item := field("item", int | None)) is None:
            raise InputError("No item is left to find others like.")
        session, items = self._review.session, self._review.similar(self._item(item))
        self._review.note_shown(items)
        unticked, label = session.store.notes("unticked"), session.version.predicted[item]
        cells = [self._page.item(each) | {"ticked": unticked.get(session.items.keys[each]) != label} for each in items]
        return {"items": cells, "label": label}

    def untick(self) -> Reply:
        """Remembers that these items are not of that class. With no label, they are ticked again."""
        keys = self._review.session.items.keys[[self._item(item) for item in field("items", list)]]
        self._review.session.store.note("unticked", dict.fromkeys(keys, field("label", str | None)))
        return {}

    def photo(self) -> Reply:
        return self._page.photo(self._item(field("item", int)))

    def browse(self) -> Reply:
        if (source := field("source", str | None)) is not None:
            check_choice("source", source, SOURCES)
        return self._page.browse(source, field("label", str | None), field("search", str), field("page", int))

    def results(self) -> Reply:
        return self._page.results(field("by", str | None))

    def refit(self) -> Reply:
        """After an audit. Before one, the model refits by itself."""
        if self._review.step != "finish" or not self._review.session.can_refit:
            raise Conflict("The review has moved on in another tab, so nothing was changed.")
        self._refitter.start()
        return self.state()

    def resume(self) -> Reply:
        self._review.resume(number := field("number", int))
        if self._review.stored is None or self._review.stored.number != number:
            raise InputError("That audit is of finer classes than --merge leaves, and it was not finished.")
        return self._state(("review", []))

    def teach(self) -> Reply:
        self._review.teach_more()
        return self.state()

    def certify(self) -> Reply:
        self._review.start_audit()
        return self._state(("review", []))

    def _state(self, place: tuple[str, list[int]], first: int | None = None) -> Reply:
        if self._refitter.is_due:
            self._refitter.start()
        return self._page.state(*place, first)

    def _place(self) -> tuple[str, list[int]]:
        """The tab's queue and skipped items. Read it first, so that a malformed request saves nothing."""
        check_choice("queue", queue := field("queue", str), QUEUES)
        return queue, [self._item(item) for item in field("skipped", list)]

    def _item(self, item: object) -> int:
        if type(item) is not int or not 0 <= item < len(self._review.session.items):
            raise InputError("There is no such item. Reload the page.")
        return item

    def _seen(self, items: list[int]) -> list[tuple[int, int | None]]:
        return [(item, self._page.seen(item)) for item in items]


def field(name: str, kind: Any) -> Any:
    body = flask.request.get_json()
    if not isinstance(body, dict) or not isinstance(value := body.get(name), kind):
        raise InputError(f"The request's {name} is missing or of the wrong kind. Reload the page.")
    return value
