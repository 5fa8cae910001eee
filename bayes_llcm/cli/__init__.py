"""The command line: argument parsing only. Commands import the library late, so that --help is instant."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from bayes_llcm._version import __version__
from bayes_llcm.cli import options
from bayes_llcm.cli.options import PATH, take_reading
from bayes_llcm.errors import InputError


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        warnings.filterwarnings("ignore", "Image size")  # Pillow's, for photos that are within our limit.
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise _Mistake(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="bayes-llcm")
def main() -> None:
    """Which of a classifier's predictions to trust, and which to send to an expert."""


def _show(text: str, error: bool = False) -> None:
    if text:
        encoding = (sys.stderr if error else sys.stdout).encoding or "utf-8"
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=error)


@main.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.tables
@options.labels
def inspect(data: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Say what DATA holds and what is wrong with it, in seconds.

    DATA is class folders, an .npz of features, or one or more label tables. The images need not be there.
    """
    from bayes_llcm.data.loading import as_paths
    from bayes_llcm.jobs import inspecting

    found = inspecting.inspect(as_paths(data), take_reading(flags))
    _show(json.dumps(found, indent=1) if as_json else inspecting.as_text(found))


@main.command()
@click.argument("data", nargs=-1, type=PATH)
@click.option("--out", type=PATH, default="runs/compare", help="The folder for the results.")
@options.fitting
@click.option("--seeds", type=click.IntRange(1), default=1, help="How many times to fit, on the same split.")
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
def compare(data: tuple[Path, ...], out: Path, device: str, **flags: Any) -> None:
    """Fit every method on DATA, score them, and write a report.

    DATA is as for inspect. Without it, the pixels of scikit-learn's digits are used.
    """
    from bayes_llcm._distributed import joined
    from bayes_llcm.comparison import running
    from bayes_llcm.data.loading import as_paths

    paths, reading = as_paths(data) if data else [], take_reading(flags)
    with joined(device) as device:
        _show(running.compare(paths, reading, out, running.Settings(device=device, **flags)))


@main.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder for the model.")
@options.fitting
@click.option("--max-error", type=float, metavar="SHARE", help="The most error among accepted items, such as 0.05.")
@click.option("--estimate", is_flag=True, help="Hold nothing out for --max-error, and give no guarantee.")
@click.option("--train-backbone", is_flag=True, help="Train an LLCM with its backbone. It is slow without a GPU.")
@click.option("--epochs", type=click.IntRange(1), help="For --train-backbone.  [default: the best of 10]")
def fit(data: tuple[Path, ...], out: Path, device: str, **flags: Any) -> None:
    """Fit, calibrate and save the anchored committee. DATA is as for inspect."""
    from bayes_llcm._distributed import joined
    from bayes_llcm.data.loading import as_paths
    from bayes_llcm.jobs import fitting

    paths, reading = as_paths(data), take_reading(flags)
    with joined(device) as device:
        _show(fitting.fit(paths, reading, out, fitting.Settings(device=device, **flags)))


@main.command()
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, required=True, help="The file to write.")
@options.labelling
@click.option("--format", type=options.FORMAT, default="csv")
@options.max_failures
@click.option(
    "--overwrite", is_flag=True, help="Replace --out even if predict did not write it, or you have edited it."
)
@options.running_a_model
def predict(model: Path, data: tuple[Path, ...], out: Path, device: str, **flags: Any) -> None:
    """Label DATA with MODEL, and say which items to review.

    DATA is a folder of photos, an .npz of features, or tables of images or points.
    """
    from bayes_llcm._distributed import joined
    from bayes_llcm.data.loading import as_paths
    from bayes_llcm.jobs import predicting
    from bayes_llcm.jobs.inputs import Sampling

    paths, reading = as_paths(data), take_reading(flags)
    sampling = Sampling(*(flags.pop(name) for name in ("points", "grid", "sample", "seed")))
    with joined(device) as device:
        _show(predicting.predict(model, paths, reading, out, sampling, predicting.Settings(device=device, **flags)))


@main.command()
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="The folder for answers, refits and exports.  [default: MODEL-review]")
@click.option("--order", type=click.Choice(["margin", "k-sigma", "information"]), default="margin")
@click.option("--audit", type=click.IntRange(0), default=300, help="Items in the random audit.")
@click.option("--exclude", metavar="CLASS", multiple=True, help="Leave it out of percent cover. Repeat it for several.")
@click.option("--model-version", type=int, metavar="N", help="An earlier refit, or 1 for MODEL.  [default: the newest]")
@click.option("--export", type=options.FORMAT, help="Write the results in this format, and start no server.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. With 0, any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@options.labelling
@options.max_failures
@options.running_a_model
@options.labels
def review(model: Path, data: tuple[Path, ...], export: str | None, port: int, no_browser: bool, **flags: Any) -> None:
    """Check MODEL's doubtful labels for DATA in a browser, refit, audit and export. DATA is as for predict."""
    from bayes_llcm.data.loading import as_paths
    from bayes_llcm.jobs.inputs import Sampling
    from bayes_llcm.review import command
    from bayes_llcm.review.session import Settings

    paths, reading = as_paths(data), take_reading(flags)
    sampling = Sampling(*(flags.pop(name) for name in ("points", "grid", "sample", "seed")))
    settings = Settings(model, paths, reading, sampling, **flags)
    if export is None:
        command.serve(settings, port, not no_browser, _show)
    else:
        _show(command.export(settings, export))


@main.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@options.tables
def download(tables: tuple[Path, ...], **flags: Any) -> None:
    """Fetch the images that Squidle+ or BenthicNet TABLES give as URLs into --images. Run it again to resume."""
    from bayes_llcm.data.loading import as_paths
    from bayes_llcm.jobs import downloading

    if flags["images"] is None:
        raise InputError("Name the folder for the images with --images.")
    summary, failures = downloading.download(as_paths(tables), take_reading(flags))
    _show("\n".join(failures), error=True)
    _show(summary)
    if failures:
        raise click.ClickException(f"{len(failures):,} images could not be fetched. Run it again to try those.")


@main.command()
@click.option("--clear", is_flag=True, help="Delete it. That costs only time.")
def cache(clear: bool) -> None:
    """Show the cache of features and training checkpoints."""
    from bayes_llcm.jobs import caching

    _show(caching.clear() if clear else caching.describe())
