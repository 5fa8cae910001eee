"""`Audit`: a guarantee for the survey in hand, from a blind random sample of it."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import Label, as_labels, check_length
from bayes_llcm.decisions.answers import as_answers, as_rows
from bayes_llcm.decisions.audit_certificate import Certificate
from bayes_llcm.decisions.audit_design import Among, Design, errors_within, planned_size, shuffled
from bayes_llcm.decisions.cover import checked_exclude, cover_frame, numbered
from bayes_llcm.decisions.shares import FEWEST_AUDITED
from bayes_llcm.decisions.threshold import check_max_error
from bayes_llcm.decisions.threshold_search import CONFIDENCE
from bayes_llcm.errors import InputError, check_choice, check_count, check_seed
from bayes_llcm.stack import MemberStack, check_stack, prediction_of


class Audit:
    """Certifies a model's surest labels for one survey, from a random sample that an expert labels blind.

    With 90% confidence, at most `max_error` of the labels differ from those that the expert would give. That holds
    for any model, under any shift or correlation, and whenever the expert stops. Labels are accepted from the surest
    down for as long as an exact hypergeometric test allows. The promise over the whole survey is that of Candès,
    Ilyas and Zrnic (arXiv 2506.10908).

    An expert who can't tell answers None. In the sample that counts as an error of the machine's, since the expert
    would not have given the machine's label. The item gets no final label, and counts toward no class's share. It
    stays in the survey's size, of which `max_error` is a share, and the certificate says if that matters.

    The same arguments and answers give the same audit, in whatever order the answers come. So to resume one, build
    it again and record them all. Fix the model and the arguments first: trying several and keeping the best
    certificate voids the promise.

    Args:
        stack: The model's predictions for every item of the survey.
        max_error: The budget, as a share.
        among: "survey" counts wrong labels as a share of all the final labels, the expert's included. "machine"
            counts them as a share of the labels left to the machine, which is stricter.
        seed: Decides the sample.
        known: (rows, labels) that people gave before the audit, such as the model's training items. They are never
            sampled or accepted. The label None takes an item, such as an unreadable one, out of the survey.
        never: The rows, or a mask, of items whose machine label may not stand, such as those of a rare class.
        size: The size of the sample. By default, that which is expected to save the most answers in all.
        confidence: The chance that the promise holds. Several audits of one survey must share what it leaves.

    Attributes:
        sample: The rows of the whole sample, in the order in which `next` asks for them.

    Examples:
        >>> import numpy as np
        >>> import bayes_llcm as bl
        >>> sure = np.linspace(0.6, 1, 2000)
        >>> expert_labels = (np.random.default_rng(0).random(2000) > sure).astype(int)
        >>> audit = bl.Audit(bl.MemberStack.from_probs(np.c_[sure, 1 - sure]), max_error=0.05)
        >>> while not audit.done:
        ...     rows = audit.next(50)
        ...     audit.record(rows, expert_labels[rows])
        >>> certificate = audit.certificate()
        >>> certificate.most_wrong, bool(certificate.accepted.mean() > 0.3)
        (100, True)
        >>> audit.review(certificate.to_review, expert_labels[certificate.to_review])
        >>> audit.answers_left, float(audit.cover()["share"].sum().round(6))
        (0, 1.0)
        >>> audit.forget(certificate.to_review[:3])
        >>> audit.answers_left
        3
    """

    def __init__(
        self,
        stack: MemberStack,
        max_error: float = 0.05,
        among: Among = "survey",
        seed: int = 0,
        *,
        known: tuple[Any, Any] | None = None,
        never: Any = (),
        size: int | None = None,
        confidence: float = CONFIDENCE,
    ) -> None:
        check_stack(stack)
        check_max_error(max_error)
        check_choice("among", among, get_args(Among))
        check_seed(seed)
        check_confidence(confidence)
        if known is not None and not (isinstance(known, tuple) and len(known) == 2):
            raise InputError("known must be a pair, (rows, labels).")
        self._max_error, self._among, self._seed, self._classes = float(max_error), among, int(seed), stack.classes
        self._probs = prediction_of(stack).numpy()
        self._predicted = np.array(stack.classes, dtype=object)[self._probs.argmax(1)]
        self._known, self._blind, self._reviewed = (_Answers(len(stack)) for _ in range(3))
        self._known.set(*self._checked(*(known or ((), ()))))
        self._in_survey = ~(self._known.given & pd.isna(self._known.labels))
        self._items = int(self._in_survey.sum())

        barred = np.zeros(len(stack), dtype=bool)
        barred[as_rows(never, len(stack), "never")] = True
        rows = self._unknown(shuffled(len(stack), self._seed, "ties"))
        # In float32, so that the last bits of another machine's softmax do not change the order.
        self._doubt = (1 - self._probs.max(1)).astype(np.float32)
        self._ranking = rows[np.lexsort((self._doubt[rows], barred[rows]))]
        self._rank = np.full(len(stack), len(rows))
        self._rank[self._ranking] = np.arange(len(rows))
        self._eligible = int((~barred[rows]).sum())

        self._confidence = float(confidence)
        promise = (self._max_error, among, self._confidence)
        if size is None:
            size = planned_size(len(rows), self._items, *promise) if self._eligible else 0
        check_count("size", size, 0)
        self.sample = self._unknown(shuffled(len(stack), self._seed, "sample"))[:size].copy()
        self.sample.flags.writeable = False
        self._in_sample = np.isin(np.arange(len(stack)), self.sample)
        self._design = Design.of(len(rows), self._eligible, self._items, len(self.sample), *promise)
        self._cuts: dict[int, int] = {}  # By look, until an answer changes.

    @property
    def done(self) -> bool:
        """Whether the sample is finished. What is then left for the expert is `certificate().to_review`."""
        return self._last_look()[2]

    @property
    def answers_left(self) -> int:
        """About how many more answers the expert must give, sample and review together. Exact once `done`."""
        _, cut, done = self._last_look()
        answered = self._blind.given | self._reviewed.given
        if done:
            return int((~answered[self._ranking[cut:]]).sum())
        waiting = ~(answered | self._in_sample)[self._ranking[self._expected_cut() :]]
        return int(waiting.sum() + (~self._blind.given[self.sample]).sum())

    def next(self, count: int = 1) -> np.ndarray:
        """The next items to label blind: without seeing the model's label or confidence.

        Args:
            count: The most rows to give.

        Returns:
            Rows of the stack: the same ones until they are recorded, and none once the audit is `done`.
        """
        check_count("count", count)
        return self.sample[~self._blind.given[self.sample]][: 0 if self.done else count]

    def record(self, rows: Any, labels: Any) -> None:
        """Takes blind answers, in any order. An answer counts once all those before it in `sample` are in.

        A second answer for a row replaces the first. That is for slips: a change of mind after seeing the model's
        label goes to `review`.

        Args:
            rows: Rows of the sample, as from `next`.
            labels: The expert's label for each. None means "can't tell", and counts as an error of the machine's,
                as does a class that the stack lacks.
        """
        rows, labels = self._checked(rows, labels)
        if len(strays := rows[~self._in_sample[rows]]):
            raise InputError(
                f"Row {strays[0]} is not in the audit's sample. Record the rows that next() gives, "
                "and pass other answers to review()."
            )
        if self._blind.given[rows].any():
            self._cuts.clear()
        self._blind.set(rows, labels)

    def review(self, rows: Any, labels: Any) -> None:
        """Takes answers that are not blind or not random: those for `to_review`, and corrections of any label.

        They become the items' final labels, and never enter the test, so they cannot bias it. An item of the sample
        still needs its blind answer.

        Args:
            rows: Any rows of the stack.
            labels: The expert's label for each, or None for "can't tell".
        """
        self._reviewed.set(*self._checked(rows, labels))

    def forget(self, rows: Any) -> None:
        """Undoes the answers that `record` and `review` took.

        Args:
            rows: Any rows of the stack.
        """
        rows = as_rows(rows, len(self._rank), "rows")
        if self._blind.given[rows].any():
            self._cuts.clear()
        self._blind.given[rows] = self._reviewed.given[rows] = False

    def certificate(self) -> Certificate:
        """What the answers so far certify. It is valid at any time, and accepts the most once the audit is `done`.

        Returns:
            The accepted labels, the rows left to review, and the promise.
        """
        answers, cut, done = self._last_look()
        sure, (answered, labels) = self._rank < cut, self._human_labels()
        accepted = sure & ~answered
        labels[accepted] = self._predicted[accepted]
        doubtful, sampled = self._ranking[cut:][::-1], self.sample[:answers]
        checked = int((sure & answered & ~self._blind.given).sum())
        most_wrong = min(int(self._design.allowed[cut]), int(accepted.sum()))
        whole = self._items if self._among == "survey" else int(accepted.sum()) + checked
        return Certificate(
            accepted=accepted,
            labels=labels,
            to_review=doubtful[~answered[doubtful]],
            max_error=self._max_error,
            among=self._among,
            confidence=self._confidence,
            most_wrong=most_wrong,
            bound=most_wrong / max(whole, 1),
            complete=done,
            items=self._items,
            known=self._items - len(self._ranking),
            sampled=answers,
            sampled_sure=int(sure[sampled].sum()),
            sampled_wrong=int(sure[self._wrong(sampled)].sum()),
            checked=checked,
            unsure=int(pd.isna(labels[self._in_survey & answered]).sum()),
            seed=self._seed,
        )

    def cover(self, groups: Any = None, exclude: Sequence[Label] = (), rows: Any = None) -> pd.DataFrame:
        """Each class's share of the survey and of each group, corrected by the sample, with 90% intervals.

        Answers to `to_review` narrow the intervals when they come in its order. "Can't tell" counts toward no share.

        Args:
            groups: A name for each item, such as its site. The groups' shares add up to the survey's.
            exclude: The classes that count toward no share, nor toward the total.
            rows: The rows, or a mask, of the items that count. By default, all.

        Returns:
            A row for each `group` and `class`, from the whole survey, whose group is "". `count` and `raw_share`
            are of people's labels where there are any, and otherwise the model's. `share` is corrected, sums to 1 in
            each group, and has the interval from `low` to `high`; these three are NaN until 10 items are sampled.
            `audited` counts the group's sampled items.
        """
        answered, labels = self._human_labels()
        rows = np.arange(len(labels)) if rows is None else as_rows(rows, len(labels), "rows")
        if groups is not None:
            groups = as_labels(groups, "groups")
            check_length("groups", len(groups), len(labels))
            groups = groups[rows]
        exclude = checked_exclude(exclude, [*self._classes, *set(labels)])
        proposed, (pool, sampled) = self._probs.argmax(1), sampling_of(self)
        items = (each[rows] for each in (proposed, labels, answered, pool, sampled))
        return cover_frame(*numbered(self._classes, *items), groups, exclude)

    def __repr__(self) -> str:
        return (
            f"Audit(items={self._items}, max_error={self._max_error:g}, among={self._among!r}, "
            f"answered={self._blind.given.sum()} of {len(self.sample)}, done={self.done})"
        )

    def _checked(self, rows: Any, labels: Any) -> tuple[np.ndarray, list[Label | None]]:
        rows, labels = as_rows(rows, len(self._predicted), "rows"), as_answers(labels, self._classes, "labels")
        check_length("labels", len(labels), len(rows))
        return rows, labels

    def _unknown(self, rows: np.ndarray) -> np.ndarray:
        return rows[~self._known.given[rows]]

    def _wrong(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._blind.labels[rows] != self._predicted[rows]]

    def _human_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether a person has answered each item, and with what."""
        labels = np.full(len(self._rank), None, dtype=object)
        for answers in (self._known, self._blind, self._reviewed):
            labels[answers.given] = answers.labels[answers.given]
        return self._known.given | self._blind.given | self._reviewed.given, labels

    def _random_answers(self) -> np.ndarray:
        """The sample up to its first unanswered item. Any more would favour the items that are easy to answer."""
        return self.sample[np.logical_and.accumulate(self._blind.given[self.sample])]

    def _last_look(self) -> tuple[int, int, bool]:
        """The number of answers at the last look, the cut that it allows, and whether it ends the sample."""
        answered, ranks, last = len(self._random_answers()), self._rank[self.sample], (0, 0, False)
        for answers in self._design.looks:
            if answers > answered:
                break
            if answers not in self._cuts:
                self._cuts[answers] = self._cut(self._rank[self._wrong(self.sample[:answers])], answers)
            cut = self._cuts[answers]
            # Stop if the rest of the sample would take more items from the machine than it could win for it.
            cost, most_won = (ranks[answers:] < cut).sum(), self._eligible - cut
            if answers == len(ranks) or cost >= most_won:
                return answers, cut, True
            last = (answers, cut, False)
        return last

    def _cut(self, errors: np.ndarray, answers: int) -> int:
        cut = self._design.cut(errors, answers)
        if self._among == "survey":
            return cut
        # Rarely, the sample takes more of the machine's items than the design allows for.
        left = cut - int((self._rank[self.sample] < cut).sum())
        return cut if self._design.allowed[cut] <= errors_within(self._max_error, left) else 0

    def _expected_cut(self) -> int:
        """The final cut, if the rest of the sample errs as the model expects, scaled by how it has done so far."""
        is_answered = self._blind.given[self.sample]
        answered, waiting = self.sample[is_answered], self.sample[~is_answered]
        waiting, wrong = waiting[np.argsort(self._rank[waiting])], self._wrong(answered)
        least = 0.005  # So that a model that claims to be certain can be scaled too.
        scale = (len(wrong) + 3) / ((self._doubt[answered] + least).sum() + 3)
        expected = np.minimum(scale * (self._doubt[waiting] + least), 1).cumsum().round()
        errors = np.r_[wrong, waiting[np.diff(expected, prepend=0) > 0]]
        return self._cut(self._rank[errors], len(self.sample))


def sampling_of(audit: Audit) -> tuple[np.ndarray, np.ndarray]:
    """Two masks: the items that the sample stands for, and the sample. With too few answers it stands for none."""
    answered, sample, ranking = audit._human_labels()[0], audit._random_answers(), audit._ranking
    # Only an unbroken run from the least sure item is a census. Scattered answers may have been picked as errors.
    first = len(ranking) - np.logical_and.accumulate(answered[ranking[::-1]]).sum()
    return (audit._rank < first) & (len(sample) >= FEWEST_AUDITED), np.isin(np.arange(len(answered)), sample)


def check_confidence(confidence: object) -> None:
    if not isinstance(confidence, float | np.floating) or not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.9, not {confidence!r}.")


class _Answers:
    """One kind of answer, for each item. Its label is None for "can't tell", so `given` says which there are."""

    def __init__(self, items: int) -> None:
        self.given = np.zeros(items, dtype=bool)
        self.labels = np.full(items, None, dtype=object)

    def set(self, rows: np.ndarray, labels: list[Label | None]) -> None:
        self.given[rows], self.labels[rows] = True, labels
