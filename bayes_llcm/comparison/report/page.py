"""The report: one HTML file, with every picture inside it."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_llcm._version import __version__
from bayes_llcm.comparison.folder import classes_of
from bayes_llcm.comparison.next_step import flags_to_fit
from bayes_llcm.comparison.report.analysis import TARGET_ACCURACY, MethodScores
from bayes_llcm.comparison.report.choice import choose, recommendations
from bayes_llcm.comparison.report.figures import SHIFT_METRICS, overview_figure, severity_figure
from bayes_llcm.comparison.report.titles import title_and_sign
from bayes_llcm.datasets.items import Items
from bayes_llcm.datasets.splits import SPLITS, UNKNOWN_CLASS
from bayes_llcm.errors import warn
from bayes_llcm.methods.registry import METHODS, title_of
from bayes_llcm.metrics.evaluation import ItemScores
from bayes_llcm.pages.embedding import figure_url, rendered, thumbnail_url
from bayes_llcm.plots import plot_confusion, plot_reliability, plot_sigma
from bayes_llcm.stack import MemberStack

_LEAST_CERTAIN = 24


@dataclass(frozen=True)
class _Card:
    name: str
    picture: str | None
    truth: object
    top_two: list[tuple[object, float]]


@dataclass(frozen=True)
class _OnDemand(Mapping[str, MemberStack]):
    """Stacks that are loaded as a plot comes to them, since all may not fit in memory."""

    loaders: Mapping[str, Callable[[], MemberStack]]

    def __getitem__(self, name: str) -> MemberStack:
        return self.loaders[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaders)

    def __len__(self) -> int:
        return len(self.loaders)


def render(scores: Mapping[str, MethodScores], data: Items, about: Mapping[str, Any]) -> str:
    test, choice = data.part("test"), choose(scores)
    best = choice.method
    titles = {name: title_of(name) for name in scores}
    raw = _OnDemand({titles[name]: found.trials[0].test.load for name, found in scores.items()})
    tempered = _OnDemand({titles[name]: found.tempered_test for name, found in scores.items()})
    return rendered(
        "comparison/report/report.html",
        about=about,
        version=__version__,
        target=TARGET_ACCURACY,
        titles=titles,
        scores=scores,
        best=best,
        choice=choice,
        recommendations=recommendations(scores, about["unfamiliar"]),
        title_and_sign=title_and_sign,
        severity=about["shifted"] and figure_url(severity_figure(scores, [*about["shifted"]], SHIFT_METRICS)),
        fit_command=_fit_command(best, about),
        overview=figure_url(overview_figure(scores, choice)),
        gaps={name: scores[best].minus(found) for name, found in scores.items() if name != best},
        sizes={split: len(data.part(split)) for split in SPLITS},
        classes=classes_of(data),
        left_out=data.left_out,
        unknown_class=sum(len(names) for reason, names in data.left_out.items() if reason.endswith(UNKNOWN_CLASS)),
        sigma=figure_url(plot_sigma(raw, test.labels)),
        reliability_raw=figure_url(plot_reliability(raw, test.labels)),
        reliability_tempered=figure_url(plot_reliability(tempered, test.labels)),
        confusion={name: figure_url(plot_confusion(raw[titles[name]], test.labels)) for name in scores},
        cards=_least_certain(scores[best], test),
    )


def notes_of(scores: Mapping[str, MethodScores], about: Mapping[str, Any]) -> list[str]:
    notes = list(about["notes"])
    for name, found in scores.items():
        notes += [f"{title_of(name)}: {note}" for note in found.fit_warnings() + found.notes]
    return list(dict.fromkeys(notes))


def _fit_command(method: str, about: Mapping[str, Any]) -> str | None:
    """With the data's name alone, since its path should not travel with the report. None where it takes Python."""
    if method not in METHODS:
        return None
    in_memory = about["root"] is None or about["data"] == "The data"
    data = "YOUR_DATA" if in_memory else shlex.join(about["data"].split(", "))
    return f"bayes-llcm fit {data} {' '.join(flags_to_fit(method, about['backbone']))} --max-error 0.05 --out model"


def _least_certain(found: MethodScores, test: Items) -> list[_Card]:
    stack = found.tempered_test()
    rows = np.argsort(getattr(ItemScores.of(stack, test.labels), found.ranking), kind="stable")[:_LEAST_CERTAIN]
    cards = []
    for row, prediction in zip(rows, stack[rows].mean(), strict=True):
        probs, columns = prediction.topk(2)
        top_two = [(stack.classes[column], prob) for column, prob in zip(columns, probs.tolist(), strict=True)]
        cards.append(_Card(test.names[row], thumbnail_url(test.items[row]), test.labels[row], top_two))
    if lost := [card.name for card in cards if card.picture is None]:
        warn(
            f"The report lacks {len(lost)} thumbnails, since images such as {lost[0]} cannot be read. "
            "If they have moved, use Comparison.open(folder, images=NEW_FOLDER) and add again."
        )
    return cards
