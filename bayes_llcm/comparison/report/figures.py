"""The figures that set a comparison's methods side by side."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayes_llcm.comparison.report.analysis import TARGET_ACCURACY, MethodScores, by_seed
from bayes_llcm.comparison.report.choice import Choice
from bayes_llcm.comparison.report.titles import title_and_sign
from bayes_llcm.errors import check_choice
from bayes_llcm.methods.registry import title_of
from bayes_llcm.metrics.interval import Interval
from bayes_llcm.plots import COLOURS, figure_of, finish, new_panels, shown

SHIFT_METRICS = ("accuracy", "nll", "ece", "shares_held")


def overview_figure(scores: Mapping[str, MethodScores], choice: Choice) -> Figure:
    titled = {title_of(name): found for name, found in scores.items()}
    tests = {
        "Test images\nlabelled": ({name: found.test.intervals()["kept"] for name, found in titled.items()}, None),
        "Right\namong them": (
            {name: found.test.intervals()["kept_accuracy"] for name, found in titled.items()},
            TARGET_ACCURACY,
        ),
    }
    gaps = {"Validation AURC\nabove the best": ({title_of(name): gap for name, gap in choice.gaps.items()}, 0.0)}
    return _intervals({**gaps, **tests} if len(scores) > 1 else tests, percent=list(tests))


def severity_figure(scores: Mapping[str, MethodScores], shifted: Sequence[str], metrics: Sequence[str]) -> Figure:
    runs = {name: by_seed(scores, name) for name in ("test", *shifted)}
    for metric in metrics or [""]:
        check_choice("Each of metrics", metric, runs[shifted[0]].columns)
    shifts: dict[str, dict[str, float]] = {}  # For each kind of shift, its sets and their severities.
    parts = {name: re.fullmatch(r"(.+?)[ _=]+(-?\d*\.?\d+(?:e-?\d+)?)[°%]?", name) for name in shifted}
    stems = Counter(found[1] for found in parts.values() if found)
    for name, found in parts.items():
        if found and stems[found[1]] > 1:
            shifts.setdefault(f"{found[1]}: severity", {"test": 0})[name] = float(found[2])
        else:
            own = shifts.setdefault("", {"test": 0})
            own[name] = len(own)
    size = 2.7 * len(metrics) + 1.8, 2.5 * len(shifts)
    panels = iter(every := new_panels(len(shifts) * len(metrics), len(metrics), size))
    for kind, severities in shifts.items():
        names = sorted(severities, key=severities.__getitem__)
        across = [severities[name] for name in names]
        for metric, axes in zip(metrics, panels, strict=False):
            for method, colour, marker in zip(scores, itertools.cycle(COLOURS), itertools.cycle("os^vDx+")):
                values = np.array([runs[name][metric][method] for name in names])  # (sets, seeds)
                axes.plot(across, values.mean(1), color=colour, marker=marker, fillstyle="none")
                axes.fill_between(across, values.min(1), values.max(1), color=colour, alpha=0.15, linewidth=0)
            axes.set_xticks(across, [f"{each:g}" for each in across] if kind else map(shown, names), parse_math=False)
            axes.xaxis.label.set_parse_math(False)
            finish(axes, shown(kind), title_and_sign(metric)[0])
    lines = [
        Line2D([], [], color=colour, label=shown(title_of(name)))
        for name, colour in zip(scores, itertools.cycle(COLOURS))
    ]
    last = every[len(metrics) - 1]
    finish(last, last.get_xlabel(), last.get_ylabel(), lines, (1.05, 0))
    return figure_of(last)


def _intervals(panels: Mapping[str, tuple[Mapping[str, Interval], float | None]], percent: Sequence[str]) -> Figure:
    """For each panel's title: each method's interval, and where to draw a line, if anywhere."""
    names = list(next(iter(panels.values()))[0])
    every = new_panels(len(panels), len(panels), (10, 1.2 + 0.32 * len(names)))
    for axes, (title, (intervals, line)) in zip(every, panels.items(), strict=True):
        for row, interval in enumerate(intervals.values()):
            colour = COLOURS[row % len(COLOURS)]
            axes.plot([interval.low, interval.high], [row, row], color=colour, linewidth=2)
            axes.plot(interval.value, row, "o", color=colour)
        if line is not None:
            axes.axvline(line, color="grey", linewidth=1, linestyle="--", zorder=0)
        axes.set_title(title, loc="left", size=11)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_yticks(range(len(names)), [shown(name) * (axes is every[0]) for name in names], parse_math=False)
        axes.locator_params("x", nbins=5)
        axes.margins(x=0.1)  # So that the outer ticks' labels do not run into the next panel's.
        if title in percent:
            axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        finish(axes, "", "")
    return figure_of(every[0])
