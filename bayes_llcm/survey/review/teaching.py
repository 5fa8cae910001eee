"""When to refit, and when to stop teaching. Nothing here knows the audit's sample, so nothing here can bias it.

An answer that teaches costs nothing extra while the item would have needed an answer after the audit anyway. That
stops being so when the model's wrong labels are few enough for the audit to accept most of the rest.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from bayes_llcm.decisions.audit_design import planned_size
from bayes_llcm.survey.review.audits import Goal
from bayes_llcm.survey.review.session import Session

MORE = 50  # Answers, for a user who asks to teach more.
_STOP_AT = 1.3  # Times the wrong labels that the budget allows.
_FIRST_LESSON, _FIRST_SHARE, _GROWTH = 100, 0.1, 0.2
_RECENT = 300


def corrected(doubt: np.ndarray, tested: np.ndarray, were_wrong: np.ndarray) -> np.ndarray:
    """Shifts the log odds of each `doubt` by what best fits the `tested` doubts, under a standard normal prior."""

    def shifted(chances: np.ndarray, shift: float) -> np.ndarray:
        return expit(logit(np.clip(chances, 1e-4, 1 - 1e-4)) + shift)

    reach = len(tested) + 1
    return shifted(doubt, brentq(lambda shift: (were_wrong - shifted(tested, shift)).sum() - shift, -reach, reach))


class Teaching:
    """For one version of the model. A lesson is the answers between two refits."""

    def __init__(self, session: Session, goal: Goal, survey: str, tested_at: float) -> None:
        self._session, self._goal, self._survey = session, goal, survey
        self._first_lesson = min(_FIRST_LESSON, math.ceil(_FIRST_SHARE * (~session.given).sum()))
        self._learnt = session.store.versions(session.base_id).get(session.version.number, 0)
        self._least = max(self._first_lesson, int(session.store.notes("lesson").get(survey, 0)))

        # Each of these answers tested a version of the model that had not seen it.
        tested = [(each[0], each[-1]) for each in session.histories.values() if each[0].doubt is not None]
        tested = sorted(tested, key=lambda pair: pair[0].id)[-_RECENT:]
        self._doubt = corrected(
            1 - session.version.probs.max(1).astype(float),
            np.array([first.doubt for first, _ in tested], dtype=float),
            np.array([first.suggested != last.label for first, last in tested], dtype=float),
        )

        self._all_wrong = self._doubt.sum()  # So that an answer need not add up the whole survey again.
        doubt, self._done_then = np.sort(self._doubt[session.unlabelled]), self.done
        size = planned_size(len(doubt), session.surveyed, goal.max_error, goal.among, tested_at)
        self.sample_size = min(size if goal.audit is None else goal.audit, len(doubt))
        # The test passes while the sample's errors are about 1.4 standard deviations under the budget's share.
        sampled, allowed = self.sample_size / max(len(doubt), 1), self._allowed(np.arange(1, len(doubt) + 1))
        passes = doubt.cumsum() * sampled <= allowed * sampled - 1.4 * np.sqrt(allowed * sampled)
        self._after_audit = round((len(doubt) - np.flatnonzero(passes).max(initial=-1) - 1) * (1 - sampled))

    @property
    def done(self) -> int:
        """The answers so far, apart from corrections of existing labels."""
        return int(np.count_nonzero(self._session.answered & ~self._session.given))

    @property
    def wrong_left(self) -> float:
        """About how many of the unanswered items the model labels wrongly."""
        return float(self._all_wrong - self._doubt[~self._session.unlabelled].sum())

    @property
    def target(self) -> float:
        """The `wrong_left` at which to certify."""
        return _STOP_AT * float(self._allowed(np.array(np.count_nonzero(self._session.unlabelled))))

    @property
    def owed(self) -> int:
        """The answers that are asked for whatever the estimate says: to test the model, or as the user wished."""
        return max(self._least - self.done, 0)

    @property
    def is_finished(self) -> bool:
        session = self._session
        return not (session.can_refit and session.unlabelled.any() and (self.owed or self.wrong_left > self.target))

    @property
    def until_refit(self) -> int:
        """Answers until the next. Lessons grow, since an answer teaches less the more there are."""
        lesson = max(self._first_lesson, math.ceil(_GROWTH * self._learnt), 1)
        lesson = math.ceil(lesson / 4) if self.is_finished else lesson
        return max(lesson - abs(self._session.to_learn_from - self._learnt), 0)

    def after_audit(self, is_teaching: bool) -> int:
        """About how many answers will follow the sample. No blind answer moves it, or it would hint at the model's."""
        return max(self._after_audit - is_teaching * (self.done - self._done_then), 0)

    def extend(self) -> None:
        self._least = self.done + MORE
        self._session.store.note("lesson", {self._survey: self._least})

    def _allowed(self, left_to_model: np.ndarray) -> np.ndarray:
        whole = np.full_like(left_to_model, self._session.surveyed) if self._goal.among == "survey" else left_to_model
        return self._goal.max_error * whole
