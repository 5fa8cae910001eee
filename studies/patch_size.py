"""Which patch sizes suit a table of points: one head, cross-validated by photo, for some sizes and pairs."""

import argparse
import warnings
from pathlib import Path

from common import harness
from common.held_out import FOLDS, Folds, scores_table
from common.tables import provenance
from matplotlib.figure import Figure

import bayes_llcm as bl

# The others are compared with the first.
SIZES = {
    "paper": [(112,), (56,), (168,), (224,), (336,), (448,), (56, 112), (56, 224), (112, 224), (112, 448)],
    "laptop": [(112,), (56,), (56, 112), (56, 224)],
    "smoke": [(4,), (8,), (4, 8)],
}


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", bl.ResultWarning)
    if flags.data is None:
        raise bl.InputError("This study needs --data: a table of labelled points.")
    study, features = harness.Study("patch_size", flags), {}
    backbone = bl.load_backbone(flags.backbone, features=flags.features, fast=flags.fast)
    for sizes in SIZES[flags.budget]:
        data = bl.load_dataset(flags.data, images=flags.images, patch_size=sizes)[:: flags.every]
        if not data.patch_sizes:
            raise bl.InputError(f"{flags.data} has no points. Pass a table of labelled points.")
        name = " + ".join(map(str, sizes))
        features[name] = bl.extract_features(backbone, data.items, device=flags.device, progress=True)
    first = next(iter(features))
    folds = Folds.of(data, features[first], flags.seed)
    logits = {name: folds.logits(each) for name, each in features.items()}
    rows = {name: folds.scores(each, logits[first]) for name, each in logits.items()}
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="Patch sizes", ylabel="Accuracy")
    axes.plot(list(rows), [row["accuracy"] for row in rows.values()], "o")
    study.figure("accuracy", figure)
    settings = {"backbone": Path(flags.backbone).name, "features": flags.features, "fast": flags.fast}
    study.finish(settings | {"folds": FOLDS, "prior scale": folds.prior_scale}, {"sizes": rows}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    rows = record["sizes"]
    return {"Sizes": scores_table("Patch, pixels", rows, next(iter(rows))) + "\n\n" + provenance(record)}


if __name__ == "__main__":
    parser = harness.parser(__doc__, "A table of labelled points.")
    parser.add_argument("--images", type=Path, help="The folder of the table's images. Default: its own.")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--features", choices=["final", "layers"], default="layers")
    parser.add_argument("--fast", action="store_true", help="Half precision, where the hardware has it.")
    parser.add_argument("--every", type=int, default=1, help="Keep one point in this many.")
    harness.run(main, parser)
