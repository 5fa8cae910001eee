"""How well doubt ranks wrong labels, beside cleanlab, with a tenth of the training labels flipped at random."""

import argparse
import importlib.metadata
import importlib.util
import warnings
from dataclasses import dataclass

import numpy as np
from common import features, harness
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import average_precision_score

import bayes_llcm as bl

OURS = "`label_doubt`"


@dataclass(frozen=True)
class Budget:
    seeds: int
    members: int = 100
    flipped: float = 0.1


BUDGETS = {"paper": Budget(10), "laptop": Budget(3), "smoke": Budget(1, 30)}


def cleanlab(x: np.ndarray, y: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Its own default classifier, and the same with a penalty chosen on the first fold, as our prior is."""
    from cleanlab.rank import get_label_quality_scores

    folds, found = features.folds(len(y), seed), {}
    search = LogisticRegressionCV(Cs=np.logspace(-3, 0, 7), cv=folds[:1], scoring="accuracy", refit=False).fit(x, y)
    for name, penalty in (("default", 1.0), ("tuned", float(np.mean(search.C_)))):
        probs = np.zeros((len(y), y.max() + 1))
        for train, held in folds:
            model = LogisticRegression(C=penalty, max_iter=300).fit(x[train], y[train])
            probs[np.ix_(held, model.classes_)] = model.predict_proba(x[held])
        for method in ("self_confidence", "normalized_margin"):
            found[f"cleanlab, {name} classifier, `{method}`"] = -get_label_quality_scores(y, probs, method=method)
    return found


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    study, budget = harness.Study("label_errors", flags), BUDGETS[flags.budget]
    x, names = features.splits(flags)[0]
    truth, has_peer = np.unique(names, return_inverse=True)[1], importlib.util.find_spec("cleanlab") is not None
    precisions: dict[str, list[float]] = {}
    for seed in range(flags.seed, flags.seed + budget.seeds):
        harness.say(f"Seed {seed}")
        picker, classes = np.random.default_rng(seed), truth.max() + 1
        flipped = picker.permutation(len(truth)) < budget.flipped * len(truth)
        y = (truth + flipped * picker.integers(1, classes, len(truth))) % classes
        doubts = {OURS: bl.label_doubt(features.cross_validated(x, y, budget.members, seed), y)}
        for name, doubt in (doubts | (cleanlab(x.numpy(), y, seed) if has_peer else {})).items():
            precisions.setdefault(name, []).append(average_precision_score(flipped, doubt))
    figure = Figure(figsize=(8, 3), layout="constrained")
    figure.add_subplot(xlabel="Average precision").plot(list(precisions.values()), list(precisions), "o")
    study.figure("precision", figure)
    peer = {"cleanlab": importlib.metadata.version("cleanlab") if has_peer else "not installed"}
    study.finish(features.settings(flags, budget) | peer, {"precisions": precisions}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    ours = np.array(record["precisions"][OURS])
    rows = [
        [name, number(float(np.mean(each))), "–" if name == OURS else ", ".join(f"{gap:+.3f}" for gap in ours - each)]
        for name, each in record["precisions"].items()
    ]
    return {
        "Settings": provenance(record),
        "Ranking": table(["Method", "Average precision", "Ours minus it, by seed"], rows),
    }


if __name__ == "__main__":
    harness.run(main, features.parser(__doc__))
