"""What the page may ask of the server. Each action reads the request's JSON, and runs with the session's lock held."""

from typing import Any

import flask

from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.survey.review.browsing import SOURCES
from bayes_llcm.survey.review.page import Page
from bayes_llcm.survey.review.plan import QUEUES, Plan
from bayes_llcm.survey.review.refitting import Refitter
from bayes_llcm.survey.review.store import Conflict

Reply = dict[str, Any]


class Actions:
    NAMES = ("state", "answer", "undo", "grid", "browse", "results", "refit", "version", "teach", "certify")

    def __init__(self, plan: Plan, page: Page, refitter: Refitter) -> None:
        self._plan, self._page, self._refitter = plan, page, refitter

    def state(self) -> Reply:
        first = field("first", int | None)
        return self._page.state(*self._place(), None if first is None else self._item(first))

    def answer(self) -> Reply:
        place, pairs = self._place(), field("items", list)
        if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise InputError("items must be pairs of an item and the answer last seen.")
        seen, label = {self._item(item): last for item, last in pairs}, field("label", str | None)
        if label is None and field("unsure", bool | None) is not True:
            raise InputError("Give a label, or unsure.")
        if (is_blind := bool(field("blind", bool | None))) and self._plan.is_certifying_now:
            self._refitter.require_idle()  # The new version would end this audit.
        batch = self._plan.answer(seen, label, bool(field("new", bool | None)), is_blind)
        return {"batch": batch, "seen": self._seen(list(seen))} | self._page.state(*place, None)

    def undo(self) -> Reply:
        place = self._place()
        undone = self._plan.undo(min(max(field("batch", int), 0), 2**62))
        return {"seen": self._seen(undone)} | self._page.state(*place, next(iter(undone), None))

    def grid(self) -> Reply:
        if (item := field("item", int | None)) is None:
            raise InputError("No item is left to find others like.")
        return {"items": list(map(self._page.item, self._plan.alike(self._item(item))))}

    def browse(self) -> Reply:
        if (source := field("source", str | None)) is not None:
            check_choice("source", source, SOURCES)
        return self._page.browse(source, field("label", str | None), field("search", str), field("page", int))

    def results(self) -> Reply:
        return self._page.results(field("label", str | None))

    def refit(self) -> Reply:
        self._require_warned()
        self._refitter.start()
        return self.state()

    def version(self) -> Reply:
        self._require_warned()
        self._refitter.switch(field("number", int))
        return self.state()

    def teach(self) -> Reply:
        self._plan.teach_more()
        return self.state()

    def certify(self) -> Reply:
        self._refitter.require_idle()
        self._plan.start_audit()
        self._refitter.message, self._refitter.previous = "", None  # That news is no longer true.
        return self._page.state("review", [], None)

    def _require_warned(self) -> None:
        if (cost := self._plan.cost_of_switching()) and not field("warned", bool | None):
            raise Conflict(f"Nothing was changed. {cost}")

    def _place(self) -> tuple[str, list[int]]:
        """The tab's queue and skipped items. Read it first, so that a malformed request saves nothing."""
        check_choice("queue", queue := field("queue", str), QUEUES)
        return queue, [self._item(item) for item in field("skipped", list)]

    def _item(self, item: object) -> int:
        if type(item) is not int or not 0 <= item < len(self._plan.session.items):
            raise InputError("There is no such item. Reload the page.")
        return item

    def _seen(self, items: list[int]) -> list[tuple[int, int | None]]:
        return [(item, self._page.seen(item)) for item in items]


def field(name: str, kind: Any) -> Any:
    try:
        body = flask.request.get_json()
    except RecursionError:  # It is nested too deep.
        body = None
    if not isinstance(body, dict) or not isinstance(value := body.get(name), kind):
        raise InputError(f"The request's {name} is missing or of the wrong kind. Reload the page.")
    return value
