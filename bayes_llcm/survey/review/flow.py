"""A review's one flow: teach the model, certify it by an audit, and answer what the audit does not accept."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from bayes_llcm.decisions.audit import Audit
from bayes_llcm.decisions.audit_certificate import Certificate
from bayes_llcm.errors import InputError
from bayes_llcm.survey.review.audits import Audits, Goal, confidence_of, goal_in, tested_answer
from bayes_llcm.survey.review.options import ReviewOptions
from bayes_llcm.survey.review.queues import SideQueues
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import Conflict, Entry, StoredAudit
from bayes_llcm.survey.review.teaching import Teaching
from bayes_llcm.survey.review.version import Version

QUEUES = ("review", "unfamiliar", "doubts")


def open_review(options: ReviewOptions) -> "Review":
    """A survey that has been audited stays with the model of that audit, though MODEL has been fitted again."""
    Goal(**_goal_flags(options.flags))  # A wrong flag is refused before the wait for features.
    review = Review(session := Session(options))
    last = review.all_audits[-1] if review.all_audits else None
    if last is None or last.base == session.base_id or session.store.chosen_version(session.base_id):
        return review
    if last.survey != review.audits.survey or not (copy := session.copy_of(last.base)).is_dir():
        return review
    session.store.close()
    return Review(Session(replace(options, model=copy, out=session.folder)), on_own_copy=True)


def _goal_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: flags[each.name] for each in fields(Goal) if each.name in flags}


class Review:
    """Every change goes through here. Masks and positions are over the session's items.

    The step is never stored: it follows from the audits and the answers, so an undo moves it back by itself.
    """

    def __init__(self, session: Session, on_own_copy: bool = False) -> None:
        self.session, self.on_own_copy = session, on_own_copy
        self.audits, self.side_queues = Audits(session), SideQueues(session)
        self.stamp = 0  # It grows with every change.
        earlier = [] if session.options.forget_flags else self.audits.so_far()
        self._aim_at(replace(goal_in(earlier[-1]) if earlier else Goal(), **_goal_flags(session.flags)))
        # Another survey in this folder may have taught the model since this one's audit.
        left = session.store.notes("left")
        kept = [each for each in self.own_audits if goal_in(each) == self.goal and not left.get(str(each.number))]
        if kept and self.stored is None and session.options.model_version is None:
            self.resume(kept[-1].number)

    @property
    def step(self) -> str:
        """One of "teach", "audit", "finish" and "done"."""
        if self.audit is None:
            return "teach"
        if len(self.asked):
            return "audit"
        return "finish" if (self.session.unlabelled & ~self.accepted).any() else "done"

    @property
    def queues(self) -> tuple[str, ...]:
        """Unfamiliar items come with suggestions, and may be in the audit's sample."""
        return ("review", "doubts") if self.step == "audit" else QUEUES

    @property
    def withheld(self) -> np.ndarray:
        """A mask of the items whose labels may not be browsed yet, so that the audit stays blind."""
        hidden = self.session.unlabelled & (self.step in ("teach", "audit"))
        hidden[self.asked] = True
        return hidden

    @property
    def own_audits(self) -> list[StoredAudit]:
        """Those of these very items and this model, in any version."""
        return [
            each for each in self.all_audits if (each.survey, each.base) == (self.audits.survey, self.session.base_id)
        ]

    def members(self, queue: str) -> np.ndarray:
        """A queue's items in order, answered or not. The audit's sample is not among them."""
        if queue == "doubts":
            return self.side_queues.doubts
        if queue == "unfamiliar":
            return self.side_queues.unfamiliar
        order = self.session.version.queue
        return order[~(self.session.given | self.blind | self.accepted)[order]]

    def waiting(self, queue: str = "review") -> np.ndarray:
        members = self.members(queue)
        return members[~self.session.answered[members]]

    def upcoming(self, queue: str, count: int, skipped: Sequence[int] = ()) -> list[int]:
        """The next items to ask about. Skipped ones come last, except in the audit, where none can be skipped."""
        if queue == "review" and self.step == "audit":
            return self.asked[:count].tolist()
        if queue == "review" and self.step == "teach" and self.teaching.is_finished:
            return []
        waiting, later = self.waiting(queue)[: count + len(skipped)], np.array(skipped, dtype=np.int64)
        return [*waiting[~np.isin(waiting, later)].tolist(), *later[np.isin(later, waiting)].tolist()][:count]

    def has_similar(self, item: int) -> bool:
        return bool(self.session.unlabelled[item] and not self.accepted[item]) and self.step != "audit"

    def similar(self, item: int) -> list[int]:
        if not self.has_similar(item):
            raise InputError("Similar items can be shown only for an unanswered item that has a suggestion.")
        return self.side_queues.similar(item, self.waiting())

    def answer(
        self,
        labels: Mapping[int, str | None],
        seen: Mapping[int, int | None],
        *,
        allow_new: bool,
        is_blind: bool,
        tests_model: bool,
    ) -> int:
        """Returns their batch. `seen` has the id of the answer that the expert knew each item to have, if any.

        Items that the expert picked for being right, or wrong, are no fair test of the model.
        """
        session, entries, step = self.session, {}, self.step
        for item, label in labels.items():
            entry = Entry(session.item(item), label, "doubts" if session.given[item] else "review", seen.get(item))
            if self.stored and step == "audit" and is_blind and self.blind[item]:
                entry = replace(entry, queue="certify", audit=self.stored.number)
            elif tests_model and not session.given[item] and not self.accepted[item] and step != "audit":
                doubt = 1 - float(session.version.probs[item].max())
                entry = replace(entry, suggested=session.version.predicted[item], doubt=doubt)
            entries[item] = entry
        batch = session.save(entries, allow_new)
        self._changed(list(labels))
        return batch

    def undo(self, batch: int) -> list[int]:
        """An audit that has ended stays so. Its result has been seen, so a second try at it would not be blind."""
        under_way = {self.stored.number} if self.stored and self.step == "audit" else set()
        if self.session.store.audits_of(batch) - under_way:
            raise Conflict("That answer is part of an audit that has ended. You can still change its label in Browse.")
        items = self.session.undo(batch)
        self._changed(items)
        return items

    def note_shown(self, items: Sequence[int] | None) -> None:
        """The model's labels for these items, or with None for all, have been shown. No audit of them is blind."""
        self.session.store.note_shown([self.audits.survey] if items is None else self.session.items.keys[items])

    def teach_more(self) -> None:
        self.teaching.extend()
        self.stamp += 1

    def start_audit(self) -> None:
        if self.stored is None:
            self.audits.start(self.goal)
            self.use(self.session.version)

    def resume(self, number: int) -> None:
        """Goes back to another audit of this survey, with its version of the model and its flags."""
        if not (found := [each for each in self.own_audits if each.number == number]):
            raise InputError("That audit is not of this model and these items. Reload the page.")
        self.session.version = self.session.open_version(found[0].version)
        self.session.store.choose_version(self.session.base_id, found[0].version)
        self.session.store.note("left", {str(number): False})
        self._aim_at(goal_in(found[0]))

    def use(self, version: Version) -> None:
        self.session.store.choose_version(self.session.base_id, version.number)
        self.session.version = version
        self._rebuild()

    def refresh(self) -> None:
        if self.session.reload():
            self._rebuild()

    def certificate(self) -> Certificate | None:
        """Once the review is done. Its rows are those of the audit."""
        session, stored = self.session, self.stored
        if stored is None or self.audit is None or self.step != "done":
            return None
        certificate, shown = self.audit.certificate(), session.store.notes("shown")
        sample = self.audits.item_of[self.audit.sample[: certificate.sampled]]
        all_shown, seen_before = shown.get(self.audits.survey, np.inf), 0
        for item in sample.tolist():
            if answer := tested_answer(session, stored, item):
                seen_before += min(shown.get(session.items.keys[item], np.inf), all_shown) < answer.id
        # The test ran at more than the stated confidence, to leave some risk for other audits.
        return replace(certificate, confidence=stored.stated_confidence, seen_before=int(seen_before))

    def _aim_at(self, goal: Goal) -> None:
        self.goal = goal
        self.session.remember(**asdict(goal))
        self._rebuild()

    def _rebuild(self) -> None:
        session = self.session
        self.all_audits: list[StoredAudit] = self.audits.so_far()
        wanted = (session.version.number, self.goal)
        stored = next((each for each in reversed(self.own_audits) if (each.version, goal_in(each)) == wanted), None)
        self.audit: Audit | None = None if stored is None else self.audits.resumed(stored)
        self.stored = None if self.audit is None else stored
        next_at = confidence_of(len(self.all_audits) + 1, self.goal.confidence)
        self.teaching = Teaching(
            session, self.goal, self.audits.survey, self.stored.confidence if self.stored else next_at
        )
        self._answered_blind = np.zeros(len(session.items), dtype=bool)
        self._update(list(session.answers))

    def _changed(self, items: list[int]) -> None:
        if self.stored is not None and self.audit is not None:
            self.audits.replay(self.stored, self.audit, items)
        self.session.store.note("changed", {self.audits.survey: self.session.store.changes()})  # Exports are now old.
        self._update(items)

    def _update(self, items: list[int]) -> None:
        audit, item_of, self.stamp = self.audit, self.audits.item_of, self.stamp + 1
        self.asked: np.ndarray = item_of[:0] if audit is None else item_of[audit.next(len(item_of))]  # In order.
        self.accepted = np.zeros(len(self.session.items), dtype=bool)
        if audit is not None and audit.done:
            self.accepted[item_of] = audit.certificate().accepted
        if self.stored is not None:
            self._answered_blind[items] = [bool(tested_answer(self.session, self.stored, item)) for item in items]
        self.blind = self._answered_blind.copy()  # The items that are shown with no suggestion.
        self.blind[self.asked] = True
