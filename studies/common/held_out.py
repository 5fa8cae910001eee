"""Cross-validation of one head, for the studies that compare features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

import bayes_llcm as bl
from common import plots
from common.records import Result
from common.tables import interval, number, provenance, table

FOLDS = 5
_PRIOR_SCALES = (1, 2, 4, 8, 16)
_METRICS = ["accuracy", "nll"]


@dataclass(frozen=True)
class Folds:
    """Folds by group. The head is `SingleHead`'s model, fitted by scikit-learn under one prior for every recipe."""

    targets: np.ndarray  # Each item's class, counted from 0.
    groups: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]  # The training rows and the held-out rows.
    prior_scale: float

    @classmethod
    def of(cls, data: bl.Items, features: torch.Tensor, seed: int, prior_scale: float | None = None) -> "Folds":
        """Unless it is given, the prior is the best for `features` within the first fold's training items."""
        targets = np.unique(data.labels, return_inverse=True)[1]
        groups = np.arange(len(data)) if data.groups is None else data.groups
        if len(set(groups)) <= FOLDS + 1:
            raise bl.InputError(f"{data.source} must have more than {FOLDS + 1} photos or groups.")
        splitter = GroupKFold(FOLDS, shuffle=True, random_state=seed)
        splits = list(splitter.split(targets, groups=groups))
        if prior_scale is not None:
            return cls(targets, groups, splits, prior_scale)
        outer = splits[0][0]
        train, held = (outer[rows] for rows in next(splitter.split(outer, groups=groups[outer])))
        trials = [cls(targets, groups, splits, scale) for scale in _PRIOR_SCALES]
        return min(trials, key=lambda trial: trial.nll(trial.head(features, train)(features[held]), held))

    def head(self, features: torch.Tensor, train: np.ndarray) -> torch.nn.Linear:
        centre = features[train].mean(0)
        length = (features[train] - centre).norm(dim=1).mean()
        model = LogisticRegression(C=self.prior_scale**2, max_iter=300, tol=3e-4)
        model.fit(((features[train] - centre) / length).numpy(), self.targets[train])
        weight, bias = torch.tensor(model.coef_).float() / length, torch.tensor(model.intercept_).float()
        seen = model.classes_[-len(weight) :]  # Of two classes, scikit-learn gives weights to the second alone.
        head = torch.nn.Linear(features.shape[1], self.targets.max() + 1).requires_grad_(False)
        head.weight.zero_()[seen] = weight
        head.bias.fill_(-10)[model.classes_] = 0  # A class that training lacks is unlikely, not impossible.
        head.bias[seen] = bias - weight @ centre
        return head

    def logits(self, features: torch.Tensor) -> torch.Tensor:
        """(items, classes), each from a head that has not seen the item's group."""
        logits = torch.empty(len(features), self.targets.max() + 1)
        for train, held in self.splits:
            logits[held] = self.head(features, train)(features[held])
        return logits

    def nll(self, logits: torch.Tensor, rows: Any = slice(None)) -> float:
        return bl.evaluate(self._tempered(logits, rows), self.targets[rows])["nll"]

    def scores(self, logits: torch.Tensor, baseline: torch.Tensor, rows: Any = slice(None)) -> dict[str, Any]:
        """`logits` are for `rows` only. `baseline` is for all the items."""
        stack, targets = self._tempered(logits, rows), self.targets[rows]
        minus = self._tempered(baseline[rows], rows)
        gaps = bl.bootstrap(stack, targets, minus=minus, groups=self.groups[rows], metrics=_METRICS)
        scores = bl.evaluate(stack, targets)
        return {"items": len(targets), "gaps": gaps} | {name: scores[name] for name in _METRICS}

    def _tempered(self, logits: torch.Tensor, rows: Any) -> bl.MemberStack:
        stack = bl.MemberStack.from_logits(logits[None])
        return stack.using(temperature=bl.fit_temperature(stack, self.targets[rows]))


def scores_table(title: str, rows: dict[str, Any], record: Result) -> str:
    """The first row is the baseline."""
    baseline, lines = next(iter(rows)), []
    for name, row in rows.items():
        gaps = {metric: "" if name == baseline else interval(row["gaps"][metric]) for metric in _METRICS}
        cells = [cell for metric in _METRICS for cell in (number(row[metric]), gaps[metric])]
        lines.append([name, f"{row['items']:,}", *cells])
    header = [title, "Items", "Accuracy", f"Minus {baseline}", "NLL", f"Minus {baseline}"]
    return f"{table(header, lines)}\n\n{FOLDS} folds, prior scale {record['prior_scale']:g}. {provenance(record)}"


def gaps_figure(rows: dict[str, Any]) -> Figure:
    """Each row minus the first, with its interval."""
    baseline, *others = rows
    figure = Figure(figsize=(8, 0.9 + 0.28 * len(others)))
    for axes, metric, title in zip(figure.subplots(1, 2, sharey=True), _METRICS, ("Accuracy", "NLL"), strict=True):
        plots.dots(axes, {name: rows[name]["gaps"][metric] for name in others or [baseline]})
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_xlabel(f"{title} minus that of {baseline.strip('`')}")
    return figure
