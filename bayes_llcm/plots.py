"""Plots of stacks. Each returns a matplotlib `Figure`, and none touches pyplot's state."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayes_llcm.decisions.ksigma import TopTwo
from bayes_llcm.decisions.sigma_scores import evaluate_at_k
from bayes_llcm.errors import InputError, check_count
from bayes_llcm.metrics.confusion import confusion_matrix
from bayes_llcm.metrics.evaluation import ItemScores, named_metrics
from bayes_llcm.metrics.reliability import reliability
from bayes_llcm.metrics.selection import Selection
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import MemberStack, check_classes, check_stack, in_class_order

T = TypeVar("T")
Seeds = MemberStack | Sequence[MemberStack]
Stacks = Seeds | Mapping[str, Seeds]
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#444444", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS_AT_K = {1: "o", 2: "s", 3: "^"}
_MOST_POINTS = 2000
_FEW_ERRORS = 0.1  # Of all the errors.
_ONE_OF_SEEDS: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.35, "zorder": 1}


class _NotebookFigure(Figure):
    """Jupyter shows a plain `Figure` as a picture only once pyplot has set it up to."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()


def plot_sigma(stacks: Stacks, y: Any, *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Accuracy, and the counts of right and wrong items, against the fraction that k-sigma keeps.

    A new figure shows only the last fractions if hardly an item is wrong before them. Its counts above 10 are on a
    logarithmic scale.

    Args:
        stacks: A stack; a list of stacks from several seeds of one method; or a mapping from names to either.
            Seeds are drawn as their mean, with each one's accuracy as a faint line.
        y: The true label of each item, the same for every stack.
        ax: Axes to draw on: one for the accuracy alone, or two for the counts as well.

    Returns:
        A new figure, or the one that holds `ax`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> bl.plot_sigma({"Mine": stack}, [0, 1, 1]).savefig("plot.png")
    """
    named = _coloured(_named(stacks), lambda stack: (TopTwo.of(stack), true_columns(stack, y)))
    panels = new_panels(2, 2, (10, 4.3)) if ax is None else _given_panels(ax, 2)
    methods, every_curve = [], []
    for name, tops, colour in named:
        curves = [Selection.by_score(top.ranking, top.column == truth) for top, truth in tops]
        every_curve += curves
        _draw_curves(panels, curves, colour)
        has_spread = all(top.has_spread for top, _ in tops)
        methods.append(Line2D([], [], color=colour, label=name if has_spread else f"{name} (by confidence)"))
        for k, shape in _MARKERS_AT_K.items() if has_spread else ():
            kept = [(top.column == truth)[top.accepted(k)] for top, truth in tops]
            fraction = np.mean([len(right) for right in kept]) / len(tops[0][1])
            accuracy = np.concatenate(kept).mean() if fraction else np.nan
            panels[0].plot(fraction, accuracy, shape, color=colour, mec="white", ms=8, zorder=3)
    ks = [
        Line2D([], [], color="grey", linestyle="", marker=shape, label=f"k = {k}") for k, shape in _MARKERS_AT_K.items()
    ]
    kinds = [Line2D([], [], color="grey", ls="--", label="right"), Line2D([], [], color="grey", ls=":", label="wrong")]
    finish(panels[0], "Fraction kept", "Accuracy of those kept", methods + ks, "lower left")
    if len(panels) == 2:
        finish(panels[1], "Fraction kept", "Items kept", kinds, "best")
    if ax is None:
        _frame_sigma(panels, every_curve)
    return figure_of(panels[0])


def _frame_sigma(panels: list[Axes], curves: list[Selection]) -> None:
    """Titles, and limits that leave out the fractions at which hardly an item is wrong yet."""
    accuracy, counts = panels
    accuracy.set_title("How accurate the kept items are", loc="left", size=11)
    counts.set_title("How many of them are right, and how many wrong", loc="left", size=11)
    # On a linear scale, a few wrong items would vanish beside the right ones.
    counts.set_yscale("symlog", linthresh=10, linscale=2)
    counts.set_yticks([0, 2, 4, 6, 8, *(step * 10**power for power in range(1, 9) for step in (1, 3))])
    counts.yaxis.set_major_formatter("{x:,.0f}")
    counts.set_ylim(0, 3 * curves[0].kept[-1])
    few = max(1, _FEW_ERRORS * max(curve.wrong[-1] for curve in curves))
    first_errors = min(curve.fraction_kept[curve.wrong <= few].max(initial=0) for curve in curves)
    if (start := min(0.9, np.floor(20 * first_errors - 1) / 20)) >= 0.5:
        lowest = min(curve.accuracy[curve.fraction_kept >= start].min() for curve in curves)
        margin = 0.05 * max(1 - lowest, 0.01)
        accuracy.set_ylim(lowest - margin, 1 + margin)
        for axes in panels:
            axes.set(xlim=(start, 1 + 0.03 * (1 - start)), xlabel=f"Fraction kept (shown from {start:g})")


def _draw_curves(panels: list[Axes], curves: list[Selection], colour: str) -> None:
    # The mean of the seeds starts where each has a value: a tie at the top is kept whole or not at all.
    kept = np.unique(np.concatenate([curve.kept for curve in curves]))
    kept = kept[kept >= max(curve.kept[0] for curve in curves)]
    kept = kept[np.unique(np.linspace(0, len(kept) - 1, _MOST_POINTS).astype(int))]
    by_seed = np.array([np.interp(kept, curve.kept, curve.right) for curve in curves])
    fraction, right, marker = kept / kept[-1], by_seed.mean(0), "." if len(kept) == 1 else None
    panels[0].plot(fraction, right / kept, color=colour, linewidth=1.3, marker=marker)
    if len(curves) > 1:
        panels[0].plot(fraction, (by_seed / kept).T, color=colour, **_ONE_OF_SEEDS)
    if len(panels) == 2:
        panels[1].plot(fraction, right, "--", color=colour, linewidth=1.3, marker=marker)
        panels[1].plot(fraction, kept - right, ":", color=colour, linewidth=1.8, marker=marker)


def plot_reliability(stacks: Stacks, y: Any, bins: int = 15, *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Accuracy against confidence, in equal-width bins that are sized by their items, with a panel for each method.

    Args:
        stacks: A stack; a list of stacks from several seeds of one method; or a mapping from names to either.
            Seeds are pooled in the bins, each is drawn as a faint line, and their mean ECE is given.
        y: The true label of each item, the same for every stack.
        bins: How many bins.
        ax: Axes to draw on: one for each method, or one that they all share.

    Returns:
        A new figure, or the one that holds `ax`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> bl.plot_reliability({"Mine": stack}, [0, 1, 1]).savefig("plot.png")
    """
    check_count("bins", bins)
    named = _coloured(_named(stacks), lambda stack: ItemScores.of(stack, y))
    columns = min(len(named), 4)
    size = max(2.6 * columns, 4), max(2.9 * -(-len(named) // columns), 4 if columns == 1 else 0)
    panels = new_panels(len(named), columns, size) if ax is None else _given_panels(ax, len(named))
    for axes in panels:
        axes.set(xlim=(0, 1.05), ylim=(-0.03, 1.05))
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    shared, legend = len(panels) < len(named), []
    for position, (name, seeds, colour) in enumerate(named):
        axes = panels[0 if shared else position]
        ece = _draw_reliability(axes, seeds, bins, colour)
        if shared:
            legend.append(Line2D([], [], color=colour, label=f"{name}, ECE {ece:.3f}"))
        else:
            axes.set_title(f"{name}\nECE {ece:.3f}", fontsize=10, parse_math=False)
    for position, axes in enumerate(panels):
        finish(axes, "Confidence", "" if ax is None and position % columns else "Accuracy", legend, "best")
    return figure_of(panels[0])


def _draw_reliability(axes: Axes, seeds: list[ItemScores], bins: int, colour: str) -> float:
    """Returns the seeds' mean ECE. That of the pooled bins would be lower, as their errors cancel."""
    confidence = np.concatenate([items.confidence for items in seeds])
    pooled = reliability(confidence, np.concatenate([items.right for items in seeds]), bins)
    axes.plot(pooled.confidence, pooled.accuracy, color=colour, linewidth=0.8)
    axes.scatter(pooled.confidence, pooled.accuracy, 6 + 240 * pooled.count / len(confidence), colour)
    for items in seeds if len(seeds) > 1 else ():
        curve = reliability(items.confidence, items.right, bins)
        axes.plot(curve.confidence, curve.accuracy, color=colour, **_ONE_OF_SEEDS)
    return float(np.mean([named_metrics(bins)["ece"](items) for items in seeds]))


def plot_confusion(stack: Seeds, y: Any, k: float | None = None, *, ax: Axes | None = None) -> Figure:
    """True against predicted class, shaded by the share of each row.

    Args:
        stack: A stack, or a list of stacks from several seeds of one method, whose counts are averaged.
        y: The true label of each item.
        k: If given, only the items that k-sigma accepts at this k are counted.
        ax: Axes to draw on.

    Returns:
        A new figure, or the one that holds `ax`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> bl.plot_confusion(stack, [0, 1, 1]).savefig("plot.png")
    """
    seeds = _seeds(stack, "stack")
    labels = seeds[0].classes
    for position, each in enumerate(seeds):
        check_classes(each, labels, f"stack[{position}]", "stack[0]")
    counts = np.mean([_confusion(in_class_order(each, labels), y, k) for each in seeds], axis=0)
    classes = len(labels)
    side = min(3.5 + 0.2 * classes, 14)
    (axes,) = new_panels(1, 1, (side + 0.8, side)) if ax is None else _given_panels(ax, 1)
    axes.set(xlabel="Predicted", ylabel="True")
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.figure.colorbar(image, ax=axes, shrink=0.6, label="Share of the true class")
    if classes <= 100:
        names, size = [shown(label) for label in labels], 9 if classes <= 15 else 7.5 if classes <= 50 else 5
        axes.set_xticks(range(classes), names, rotation=90 * (max(map(len, names)) > 2), size=size, parse_math=False)
        axes.set_yticks(range(classes), names, size=size, parse_math=False)
        for row, column in np.argwhere(counts) if classes <= 50 else ():
            count, colour = counts[row, column], "white" if shares[row, column] > 0.55 else "black"
            text = f"{count:.2g}" if count < 10 else f"{count:.0f}"
            axes.text(column, row, text, ha="center", va="center", size=size - 1, color=colour)
    return figure_of(axes)


def _confusion(stack: MemberStack, y: Any, k: float | None) -> np.ndarray:
    if k is not None:
        return np.array(evaluate_at_k(stack, y, k)["confusion"])
    items = ItemScores.of(stack, y)
    return confusion_matrix(items.truth, items.predicted, len(stack.classes))


def _seeds(given: Any, name: str) -> list[MemberStack]:
    seeds = list(given) if isinstance(given, list | tuple) else [given]
    if not seeds:
        raise InputError(f"{name} is an empty list. Pass a stack, or a list with a stack for each seed.")
    for stack in seeds:
        check_stack(stack)
    return seeds


def _named(stacks: Stacks) -> Mapping[str, Any]:
    named = stacks if isinstance(stacks, Mapping) else {"Stack": _seeds(stacks, "stacks")}
    if not named:
        raise InputError("stacks is empty. Pass a stack, or a mapping from names to stacks.")
    return named


def _coloured(named: Mapping[str, Any], score: Callable[[MemberStack], T]) -> list[tuple[str, list[T], str]]:
    """Each method's title, the `score` of each of its seeds, and its colour. No stack is held once it is scored."""
    methods = []
    for row, name in enumerate(named):
        seeds = list(map(score, _seeds(named[name], f"stacks[{name!r}]")))
        title = shown(name) + (f" ({len(seeds)} seeds)" if len(seeds) > 1 else "")
        methods.append((title, seeds, COLOURS[row % len(COLOURS)]))
    return methods


def new_panels(count: int, columns: int, size: tuple[float, float]) -> list[Axes]:
    figure = _NotebookFigure(figsize=size, layout="constrained")
    return [figure.add_subplot(-(-count // columns), columns, position + 1) for position in range(count)]


def _given_panels(ax: Any, count: int) -> list[Axes]:
    """The user's axes: one, or `count`."""
    panels = list(ax.flat) if isinstance(ax, np.ndarray) else list(ax) if isinstance(ax, list | tuple) else [ax]
    if len(panels) not in (1, count) or not all(isinstance(axes, Axes) for axes in panels):
        choice = f", or a list of {count}" if count > 1 else ""
        raise InputError(f"ax must be one matplotlib Axes{choice}, as from plt.subplots().")
    return panels


def figure_of(axes: Axes) -> Figure:
    return axes.figure.figure  # The first can be a subfigure.


def shown(text: object) -> str:
    printable = "".join(letter if letter.isprintable() else "?" for letter in str(text))
    return printable if len(printable) <= 40 else f"{printable[:16]}…{printable[-23:]}"


def finish(axes: Axes, across: str, up: str, legend: list[Line2D] | None = None, place: Any = None) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if legend:
        # Labels are set afterwards: matplotlib drops one that starts with "_".
        texts = axes.legend(legend, ["-"] * len(legend), loc=place, fontsize=9, frameon=False).get_texts()
        for text, line in zip(texts, legend, strict=True):
            text.set(text=line.get_label(), parse_math=False)
