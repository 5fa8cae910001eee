"""A review's one flow: teach the model, certify it by an audit, answer what remains, and export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from torch.nn import functional as F

from bayes_llcm.decisions.audit import Audit
from bayes_llcm.decisions.threshold_search import CONFIDENCE
from bayes_llcm.errors import InputError
from bayes_llcm.survey.review import statement
from bayes_llcm.survey.review.audits import Audits, Goal, blind_answers, confidence_of, goal_in
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.statement import counted
from bayes_llcm.survey.review.store import Conflict, Entry, StoredAudit
from bayes_llcm.survey.review.version import Version, features_of

QUEUES = ("review", "unfamiliar", "doubts", "answered")
_GRID = 24


@dataclass(frozen=True)
class Progress:
    done: int
    left: int
    roughly: bool = False


@dataclass(frozen=True)
class Offer:
    """A button. The page sends `action` with `body`, after asking about `warning` if there is one."""

    action: str
    label: str
    warning: str = ""
    body: dict[str, int] = field(default_factory=dict)
    primary: bool = False
    always: bool = False  # Whether it is also shown while the queue still has items.


@dataclass(frozen=True)
class Notice:
    text: str
    offer: Offer | None = None


@dataclass(frozen=True)
class Step:
    name: str
    status: str  # "done", "now" or "later".
    note: str = ""


@dataclass(frozen=True)
class Guide:
    """Where the user is, and what the page says when the main queue is empty."""

    step: str
    title: str
    text: str
    offers: list[Offer]
    steps: list[Step] = field(default_factory=list)
    news: str = ""  # For a step that starts with no button pressed.


@dataclass(frozen=True)
class Verdict:
    """What the audit has shown so far. Only a finished certification has a `certificate` and its `methods`."""

    title: str
    words: str
    finished: bool
    figures: dict[str, Any]
    certificate: dict[str, Any] | None = None
    methods: str | None = None


_STEPS = {"teach": "Teach", "audit": "Certify", "finish": "Answer the rest", "export": "Export"}
_LONGEST_LESSON, _LESSON_SHARE, _MORE = 200, 0.1, 50
# An estimate that moved with each blind answer would tell the expert whether the model had agreed.
_ANSWERS_AN_ESTIMATE = 10


def goal_of(session: Session) -> Goal:
    """That of the flags. With none that say how to accept labels, a survey's last audit goes on."""
    settings = session.settings
    if settings.max_error is not None:
        return Goal(settings.max_error, settings.among or "survey")
    if earlier := Audits(session).answered():
        return goal_in(earlier[-1])
    return Goal(0.05, "survey")


