"""What members say together: the joint NLL, and how often 90% intervals for the classes' shares hold."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from common import harness, plots, study
from common.features import DINO, Members
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from torch import nn

import bayes_llcm as bl
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.comparison.corruptions import Corrupted
from bayes_llcm.inputs.source import Source
from bayes_llcm.metrics.joint import shares_against

ANCHORED, HEAD, CORRECTED = "Anchored LLCM", "Single head", "One head, corrected"
SHOWN = ["nll", "joint_nll", "shares_held", "shares_width"]
_features: dict[bool, torch.Tensor] = {}  # Every seed has the same, without and with the corruption.


@dataclass(frozen=True)
class Settings:
    backbone: Annotated[str, "Any name that load_backbone takes, or pixels for grey images of 28 by 28."] = DINO
    items: Annotated[int, "So many are used, at random."] = 4000
    labels: Annotated[tuple[int, ...], "The numbers of training labels."] = (200, 600, 2000)
    validation: int = 400
    test: int = 1200
    corrupted: Annotated[int, "So many items are in every seed's test split, and are also scored corrupted."] = 600
    corruption: Literal["blur", "haze", "noise"] = "noise"
    axes: Annotated[int | None, "The features' leading principal axes that are kept. With none, all are."] = 256
    members: Members = 100
    bootstrap_heads: int = 40
    networks: Annotated[int | None, "Of a deep ensemble of small CNNs, which needs the backbone pixels."] = None
    steps: Annotated[int, "The BNN's steps of SVI."] = 1000


BUDGETS = {
    "paper": Settings(axes=None),
    "laptop": Settings(steps=500),
    "smoke": Settings("pixels", 300, (60,), 40, 60, 30, axes=8, members=10, bootstrap_heads=3, steps=10),
}


def features_of(run: study.Run[Settings], data: bl.Items, rows: np.ndarray | None = None) -> torch.Tensor:
    """Of all the items, or of those `rows` after the corruption at its highest severity."""
    if (rows is None) not in _features:
        source = Source(data.items if rows is None else Corrupted(data[rows].items, run.settings.corruption, 3))
        source.expect_patches(data.patch_sizes)
        if run.settings.backbone == "pixels":
            backbone = bl.Backbone(nn.Flatten(), Preprocessing((28, 28), mean=(0.0,), std=(1.0,)))
        else:
            backbone = bl.load_backbone(run.settings.backbone, features="layers", fast=True)
        batches = feature_batches(backbone, source, None, torch.device("cpu"), progress=True)
        _features[rows is None] = torch.cat([batch.features for batch in batches])
    return _features[rows is None]


def in_whole_groups(groups: np.ndarray, rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """At least `count` of the `rows`, by whole groups at random."""
    place = rng.permutation(groups.max() + 1)[groups[rows]]
    return rows[place <= np.sort(place)[min(count, len(rows)) - 1]]


def methods(run: study.Run[Settings]) -> dict[str, Any]:
    settings, members = run.settings, run.settings.members

    def bootstrap_heads(train: Any, validation: Any, seed: int) -> bl.PosteriorPredictive:
        """Each is fitted to a resample of the training items, under the prior that suits one head."""
        (x, y), rng = train, np.random.default_rng(seed)
        prior = bl.SingleHead().fit(x, y, validation=validation).fitted_prior_scale
        counts = rng.multinomial(len(y), np.full(len(y), 1 / len(y)), settings.bootstrap_heads)
        heads = [bl.PosteriorPredictive(bl.SingleHead(prior_scale=prior).fit(x, y, sample_weight=n)) for n in counts]
        return bl.PosteriorPredictive.from_function(
            lambda x: torch.cat([each(x).logits for each in heads]), heads[0].classes, batch_size=2000
        )

    def network() -> nn.Module:
        return nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)), bl.load_backbone("two-block-cnn", seed=int(torch.randint(2**31, ()))).module
        )

    return {
        HEAD: bl.SingleHead(),
        "LLCM": bl.LLCM(members=members),
        "MC dropout": bl.MCDropout(members=members),
        "Bootstrap heads": bootstrap_heads,
        "Laplace": bl.LastLayerLaplace(members=members),
        "BNN": bl.LastLayerBNN(members=members, steps=settings.steps),
        ANCHORED: bl.AnchoredLLCM(members=members),
    } | (
        {"Deep ensemble": bl.DeepEnsemble(network, settings.networks, batch_size=32, learning_rate=2e-3, epochs=4)}
        if settings.networks
        else {}
    )


def corrected(validation: bl.MemberStack, answers: np.ndarray, stack: bl.MemberStack, y: np.ndarray) -> Result:
    """One head's counts, corrected by its errors on the validation items as if those were an audit's sample."""
    both = bl.estimate_cover(bl.MemberStack.join([validation, stack]), np.arange(len(validation)), answers)
    items = len(validation) + len(stack)
    shares = {
        label: bl.Interval(
            *(
                (share * items - (answers == label).sum()) / len(stack) + slack
                for share, slack in zip(vars(each).values(), (0, -1e-9, 1e-9), strict=True)
            )
        )
        for label, each in both.items()
    }
    return dict.fromkeys(SHOWN) | dict(zip(SHOWN[2:], shares_against(bl.Intervals(shares), y), strict=True))


def nearby_joint_nll(stack: bl.MemberStack, x: torch.Tensor, y: np.ndarray) -> float:
    """Of each item's 10 nearest neighbours, itself among them. Unlike dyadic sampling, it repeats no item."""
    of_truth = (stack.logits / stack.temperature).log_softmax(2)[:, range(len(y)), [*map(stack.classes.index, y)]]
    nearest = torch.cdist(x, x).topk(10, largest=False).indices
    return float(np.log(stack.members) - of_truth[:, nearest].sum(2).logsumexp(0).mean()) / 10


