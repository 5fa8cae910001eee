"""The statistics of an audit: how large a sample to take, and how many of the surest labels it lets stand.

Items are ranked from the surest, and a cut k keeps the first k. docs/guides/audit.md has the proof. Stored reviews
resume from these numbers, so changing a constant changes what their answers certify.
"""

import hashlib
import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy.special import gammaln

Among = Literal["survey", "machine"]

# At each look at the answers: (share of the sample, share of the chance of a false certificate that it spends).
LOOKS = ((0.25, 0.02), (0.5, 0.02), (0.75, 0.01), (1.0, 0.95))
# The tests start about this far down the ranking, or further if fewer errors than this would end them at once.
START_SHARE, START_ERRORS = 0.2, 3
# Planning assumes that the labels kept grow as this power of the errors allowed, as they do for a fair model.
# Among the machine's labels it is higher, since a larger sample is also less likely to fail at the start.
ELASTICITY = {"survey": 0.25, "machine": 0.5}


def shuffled(count: int, seed: int, purpose: str) -> np.ndarray:
    """A uniformly random order. It comes from SHAKE-256, since NumPy's generators may change between releases."""
    keys = hashlib.shake_256(f"bayes_llcm audit {purpose} {seed}".encode()).digest(8 * count)
    return np.argsort(np.frombuffer(keys, "<u8"), kind="stable")


def p_value(found: int, allowed: int, sampled: int, population: int) -> float:
    """The chance that a sample finds at most `found` errors, if `allowed` + 1 + `found` are there to find."""
    if allowed >= population - sampled:
        return 0.0
    if found >= sampled:
        return 1.0
    errors = allowed + 1 + found
    hits = np.arange(max(0, sampled + errors - population), found + 1)
    ways = _log_choose(errors, hits) + _log_choose(population - errors, sampled - hits)
    return float(np.exp(ways - _log_choose(population, sampled)).sum())


def _log_choose(total: int, chosen: int | np.ndarray) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def _passes(found: int, allowed: int, sampled: int, population: int, level: float) -> bool:
    # The margin settles an exact tie, such as 1/500 against 0.002, in the same way on every machine.
    return p_value(found, allowed, sampled, population) < level * (1 - 1e-7)


def errors_within(max_error: float, items: int | np.ndarray) -> np.ndarray:
    """The largest whole number of errors within the budget. In floats, 0.29 × 100 falls just short of 29."""
    return np.floor(max_error * items + 1e-9).astype(np.int64)


@lru_cache(maxsize=64)
def planned_size(population: int, items: int, max_error: float, among: Among, confidence: float) -> int:
    """The sample size that is expected to leave the most to the machine.

    A larger sample gives a tighter bound, but takes its items from the machine. The plan ignores the model's
    confidence, which is least to be trusted on the very surveys that need an audit.
    """
    allowed = int(errors_within(max_error, items if among == "survey" else population // 2))
    level = (1 - confidence) * LOOKS[-1][1]
    if allowed >= population:
        return 0

    def smallest_sample(found: int) -> int:
        return bisect_left(range(population), True, key=lambda size: _passes(found, allowed, size, population, level))

    def kept(found: int, size: int) -> float:
        errors = (found + 2 / 3) * population / size  # The median number before the cut.
        return (population - size) * errors ** ELASTICITY[among]

    counts = {int(1.15**step) - 1 for step in range(64)}
    sizes = {found: smallest_sample(found) for found in sorted(counts) if found <= 2 * allowed ** (2 / 3)}
    return sizes[max(sizes, key=lambda found: kept(found, sizes[found]))]


@dataclass(frozen=True)
class Design:
    """Everything that is fixed before the sample is drawn.

    Attributes:
        population: How many items the sample is drawn from.
        looks: The chance of a false certificate that may be spent, by the number of answers.
        allowed: For each cut, from 0 to the last item that may be kept, how many wrong labels may stand.
    """

    population: int
    looks: dict[int, float]
    allowed: np.ndarray

    @classmethod
    def of(
        cls, population: int, eligible: int, items: int, size: int, max_error: float, among: Among, confidence: float
    ) -> "Design":
        looks: dict[int, float] = {}
        for share, spent in LOOKS:
            answers = math.ceil(share * size)
            looks[answers] = looks.get(answers, 0) + (1 - confidence) * spent
        if among == "survey":
            return cls(population, looks, np.full(eligible + 1, errors_within(max_error, items)))
        # The machine loses the sampled items. The proof needs a number fixed in advance, so take a high one.
        cuts, rate = np.arange(eligible + 1), size / max(population, 1)
        spread = np.sqrt(cuts * rate * (1 - rate) * (1 - cuts / max(population, 1)))
        lost = np.minimum(np.ceil(cuts * rate + 3 * spread - 1e-6), np.minimum(cuts, size))
        allowed = np.minimum.accumulate(errors_within(max_error, cuts - lost)[::-1])[::-1]
        return cls(population, looks, allowed)

    def cut(self, errors: np.ndarray, answers: int) -> int:
        """The cut before the first that fails, given the ranks of the errors in the first `answers` of the sample."""

        def passes(cut: int, found: int) -> bool:
            return _passes(found, int(self.allowed[cut]), answers, self.population, self.looks[answers])

        def limit(cut: int) -> int:
            """The most errors with which the cut passes. It is -1 if too few answers back it."""
            return bisect_left(range(answers + 1), True, key=lambda found: not passes(cut, found)) - 1

        errors, last = np.sort(errors), len(self.allowed) - 1
        # Of the cuts with one limit, the first is the likeliest to pass. The start must not depend on the answers.
        wanted = max(limit(int(START_SHARE * last)), min(START_ERRORS, limit(last) // 2), 0)
        start = bisect_left(range(last), True, key=lambda cut: passes(cut, wanted))
        before = int(np.searchsorted(errors, start))
        if not passes(start, before):
            return 0
        # Between errors the allowance only grows, so only a cut that takes in another error can be the first to fail.
        for found, rank in enumerate(errors[before:].tolist(), before + 1):
            if rank < last and not passes(rank + 1, found):
                return rank
        return last
