"""The command line: argument parsing only. Commands import the library late, so that --help is instant."""

from pathlib import Path
from typing import Any

import click

from bayes_llcm._version import __version__
from bayes_llcm.errors import InputError


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (InputError, PermissionError) as error:
            raise _Mistake(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="bayes-llcm")
def main() -> None:
    """Which of a classifier's predictions to trust, and which to send to an expert."""


@main.command()
@click.argument("data", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--out", type=click.Path(path_type=Path), default="runs/compare", help="The folder for the results.")
@click.option(
    "--backbone",
    metavar="NAME",
    help="torchvision/MODEL, timm/MODEL, a Hugging Face name or folder, or two-block-cnn.  "
    "[default: facebook/dinov2-small; none for the digits]",
)
@click.option("--fast", is_flag=True, help="Half precision and coarser JPEG decoding. It changes predictions slightly.")
@click.option("--device", default="auto", help="cpu, cuda, mps or auto.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the split and the first fit.")
@click.option("--seeds", type=click.IntRange(1), default=1, help="How many times to fit, on the same split.")
@click.option("--members", type=click.IntRange(2), default=100, help="Heads, draws or masks.")
@click.option("--inference", type=click.Choice(["svi", "nuts"]), default="svi", help="For the BNN.")
@click.option(
    "--dropout-at",
    metavar="SITE",
    multiple=True,
    default=["last"],
    help="last, blocks, relu, or a module's name (repeat it for several). "
    "All but last run the backbone once for each member.",
)
@click.option("--dropout-p", type=click.FloatRange(0, 1, True, True), default=0.1, help="The dropout rate.")
def compare(data: Path | None, out: Path, **settings: Any) -> None:
    """Fit every method on DATA, score them, and write a report.

    DATA holds a folder of images for each class, directly or under train, validation and test.
    Without DATA, scikit-learn's digits are used.
    """
    from bayes_llcm.comparison import running

    click.echo(running.compare(data, out, running.Settings(**settings)).encode(errors="backslashreplace").decode())