def with_labels(run: study.Run[Settings], sets: dict[str, tuple[torch.Tensor, np.ndarray]]) -> Result:
    shifted = {"shifted": sets.pop("shifted")}
    comparison = bl.compare(sets, methods(run), seed=run.seed, shifted=shifted, device=run.flags.device)
    (x, y), answers, temperatures = sets["test"], sets["validation"][1], comparison.table()["temperature"]

    def stack(name: str, on: str = "test") -> bl.MemberStack:
        return comparison.stacks(name, on)[0].using(temperature=temperatures[name])

    found: Result = {on: comparison.table(on=on)[SHOWN].to_dict("index") for on in ("test", "shifted")}
    for on, (_, truth) in (shifted | {"test": (x, y)}).items():
        found[on][CORRECTED] = corrected(stack(HEAD, "validation"), answers, stack(HEAD, on), truth)
    found["nearby"] = {name: nearby_joint_nll(stack(name), x, y) for name in comparison.methods}
    fewer = {
        count: stack(ANCHORED).pick_members(slice(count))
        for count in (2, 5, 10, 30, 100)
        if count <= run.settings.members
    }
    found["members"] = {
        count: dict(
            zip(
                SHOWN,
                (bl.evaluate(each, y)["nll"], bl.joint_nll(each, y), *shares_against(bl.class_shares(each), y)),
                strict=True,
            )
        )
        for count, each in fewer.items()
    }
    return found


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    settings, data = run.settings, run.load("images")
    fixed, rng = np.random.default_rng(0), np.random.default_rng(run.seed)
    data = data[np.sort(fixed.permutation(len(data))[: settings.items])]
    groups = np.arange(len(data)) if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
    shifted = in_whole_groups(groups, rest := np.arange(len(data)), settings.corrupted, fixed)
    test = np.r_[shifted, in_whole_groups(groups, np.setdiff1d(rest, shifted), settings.test - len(shifted), rng)]
    validation = in_whole_groups(groups, rest := np.setdiff1d(rest, test), settings.validation, rng)
    if len(pool := rng.permutation(np.setdiff1d(rest, validation))) < max(settings.labels):
        raise bl.InputError(f"{data.source} leaves {len(pool):,} items to train on. Lower --labels or --test.")
    x, x_shifted, y = features_of(run, data), features_of(run, data, shifted), np.array(data.labels.tolist())
    if settings.axes is not None:
        torch.manual_seed(0)
        axes = torch.pca_lowrank(x[pool], min(settings.axes, len(pool)))[2]
        x, x_shifted = x @ axes, x_shifted @ axes
    found = {}
    for count in settings.labels:
        harness.say(f"{count:,} labels")
        sets = {"train": pool[:count], "validation": validation, "test": test}
        pairs = {name: (x[rows], y[rows]) for name, rows in sets.items()} | {"shifted": (x_shifted, y[shifted])}
        known: dict[str, Any] = {name: np.isin(labels, y[pool[:count]]) for name, (_, labels) in pairs.items()}
        found[str(count)] = with_labels(run, {name: (a[known[name]], b[known[name]]) for name, (a, b) in pairs.items()})
    return {"by_labels": found}


