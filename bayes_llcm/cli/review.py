"""The `review` command."""

from pathlib import Path
from typing import Any

import click

from bayes_llcm.cli import options
from bayes_llcm.cli.options import PATH, take_reading
from bayes_llcm.cli.printing import show_lines
from bayes_llcm.errors import InputError


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="The folder for answers, refits and exports.  [default: MODEL-review]")
@click.option(
    "--max-error",
    type=float,
    metavar="SHARE",
    help="Certify that at most this share of the labels is wrong, such as 0.05, by an audit of DATA itself.",
)
@click.option(
    "--among",
    type=click.Choice(["survey", "machine"]),
    help="Whether --max-error is a share of all the final labels, or of those left to the machine.  [default: survey]",
)
@click.option(
    "--order",
    type=click.Choice(["margin", "k-sigma", "information"]),
    default="margin",
    help="Which items are asked first: those with the smallest gap between their two likeliest classes, the lowest "
    "critical k, or the most disagreement between members. The audit's sample is random whatever the order.",
)
@click.option(
    "--audit",
    type=click.IntRange(0),
    help="Without --max-error: the items in the random audit.  [default: a fifth of them, at most 300]",
)
@click.option("--exclude", metavar="CLASS", multiple=True, help="Leave it out of percent cover. Repeat it for several.")
@click.option(
    "--model-version", type=int, metavar="N", help="An earlier refit, or 1 for MODEL.  [default: the last used]"
)
@click.option("--export", type=options.FORMAT, help="Write the results in this format, and start no server.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. With 0, any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@options.labelling
@options.max_failures
@options.running_a_model
@options.labels
def review(model: Path, data: tuple[Path, ...], export: str | None, port: int, no_browser: bool, **flags: Any) -> None:
    """Check MODEL's doubtful labels for DATA in a browser, refit, audit and export.

    DATA is as for predict. With --max-error, the page leads you to a certificate for DATA.
    """
    from bayes_llcm.datasets.points import Sampling
    from bayes_llcm.survey.export.outputs import LOCAL_FILES
    from bayes_llcm.survey.review import command
    from bayes_llcm.survey.review.session import ReviewOptions

    if export is not None:
        is_idle = {
            "--port": port,
            "--no-browser": no_browser,
            "--machine-labels": flags["machine_labels"] != "none" and export != "coralnet",
            "--url-prefix": flags["url_prefix"] != LOCAL_FILES and export != "label-studio",
        }
        if idle := [flag for flag in is_idle if is_idle[flag]]:
            raise InputError(f"{idle[0]} changes nothing with --export {export}. Leave it out.")
    reading, sampling = (
        take_reading(flags),
        Sampling(*(flags.pop(name) for name in ("sample", "seed", "points", "grid"))),
    )
    settings = ReviewOptions(model, data, reading, sampling, **flags)
    if export is None:
        command.serve(settings, port, not no_browser, show_lines)
    else:
        show_lines(command.export(settings, export))
