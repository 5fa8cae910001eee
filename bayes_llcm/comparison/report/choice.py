"""Which method to recommend for each purpose, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from bayes_llcm.comparison.report.analysis import MethodScores
from bayes_llcm.methods.registry import BASELINE, RECOMMENDED, title_of
from bayes_llcm.metrics.interval import Interval

ONE_AT_A_TIME, UNFAMILIAR, SHARES = "labels one at a time", "noticing the unfamiliar", "shares of many items"
_CLOSE = 0.01  # In AUROC.
_ENOUGH_HELD = 0.8  # Of the classes. With few classes, one miss by chance must not rule a method out.
# Among methods that tie, the first of these wins.
_PREFERRED = {
    RECOMMENDED: "it is the default, and the disagreement of its heads is a second measure of doubt",
    BASELINE: "it is the simplest",
}


@dataclass(frozen=True)
class Choice:
    """`gaps` holds each method's validation AURC minus the lowest, and `tied` those whose gap is within the noise."""

    method: str
    gaps: Mapping[str, Interval]
    tied: tuple[str, ...]
    warned: tuple[str, ...]  # Those whose fit gave a warning.

    @property
    def verdict(self) -> str:
        """Who ties with whom."""
        if len(self.gaps) == 1:
            return f"Only {title_of(self.method)} was tried."
        if len(self.tied) == len(self.gaps):
            return "Both methods tie." if len(self.tied) == 2 else f"All {len(self.tied)} methods tie."
        if len(self.tied) == 1:
            return f"{title_of(self.tied[0])} does best."
        behind = [name for name in self.gaps if name not in self.tied]
        if len(behind) < len(self.tied):
            return f"{len(self.tied)} of the {len(self.gaps)} methods tie for best: all but {_listed(behind)}."
        return f"{_listed(self.tied)} tie for best."

    @property
    def advice(self) -> str:
        """What to use, and on what grounds."""
        title = title_of(self.method)
        if self.method in self.warned:
            return f"No method is recommended as it stands, since every fit gave a warning. Mend that of {title} first."
        if self.method not in self.tied:
            grounds = ": it does best of the methods without a warning"
        elif sum(name not in self.warned for name in self.tied) > 1:
            grounds = f": {_PREFERRED.get(self.method, 'it scores best of those that tie and have no warning')}"
        else:
            grounds = ": of those that tie, it alone has no warning" if len(self.tied) > 1 else ""
        return f"Use {title}{grounds}."

    @property
    def passed_over(self) -> str:
        """Which of the best lost their place by a warning, if any did."""
        passed = [name for name in self.tied if name in self.warned]
        if not passed or self.method in self.warned:
            return ""
        reason = "is passed over, since its fit" if len(passed) == 1 else "are passed over, since their fits"
        return f"{_listed(passed)} {reason} gave a warning."

    def __str__(self) -> str:
        return f"{self.verdict} {self.advice} {self.passed_over}".strip()


def choose(scores: Mapping[str, MethodScores]) -> Choice:
    """Of the methods without a warning, a preferred one if it ties with their best, or else that best."""

    def ranked(names: list[str]) -> tuple[dict[str, Interval], list[str]]:
        names = sorted(names, key=lambda name: scores[name].validation.value)
        # The best of many is also the luckiest, so the 5% is shared among a method's rivals (Bonferroni).
        level = 1 - 0.05 / max(1, len(scores) - 1)
        gaps = {name: (scores[name].validation - scores[names[0]].validation).interval(level) for name in names}
        return gaps, [name for name, gap in gaps.items() if not gap.low > 0]

    warned = tuple(name for name, found in scores.items() if found.fit_warnings())
    gaps, tied = ranked(list(scores))
    candidates = ranked([name for name in scores if name not in warned] or list(scores))[1]
    method = next((name for name in _PREFERRED if name in candidates and name in tied), candidates[0])
    return Choice(method, {name: gaps[name] for name in scores}, tuple(name for name in scores if name in tied), warned)


def recommendations(scores: Mapping[str, MethodScores], unfamiliar: Sequence[str]) -> dict[str, str]:
    return {
        ONE_AT_A_TIME: str(choose(scores)),
        UNFAMILIAR: _for_unfamiliar(scores, unfamiliar),
        SHARES: _for_shares(scores),
    }


def _for_unfamiliar(scores: Mapping[str, MethodScores], sets: Sequence[str]) -> str:
    means = {name: pd.DataFrame(map(found.aurocs, sets)).mean() for name, found in scores.items()}
    aurocs = {(name, str(score)): value for name, own in means.items() for score, value in own.items()}
    if not aurocs:
        return "Not measured. Leave some classes out of training, or pass unfamiliar items."
    method, score = max(aurocs, key=aurocs.__getitem__)
    close = [name for name in scores if name != method and means[name].max() > aurocs[method, score] - _CLOSE]
    return (
        f"{title_of(method)}, by its {score.replace('_', ' ')}, scores highest: it doubts an unfamiliar item "
        f"more than a test item {aurocs[method, score]:.1%} of the time. "
        "It was picked on those items, so expect a little less."
        + (f" Within a point of it: {_listed(close)}." if close else "")
    )


def _for_shares(scores: Mapping[str, MethodScores]) -> str:
    """Chosen on the validation items, with the test items' figures as the evidence."""
    held = [name for name, found in scores.items() if found.validation_joint["shares_held"] >= _ENOUGH_HELD]
    if not held:
        return "No method's 90% intervals held for most classes in validation. Correct the shares by a labelled sample."
    method = min(held, key=lambda name: (bool(scores[name].fit_warnings()), scores[name].validation_joint["joint_nll"]))
    best = scores[method].validation_joint
    is_usable = RECOMMENDED in held and not scores[RECOMMENDED].fit_warnings()
    if is_usable and scores[RECOMMENDED].validation_joint["joint_nll"] <= best["joint_nll"] + best["noise"]:
        method = RECOMMENDED

    def outcome(name: str) -> str:
        held, width = scores[name].test.joint[["shares_held", "shares_width"]].mean()
        shifted = [each.joint["shares_held"].mean() for on, each in scores[name].on.items() if on != "test"]
        under_shift = f" ({sum(shifted) / len(shifted):.0%} under shift)" if shifted else ""
        return f"are {100 * width:.1f} points wide, and hold the true share for {held:.0%} of the classes{under_shift}"

    beside = f" A single head's {outcome(BASELINE)}." if BASELINE in scores and method != BASELINE else ""
    return f"Use {title_of(method)}. Its 90% intervals {outcome(method)}.{beside}"


def _listed(names: list[str] | tuple[str, ...]) -> str:
    *first, last = map(title_of, names)
    return f"{', '.join(first)} and {last}" if first else last
