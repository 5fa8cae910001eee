"""Plots of stacks. Each returns a matplotlib `Figure`, and none touches pyplot's state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayes_llcm.errors import InputError, check_count
from bayes_llcm.scoring.calibration import reliability
from bayes_llcm.scoring.ksigma import TopTwo, evaluate_at_k, sigma_curve
from bayes_llcm.scoring.metrics import ItemScores, evaluate
from bayes_llcm.stack import MemberStack, check_stack

Stacks = MemberStack | Mapping[str, MemberStack]
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#444444", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS_AT_K = {1: "o", 2: "s", 3: "^"}
_MOST_POINTS = 2000


def plot_sigma(stacks: Stacks, y: Any) -> Figure:
    """Accuracy, and the counts of right and wrong items, against the fraction that k-sigma keeps.

    `stacks` is one stack, or a mapping from names to stacks of the same items.
    """
    figure = Figure(figsize=(10, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    methods = []
    for name, stack, colour in _coloured(stacks):
        curve = sigma_curve(stack, y)
        shown = np.unique(np.linspace(0, len(curve.kept) - 1, _MOST_POINTS).astype(int))
        kept, marker = curve.fraction_kept[shown], "." if len(shown) == 1 else None
        has_spread = TopTwo.of(stack).has_spread
        left.plot(kept, curve.accuracy[shown], color=colour, linewidth=1.3, marker=marker)
        right.plot(kept, curve.right[shown], "--", color=colour, linewidth=1.3, marker=marker)
        right.plot(kept, curve.wrong[shown], ":", color=colour, linewidth=1.8, marker=marker)
        methods.append(Line2D([], [], color=colour, label=name if has_spread else f"{name} (by confidence)"))
        for k, shape in _MARKERS_AT_K.items() if has_spread else ():
            at_k = evaluate_at_k(stack, y, k)
            left.plot(at_k["fraction_kept"], at_k["accuracy"], shape, color=colour, mec="white", ms=8, zorder=3)
    ks = [
        Line2D([], [], color="grey", linestyle="", marker=shape, label=f"k = {k}") for k, shape in _MARKERS_AT_K.items()
    ]
    kinds = [Line2D([], [], color="grey", ls="--", label="right"), Line2D([], [], color="grey", ls=":", label="wrong")]
    _finish(left, "Fraction kept", "Accuracy of those kept", methods + ks, "lower left")
    _finish(right, "Fraction kept", "Items kept", kinds, "upper left")
    return figure


def plot_reliability(stacks: Stacks, y: Any, bins: int = 15) -> Figure:
    """A panel for each stack: accuracy against confidence, in equal-width bins sized by their items."""
    check_count("bins", bins)
    named = _coloured(stacks)
    columns = min(len(named), 4)
    rows = -(-len(named) // columns)
    figure = Figure(figsize=(max(2.6 * columns, 4), max(2.9 * rows, 4 if columns == 1 else 0)), layout="constrained")
    for position, (name, stack, colour) in enumerate(named):
        items = ItemScores.of(stack, y)
        curve = reliability(items.confidence, items.right, bins)
        axes = figure.add_subplot(rows, columns, position + 1, xlim=(0, 1.05), ylim=(-0.03, 1.05))
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
        axes.plot(curve.confidence, curve.accuracy, color=colour, linewidth=0.8)
        axes.scatter(curve.confidence, curve.accuracy, 6 + 240 * curve.count / len(stack), colour)
        axes.set_title(f"{name}\nECE {curve.ece:.3f}", fontsize=10, parse_math=False)
        _finish(axes, "Confidence", "" if position % columns else "Accuracy")
    return figure


def plot_confusion(stack: MemberStack, y: Any, k: float | None = None) -> Figure:
    """True against predicted class, shaded by the share of each row. With `k`, of the accepted items."""
    counts = np.array((evaluate(stack, y) if k is None else evaluate_at_k(stack, y, k))["confusion"])
    classes = len(counts)
    side = min(3.5 + 0.2 * classes, 14)
    figure = Figure(figsize=(side + 0.8, side), layout="constrained")
    axes = figure.add_subplot(xlabel="Predicted", ylabel="True")
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, shrink=0.6, label="Share of the true class")
    if classes <= 100:
        names, size = (
            [_shown(label) for label in stack.classes],
            9 if classes <= 15 else 7.5 if classes <= 50 else 5,
        )
        axes.set_xticks(range(classes), names, rotation=90 * (max(map(len, names)) > 2), size=size, parse_math=False)
        axes.set_yticks(range(classes), names, size=size, parse_math=False)
        for row, column in np.argwhere(counts) if classes <= 50 else ():
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", size=size - 1, color=colour)
    return figure


def _coloured(stacks: Stacks) -> list[tuple[str, MemberStack, str]]:
    named = stacks if isinstance(stacks, Mapping) else {"Stack": stacks}
    if not named:
        raise InputError("stacks is empty. Pass a stack, or a mapping from names to stacks.")
    for stack in named.values():
        check_stack(stack)
    return [(_shown(name), stack, _COLOURS[row % len(_COLOURS)]) for row, (name, stack) in enumerate(named.items())]


def _shown(text: object) -> str:
    printable = "".join(letter if letter.isprintable() else "?" for letter in str(text))
    return printable if len(printable) <= 40 else f"{printable[:16]}…{printable[-23:]}"


def _finish(axes: Axes, across: str, up: str, legend: list[Line2D] | None = None, place: Any = None) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if legend:
        # Labels are set afterwards: matplotlib drops one that starts with "_".
        texts = axes.legend(legend, ["-"] * len(legend), loc=place, fontsize=9, frameon=False).get_texts()
        for text, line in zip(texts, legend, strict=True):
            text.set(text=line.get_label(), parse_math=False)
