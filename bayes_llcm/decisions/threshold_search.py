"""Learn then Test (Angelopoulos et al., arXiv 2110.01052): a search of thresholds that keeps its guarantee.

Thresholds are tested from strict to lax, and the search ends at the first that fails. Any start fixed
beforehand is valid, so the tuning items choose one from which it is likely to get far.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

CONFIDENCE = 0.9
_EVIDENCE = -math.log(1 - CONFIDENCE)
_NEARLY = 0.97
_DRY_RUNS = 300
_STAKES = np.append(0.8 ** np.arange(30, 0, -1), 0.9999)  # As shares of the largest bet that cannot lose all.


def fewest_units(max_error: float) -> int:
    """Below this, not even a faultless sample is evidence enough."""
    return math.ceil(-_EVIDENCE / math.log1p(-max_error))


def candidates(scores: np.ndarray) -> np.ndarray:
    """From strict to lax, a hundredth of the items apart. A negative score is never accepted."""
    allowed = scores[scores >= 0]
    return np.unique(np.quantile(allowed if len(allowed) else [0.0], np.linspace(0, 0.99, 100), method="lower"))[::-1]


@dataclass(frozen=True)
class Tally:
    """Items accepted, and wrongly so, over (kinds of unit, thresholds). `count` units are of each kind."""

    accepted: np.ndarray
    wrong: np.ndarray
    size: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, wrong: np.ndarray, units: np.ndarray, thresholds: np.ndarray) -> "Tally":
        first = np.searchsorted(-thresholds, -scores)  # The strictest threshold that accepts the item.
        if units.max() + 1 == len(units):  # Units of one item that behave alike share a row, to save memory.
            _, rows, count = np.unique(2 * first + wrong, return_index=True, return_counts=True)
            first, wrong, units = first[rows], wrong[rows], np.arange(len(rows))
        else:
            count = np.ones(units.max() + 1, dtype=np.int64)
        totals = np.zeros((2, len(count), len(thresholds) + 1))
        np.add.at(totals[0], (units, first), 1)
        np.add.at(totals[1], (units, first), wrong)
        totals = totals.cumsum(2)
        return cls(totals[0, :, :-1], totals[1, :, :-1], totals[0, :, -1], count)

    @property
    def share(self) -> np.ndarray:
        return self.count @ self.accepted / (self.count @ self.size)


@dataclass(frozen=True)
class Search:
    """How `units` calibration units of at most `largest` items will be tested, as decided on `tuning` alone."""

    tuning: Tally
    max_error: float
    units: int
    largest: float

    def passes(self, tally: Tally, count: np.ndarray) -> np.ndarray:
        """For each threshold, whether units in these numbers refute an error above the budget."""
        if self.largest == 1:  # The exact binomial test.
            wrong = count @ tally.wrong
            right = count @ tally.accepted - wrong
            chance = betainc(np.maximum(right, 1e-9), wrong + 1, 1 - self.max_error)
            return chance <= 1 - CONFIDENCE
        return count @ self._winnings(tally, self._stakes()) >= _EVIDENCE

    def _winnings(self, tally: Tally, stake: np.ndarray | float) -> np.ndarray:
        """The log of a bet on each unit (Waudby-Smith and Ramdas, arXiv 2010.09686).

        Over budget, a bet's mean is at most 1 whatever ties a unit's items together, so by Markov's inequality
        their product seldom grows.
        """
        excess = (tally.wrong - self.max_error * tally.accepted) / (self.largest * (1 - self.max_error))
        return np.log1p(-stake * excess)

    def _stakes(self) -> np.ndarray:
        """For each threshold, the stake most likely to win enough."""
        weights, margins = self.tuning.count / self.tuning.count.sum(), []
        for stake in _STAKES:
            won = self._winnings(self.tuning, stake)
            mean = weights @ won
            margins.append((self.units * mean - _EVIDENCE) / np.sqrt(weights @ (won - mean) ** 2 + 1e-12))
        return _STAKES[np.argmax(margins, 0)]

    def plan(self, seed: int) -> tuple[float, int]:
        """The share accepted in dry runs on resampled tuning units, and the threshold at which to start."""
        picker = np.random.default_rng(seed)
        # The tuning units are a sample too, so each dry run first redraws the population.
        drawn = picker.multinomial(self.units, picker.dirichlet(self.tuning.count, _DRY_RUNS))
        passed, share = self.passes(self.tuning, drawn), self.tuning.share
        reach = np.zeros((_DRY_RUNS, len(share) + 1))
        for start in reversed(range(len(share))):
            reach[:, start] = passed[:, start] * np.maximum(share[start], reach[:, start + 1])
        gains = reach[:, :-1].mean(0)
        # A strict start rests on few items, where a few mislabelled ones that tuning lacked would end the search.
        return float(gains.max()), int(np.flatnonzero(gains >= _NEARLY * gains.max())[-1])

    def last_passed(self, calibration: Tally, start: int) -> int | None:
        passed = int(np.logical_and.accumulate(self.passes(calibration, calibration.count)[start:]).sum())
        return start + passed - 1 if passed else None

    def units_needed(self) -> int | None:
        """About how many give an even chance of passing some threshold. None if no number would."""
        weights, fewest = self.tuning.count / self.tuning.count.sum(), fewest_units(self.max_error)
        if self.largest == 1:
            sizes = np.ceil(fewest * 1.05 ** np.arange(200))
            enough = sizes[self.passes(self.tuning, sizes[:, None] * weights).any(1)]
            return int(enough[0]) if len(enough) else None
        growth = max((weights @ self._winnings(self.tuning, stake)).max() for stake in _STAKES)
        return max(fewest, math.ceil(_EVIDENCE / growth)) if growth > 1e-6 else None