def mean(value: float | None, form: str) -> str:
    """Without the seeds' deviation."""
    return number(None if value is None else float(value), form)


def tables(record: Result) -> dict[str, str]:
    cases = record["by_labels"]
    middle = cases[counted := list(cases)[len(cases) // 2]]

    def of(first: str, rows: Result) -> str:
        forms = dict(zip(SHOWN, (".3f", ".3f", ".0%", ".2%"), strict=True))
        lines = [[name, *(number(row[key], form) for key, form in forms.items())] for name, row in rows.items()]
        return table([first, "NLL", "Joint NLL", "Shares held", "Width"], lines)

    def brief(row: Result | None) -> str:
        return "–" if row is None else f"{mean(row['shares_held'], '.0%')} ({mean(row['shares_width'], '.1%')})"

    def held(columns: dict[str, Result]) -> str:
        names = [*middle["test"], *["Deep ensemble"] * ("Deep ensemble" not in middle["test"])]
        names.sort(key=lambda name: name == "Deep ensemble")
        return table(
            ["Method", *columns], [[name, *(brief(each.get(name)) for each in columns.values())] for name in names]
        )

    title = record.get("data", "").partition(",")[0].partition(".")[0]
    found = {"Settings": provenance(record)}
    for count, case in cases.items():
        found[f"{count} labels"], found[f"{count} labels, corrupted"] = (
            of("Method", case["test"]),
            of("Method", case["shifted"]),
        )
    nearby = [[name, *(number(case["nearby"][name]) for case in cases.values())] for name in middle["nearby"]]
    return found | {
        "Held by labels": held({f"{count} labels": case["test"] for count, case in cases.items()}),
        "Held": held({title: middle["test"]}),
        "Held under shift": held({title: middle["shifted"]}),
        "By members": f"{of('Members', middle['members'])}\n\nThe anchored committee, with {counted} labels.",
        "Joint NLL of 10 neighbours": table(["Method", *(f"{count} labels" for count in cases)], nearby),
    }


def figures(record: Result) -> dict[str, Figure]:
    cases, figure = record["by_labels"], Figure(figsize=(9.5, 3.1))
    titles = {
        "nll": "NLL of one label",
        "joint_nll": "Joint NLL of ten labels",
        "shares_held": "90% intervals that hold",
    }
    panels, counts = figure.subplots(1, 3), list(map(int, cases))
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for name in (HEAD, "LLCM", "MC dropout", "Bootstrap heads", "Laplace", "BNN", ANCHORED):
            plots.curve(axes, counts, [case["test"][name][key] for case in cases.values()], label=name, marker="o")
        axes.set(title=title, xlabel="Training labels", xscale="log")
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
    panels[2].axhline(0.9, color="grey", linestyle="--", linewidth=0.8)
    panels[2].yaxis.set_major_formatter("{x:.0%}")
    panels[2].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return {"labels": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, seeds={"paper": 10, "laptop": 5})