class Plan:
    """The step is never stored: it follows from the answers."""

    def __init__(self, session: Session, goal: Goal) -> None:
        self.session = session
        self.stamp = 0  # It grows with every change.
        self.goal, self._audits = goal, Audits(session)
        self._steps = _STEPS if session.can_refit else _STEPS | {"teach": "Start"}
        self._stored: StoredAudit | None = None
        self._audit: Audit | None = None
        self._forecast_at: object = None
        self._plan_lesson()
        self._changed(None)

    @property
    def step(self) -> str:
        if self._audit is None:
            return "teach"
        if len(self._asked):
            return "audit"
        return "finish" if (self.session.unlabelled & ~self._accepted).any() else "export"

    @property
    def queues(self) -> tuple[str, ...]:
        return ("review", "doubts", "answered") if len(self._asked) else ("review", "unfamiliar", "doubts", "answered")

    @property
    def rule(self) -> str:
        return f"The aim: {self.goal} are wrong, with {CONFIDENCE:.0%} confidence."

    @property
    def accepted(self) -> np.ndarray:
        return self._accepted

    @property
    def asked(self) -> np.ndarray:
        return self._asked

    @property
    def blind(self) -> np.ndarray:
        return self._blind

    @property
    def withheld(self) -> tuple[np.ndarray, str]:
        hidden = self.session.unlabelled & (self.step in ("teach", "audit"))
        hidden[self._asked] = True
        return hidden, "The model's labels appear here once the audit is done, so that the audit stays blind."

    @property
    def is_certifying_now(self) -> bool:
        return self.step == "audit"

    def teach_more(self) -> None:
        self._lesson_ends = len(self.session.answers) + _MORE
        self.stamp += 1

    def start_audit(self) -> None:
        if self._stored is None:
            self.session.store.add_audit(self._audits.planned(self.goal)[0])
            self._changed(None)

    def undo(self, batch: int) -> list[int]:
        """An audit that has ended stays so. Its result has been seen, so a second try at it would not be blind."""
        under_way = {self._stored.number} if self._stored and self.is_certifying_now else set()
        if self.session.store.audits_of(batch) - under_way:
            raise Conflict("That was a blind answer in an audit that has ended. You can still correct it in Answered.")
        items = self.session.undo(batch)
        self._changed(items)
        return items

    def upcoming(self, queue: str, skipped: Sequence[int], count: int) -> list[int]:
        if queue == "review" and self.step == "audit":
            return self._asked[:count].tolist()
        is_taught = queue == "review" and self.step == "teach" and not self._lesson_left()
        if is_taught:
            return []
        waiting = self.waiting(queue)
        later = np.array(skipped, dtype=np.int64)
        return [*waiting[~np.isin(waiting, later)][:count].tolist(), *later[np.isin(later, waiting)].tolist()][:count]

    def progress(self) -> Progress:
        done = self._done()
        if self.step in ("finish", "export"):
            return Progress(done, len(self.waiting("review")))
        return Progress(done, max(self._forecast()[0] - done, len(self._asked), self._lesson_left()), roughly=True)

    def outlook(self) -> str:
        number, left = list(_STEPS).index(self.step) + 1, _left_in_words(self.progress())
        return f"Step {number} of {len(_STEPS)}: {self._steps[self.step]}. {left.capitalize()} left."

    def guide(self) -> Guide:
        step, names = self.step, list(_STEPS)
        left = {"teach": self._lesson_left(), "audit": len(self._asked)}.get(step, self.progress().left)
        steps = [Step(name, "done") for name in self._steps.values()][: names.index(step)]
        steps.append(Step(self._steps[step], "now", f"{left:,} left" if left else ""))
        steps += [Step(name, "later") for name in self._steps.values()][len(steps) :]
        if step == "teach":
            news = (
                "First, teach the model: answer the items that it finds hardest, and then refit it. They would need "
                "your answer in any case."
            )
            is_first_lesson = left > 0 and self.session.version.number == 1
            return Guide(step, *self._after_lesson(), steps, news if is_first_lesson else "")
        verdict, offers = self.verdict(), [Offer("results", "See the results and export", primary=True)]
        stand = statement.standing(int(self._accepted.sum()), self.session)
        news = f"The audit is done. {stand} Now answer the rest, with suggestions again."
        return Guide(step, verdict.title, verdict.words, offers, steps, news if step == "finish" else "")

    def verdict(self) -> Verdict:
        step, stored = self.step, self._stored
        figures = {"step": step, "max_error": self.goal.max_error, "among": self.goal.among}
        if stored is None or self._audit is None:
            return Verdict("Not certified yet", "The audit has not started, so no label is accepted.", False, figures)
        if step == "audit":
            answered = f"{stored.size - len(self._asked):,} of its {stored.size:,} items are answered"
            words = f"The audit is unfinished: {answered}. Until it ends, no label is accepted."
            return Verdict("Not certified yet", words, False, figures)
        accepted = int(self._accepted.sum())
        if step == "finish":
            stand = statement.standing(accepted, self.session)
            words = f"The audit is done. {stand} The certificate needs your answers to {self.progress().left:,} more."
            return Verdict("Not certified yet", words, False, figures)
        # The test ran at more than the stated confidence, to leave some risk for other audits.
        certificate = replace(self._audit.certificate(), confidence=CONFIDENCE)
        audits = len({*self._answered_audits, stored})
        numbers = {each.name: getattr(certificate, each.name) for each in fields(certificate) if each.repr}
        numbers |= {"accepted": accepted, "tested_at": stored.confidence, "audits": audits}
        numbers |= {"model_version": stored.version, "survey_digest": stored.survey}
        words = " ".join(statement.promise(certificate, stored, self.session))
        methods = " ".join(statement.methods(certificate, stored, self.session, audits))
        return Verdict("Certified", words, True, figures, numbers, methods)

    def warnings(self) -> list[Notice]:
        """Why an earlier audit does not count, and how to get it back."""
        if self._stored is not None or not self._answered_audits:
            return []
        session, last, offer = self.session, self._answered_audits[-1], None
        if last.survey != self._audits.survey:
            why = f"was of {len(last.roles):,} items, and these {session.surveyed:,} are not the same"
            back = "To have it back, run review again on exactly those items."
        elif last.base != session.base_id:
            why, back = "was of another model", "To have it back, run review again with that model."
        elif goal_in(last) != self.goal:
            why = f"was for {goal_in(last)}"
            back = f"To have it back, run review again with --max-error {last.max_error:g} --among {last.among}."
        else:
            why, back, offer = f"was of version {last.version}", "", self.version_offer(last.version)
        text = f"The last audit {why}, so it certifies nothing here. A new one is needed; your answers are kept. {back}"
        return [Notice(text.strip(), offer)]

    def cover(self, items: np.ndarray) -> pd.DataFrame:
        session, audits = self.session, self._audits
        present = {*session.version.classes, *session.human_labels()[audits.item_of]}
        return (self._audit or audits.planned(self.goal)[1]).cover(
            np.asarray(session.items.groups)[audits.item_of],
            [name for name in session.settings.exclude if name in present],
            audits.row_of[items],
        )

    def cost_of_switching(self) -> str:
        if self._stored is None or self._stored not in self._answered_audits:
            return ""
        what = "audit so far" if self.step == "audit" else "certificate"
        confidence = 100 * confidence_of(len(self._answered_audits) + 1)
        return (
            f"Your {what} is for version {self._stored.version} of the model, and holds for no other. A new version "
            f"needs a new audit, with new blind answers and a stricter test ({confidence:.4g}%), so that trying again "
            f"cannot weaken the {CONFIDENCE:.0%}. Your answers are kept, and you can go back to this version."
        )

    def use(self, version: Version) -> str:
        before, number = self.progress(), self.session.version.number
        self._switch(version)
        self._plan_lesson()
        after = self.progress()
        news = f"You have {_left_in_words(after)} left, and had {_left_in_words(before)} with version {number}."
        if before.roughly and after.roughly:
            news += " Before an audit, each figure is only that version's own guess."
        return news

    def _blind_kind(self, item: int) -> tuple[str, int | None] | None:
        return ("certify", self._stored.number) if self._stored and len(self._asked) and self._blind[item] else None

    def _changed(self, items: list[int] | None) -> None:
        """These items' answers have changed; with None, anything may have."""
        self.stamp += 1
        if items is None:
            self._stored = self._audits.current(self.goal)
            self._audit = None if self._stored is None else self._audits.resumed(self._stored)
            self._answered_blind = np.zeros(len(self.session.items), dtype=bool)
        elif self._stored is not None and self._audit is not None:
            self._audits.replay(self._stored, self._audit, items)
        if items is None or (self._stored is not None and self._stored not in self._answered_audits):
            self._answered_audits: list[StoredAudit] = self._audits.answered()
        audit, item_of = self._audit, self._audits.item_of
        self._asked = item_of[:0] if audit is None else item_of[audit.next(len(item_of))]
        self._accepted = np.zeros(len(self.session.items), dtype=bool)
        if audit is not None and audit.done:
            self._accepted[item_of] = audit.certificate().accepted
        for item in self.session.answers if items is None else items:
            self._answered_blind[item] = bool(self._stored and blind_answers(self.session, self._stored, item))
        self._blind = self._answered_blind.copy()
        self._blind[self._asked] = True

    def _forecast(self) -> tuple[int, int]:
        """About how many answers the review will have taken in all, and the size of the audit's sample."""
        done, period = self._done(), _ANSWERS_AN_ESTIMATE if self._audit else _MORE  # Planning an audit is slower.
        moment = (self._stored, self.session.version.number, done // period, self._lesson_left() > 0)
        if self._forecast_at != moment:
            audit = self._audit or self._audits.planned(self.goal)[1]
            self._forecast_at, self._last_forecast = moment, (done + audit.answers_left, len(audit.sample))
        return self._last_forecast

    def _plan_lesson(self) -> None:
        """A first model is taught its hardest items, which would need an answer in any case."""
        session = self.session
        length = min(_LONGEST_LESSON, math.ceil(_LESSON_SHARE * (~session.given).sum()))
        self._lesson_ends = length if session.version is session.base and session.can_refit else 0

    def _lesson_left(self) -> int:
        left = self._lesson_ends - len(self.session.answers)
        return 0 if self._audit else int(np.clip(left, 0, self.session.unlabelled.sum()))

    def _after_lesson(self) -> tuple[str, str, list[Offer]]:
        session, version = self.session, self.session.version.number
        can_refit, learnt = session.can_refit, session.store.versions(session.base_id).get(version, 0)
        unlearnt = max(len(session.answers) - learnt, 0) if can_refit else 0
        warning = "So few items are left to the model that the audit needs no blind answer."
        if size := self._forecast()[1]:
            warning = (
                f"You will label about {counted(size, 'random item')} with no suggestion, to find which labels of "
                f"version {version} can stand. Refit and add photos first: either one afterwards needs a new, "
                "stricter audit."
            )
        if unlearnt:
            warning += f" This version has not learnt from your last {counted(unlearnt, 'answer')}."
        start = Offer("certify", "Start the audit", warning, primary=not unlearnt, always=True)
        more = [Offer("teach", f"Teach {_MORE} more")] if can_refit and session.unlabelled.any() else []
        if unlearnt:
            text = (
                f"A refit learns from your {counted(unlearnt, 'new answer')}. A better model leaves you fewer to give."
            )
            return "Now refit the model", text, [self.refit_offer(primary=True), *more, start]
        text = (
            f"Next, you label a random sample blind. That shows which of the model's labels can stand, so that "
            f"{self.goal} are wrong. You then answer the rest."
        )
        if not can_refit:
            text += " This model has no training labels saved with it, so it cannot be taught first."
        return "Ready to certify", text, [start, *more]

    def refit_offer(self, primary: bool = False) -> Offer:
        return Offer("refit", "Refit", self.cost_of_switching(), primary=primary)

    def version_offer(self, number: int) -> Offer:
        verb = "Go back to" if number < self.session.version.number else "Use"
        return Offer("version", f"{verb} version {number}", self.cost_of_switching(), {"number": number})

    def refresh(self) -> None:
        if self.session.reload():
            self._changed(None)

    def answer(self, seen: dict[int, int | None], label: str | None, is_new: bool, is_blind: bool) -> int:
        """`seen` maps each item to the answer that the tab knew of. `is_blind` is whether it hid the model's label."""
        session, entries = self.session, {}
        for item, last in seen.items():
            blind_kind = self._blind_kind(item) if is_blind else None
            queue, audit = blind_kind or ("doubts" if session.given[item] else "review", None)
            entries[item] = Entry(session.item(item), queue, audit, last)
        batch = session.answer(entries, label, is_new)
        self._changed(list(seen))
        return batch

    def waiting(self, queue: str) -> np.ndarray:
        """In order. The review queue here is without the audit."""
        session = self.session
        if queue == "answered":
            newest_first = sorted(session.answers, key=lambda item: -session.answers[item].id)
            return np.setdiff1d(np.array(newest_first, dtype=np.int64), self.asked, assume_unique=True)
        members = self._members(queue)
        return members[~session.answered[members]]

    def progress_of(self, queue: str) -> Progress:
        if queue == "review":
            return self.progress()
        if queue == "answered":
            return Progress(0, len(self.session.answers))
        done = int(self.session.answered[members := self._members(queue)].sum())
        return Progress(done, len(members) - done)

    def has_alike(self, item: int) -> bool:
        return bool(self.session.unlabelled[item] and not self.blind[item] and not self.accepted[item])

    def alike(self, item: int) -> list[int]:
        """The items still to review that have its suggested label, nearest first."""
        if not self.has_alike(item):
            raise InputError("The grid is for an item that waits for review, with a suggestion.")
        waiting, predicted = self._members("review"), self.session.version.predicted
        same = waiting[(predicted[waiting] == predicted[item]) & ~self.session.answered[waiting]]
        features = features_of(self.session.items)
        centre = features.mean(0).float()
        nearness = F.cosine_similarity(features[same] - centre, features[item, None] - centre).numpy()
        return same[np.argsort(np.where(same == item, -2, -nearness), kind="stable")[:_GRID]].tolist()

    def _done(self) -> int:
        return int((self.session.answered & ~self.session.given).sum())

    def _members(self, queue: str) -> np.ndarray:
        """A queue's items in order, answered or not."""
        version, given = self.session.version, self.session.given
        if queue == "doubts":
            return version.doubts[given[version.doubts]]
        if queue == "unfamiliar":
            return version.unfamiliar[~(given | self.blind)[version.unfamiliar]]
        return version.queue[~(given | self.blind | self.accepted)[version.queue]]

    def _switch(self, version: Version) -> None:
        self.session.store.choose_version(self.session.base_id, version.number)
        self.session.version = version
        self._changed(None)


def _left_in_words(progress: Progress) -> str:
    return ("about " if progress.roughly else "") + counted(progress.left, "answer")
