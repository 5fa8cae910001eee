"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from bayes_llcm.methods.registry import METHODS

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)
FORMAT = click.Choice(["csv", "coralnet", "label-studio"])
METHOD = click.Choice(list(METHODS))
METHOD_OF = {"inference": "bnn", "dropout_at": "mc-dropout", "dropout_p": "mc-dropout"}  # The flags of one method.
_ROLES = {
    "image": "the image's file",
    "label": "the label",
    "split": "train, validation or test",
    "group": "the dive or site",
    "x": "a point's column, or a box's left",
    "y": "a point's row, or a box's top",
    "width": "a box's width",
    "height": "a box's height",
}


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


encoding = click.option(
    "--encoding", metavar="NAME", help="Of every CSV or JSON input, such as cp1251.  [default: Unicode, or cp1252]"
)
table_contents = together(
    *(
        click.option(f"--{role}-column", metavar="NAME", help=f"A table's column for {what}, or none.")
        for role, what in _ROLES.items()
    ),
    click.option("--fractions", is_flag=True, help="A table's points and boxes are fractions of the image."),
    encoding,
)
tables = together(
    click.option("--images", type=PATH, help="The folder of a table's images.  [default: the table's own]"),
    table_contents,
)
merge = click.option(
    "--merge", type=PATH, help="Joins classes: a CSV with the header label,class, or CoralNet's labelset.csv."
)
labels = together(
    click.option(
        "--group-pattern", metavar="REGEX", help="Finds the dive or site in an image's name, as in 'site(\\d+)'."
    ),
    merge,
    click.option("--level", type=click.IntRange(1), help="Cuts hierarchical labels at this depth."),
    click.option(
        "--drop-label",
        "drop_labels",
        metavar="LABEL",
        multiple=True,
        help="Take it as no label. Repeat it for several.",
    ),
)
device = click.option("--device", default="auto", help="cpu, cuda, mps or auto.")
max_failures = click.option(
    "--max-failures", type=click.IntRange(1), default=50, help="Stop after this many unreadable photos in a row."
)
chance = together(
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="For splits, samples and fits."),
    click.option("--sample", type=click.IntRange(1), metavar="N", help="Use N photos at random, for a quick trial."),
)
fitting = together(
    click.option(
        "--backbone",
        metavar="NAME",
        help="torchvision/MODEL, timm/MODEL, a Hugging Face name or folder, a BenthicNet checkpoint, or "
        "two-block-cnn.  [default: facebook/dinov2-small]",
    ),
    click.option(
        "--features",
        type=click.Choice(["layers", "final"]),
        help="Several depths of the backbone, or only its last vector.  [default: layers, unless a method trains it]",
    ),
    click.option(
        "--fast", is_flag=True, help="Half precision and coarser JPEG decoding. It changes predictions slightly."
    ),
    click.option("--tune", is_flag=True, help="First tune the backbone's last six blocks on the training labels."),
    click.option(
        "--members", type=click.IntRange(2), help="Heads, draws or masks.  [default: 100; 5 for deep-ensemble]"
    ),
    click.option("--inference", type=click.Choice(["svi", "nuts"]), help="For the BNN.  [default: svi]"),
    click.option(
        "--dropout-at",
        metavar="SITE",
        multiple=True,
        help="last, blocks, relu, or a module's name (repeat it for several). "
        "All but last run the backbone once for each member.  [default: last]",
    ),
    click.option("--dropout-p", type=click.FloatRange(0, 1, True, True), help="The dropout rate.  [default: 0.1]"),
    device,
    max_failures,
    chance,
    tables,
    labels,
    click.option(
        "--patch-size",
        type=click.IntRange(1),
        multiple=True,
        help="The side of a point's patch in pixels. Repeat it to use several.  [default: 112]",
    ),
)
labelling = together(
    click.option(
        "--k",
        type=click.FloatRange(0),
        help="Accept by k-sigma alone. A larger k sends more to review.  [default: the model's budget; "
        "without one, a label must be confident and pass a k of 2]",
    ),
    click.option(
        "--points",
        type=click.IntRange(1, 100_000),
        help="Random points in each photo, for a model of points.  [default: 50]",
    ),
    click.option("--grid", type=click.IntRange(1, 300), metavar="N", help="N by N points in each photo instead."),
    click.option(
        "--area",
        type=float,
        nargs=4,
        metavar="LEFT TOP RIGHT BOTTOM",
        help="Where those points fall, in fractions of a photo.  [default: where the training points were]",
    ),
    click.option(
        "--machine-labels",
        type=click.Choice(["none", "accepted", "all"]),
        default="none",
        help="Which of our labels CoralNet will import as confirmed.",
    ),
    click.option("--url-prefix", default="/data/local-files/?d=", help="For Label Studio, before each image's path."),
)
running_a_model = together(
    click.option("--backbone", metavar="NAME", help="The model's backbone, if its file or folder has moved."),
    device,
    chance,
    tables,
)


def split_names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """The methods that a flag names, whether it is repeated or holds commas."""
    return [METHOD.convert(name.strip(), option, context) for each in given for name in each.split(",")] or None


def take_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Removes the flags of one method, and returns those that were given as its keywords."""
    inference, sites, rate = map(flags.pop, METHOD_OF)
    settings = {"inference": inference, "at": sites[0] if len(sites) == 1 else sites or None, "p": rate}
    if inference == "nuts":
        settings["draws"] = max(250, (flags["members"] or 0) // 4 + 1)
    return {name: value for name, value in settings.items() if value is not None}


def take_reading(flags: dict[str, Any]) -> Any:
    """Removes the flags that say how to read the data, and returns them as the keywords of `load_dataset`."""
    columns = {role: name for role in _ROLES if (name := flags.pop(f"{role}_column"))}
    names = ("images", "group_pattern", "merge", "level", "patch_size", "drop_labels", "fractions", "encoding")
    others = {name: flags.pop(name, None) for name in names}
    return {name: value for name, value in (others | {"columns": columns}).items() if value}
