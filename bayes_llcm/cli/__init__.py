"""The command line: flags in, a workflow, and sentences out. The library loads late, so that --help is instant."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import bayes_llcm as bl
from bayes_llcm._version import __version__
from bayes_llcm.cli import options
from bayes_llcm.cli.cover import cover
from bayes_llcm.cli.options import PATH, take_reading
from bayes_llcm.cli.printing import show_lines
from bayes_llcm.cli.review import review
from bayes_llcm.comparison.next_step import flags_to_fit
from bayes_llcm.errors import InputError, ResultWarning
from bayes_llcm.methods.registry import BASELINE, METHODS, RECOMMENDED


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        show, shown = warnings.showwarning, set()

        def show_ours_once(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if not issubclass(category, ResultWarning):
                show(message, category, *where, **more)
            elif str(message) not in shown and _is_main_process():
                shown.add(str(message))
                show_lines([f"Warning: {message}"], error=True)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Image size")  # Pillow's, for photos that are within our limit.
            warnings.simplefilter("always", ResultWarning)
            warnings.showwarning = show_ours_once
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


def _is_main_process() -> bool:
    from bayes_llcm._common.distributed import is_main_process

    return is_main_process()


@contextmanager
def _running(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields a workflow's keywords. Under torchrun, only the first process gets past the workflow."""
    from bayes_llcm._common.distributed import command_processes

    reading = take_reading(flags)
    with command_processes(flags["device"]) as device:
        yield flags | reading | {"device": device, "progress": _is_main_process()}


@main.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.tables
@options.labels
def inspect(data: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Say what DATA holds and what is wrong with it, in seconds.

    DATA is class folders, an .npz of features, or one or more label tables. The images need not be there.
    """
    from bayes_llcm.cli import wording

    found = bl.inspect_dataset(data, **take_reading(flags))
    show_lines([json.dumps(vars(found), indent=1)] if as_json else wording.inspection(found))


@main.command()
@click.argument("data", nargs=-1, type=PATH)
@click.option("--out", type=PATH, default="runs/compare", help="The folder for the results.")
@click.option(
    "--methods",
    metavar="NAMES",
    multiple=True,
    callback=options.split_names,
    help=f"Some of {', '.join(METHODS)}, with commas between.  "
    f"[default: {','.join(name for name, entry in METHODS.items() if entry.compared)}]",
)
@options.fitting
@click.option("--seeds", type=click.IntRange(1), default=1, help="How many times to fit, on the same split.")
@click.option(
    "--unseen",
    metavar="CLASS",
    multiple=True,
    help="Leave this class out of training, and report how well each method notices it. Repeat it for several.",
)
@click.option(
    "--shift",
    "shifted",
    type=click.Choice(["blur", "haze", "noise"]),
    multiple=True,
    help="Also score the test images under this corruption, at three severities. Repeat it for several.",
)
@click.option(
    "--average",
    type=click.Choice(["auto", "probs", "logits"]),
    default="auto",
    help="What is averaged over a method's members. With auto, the validation images choose.",
)
def compare(data: tuple[Path, ...], **flags: Any) -> None:
    """Fit several methods on DATA, score them, and write a report.

    DATA is as for inspect. Without it, the pixels of scikit-learn's digits are used.
    """
    from bayes_llcm.cli import wording

    flags |= {"settings": options.take_settings(flags), "unseen": flags["unseen"] or None}
    with _running(flags) as keywords:
        comparison = bl.compare(data or None, **keywords)
        show_lines(wording.comparison(comparison, flags["out"], _arguments_for_fit(comparison.recommended)))


def _arguments_for_fit(method: str) -> list[str]:
    """The data and flags of this run of `compare` with which `fit` makes the same model."""
    if method not in METHODS:
        return []
    context = click.get_current_context()
    chosen = flags_to_fit(method, context.params["backbone"])
    arguments = [*map(str, context.params["data"] or ["DATA"]), *chosen]
    for option in fit.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        applies = options.METHOD_OF.get(name, method) == method and (name, method) != ("members", BASELINE)
        if is_given and applies and name not in ("data", "out", "sample"):
            values = context.params[name] if option.multiple else [context.params[name]]
            arguments += [
                each for value in values for each in [option.opts[0], str(value)][: 1 if value is True else 2]
            ]
    return arguments


@main.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder for the model.")
@click.option(
    "--method",
    type=options.METHOD,
    help=f"How the model's members are made. Run compare to see which suits your data.  [default: {RECOMMENDED}]",
)
@options.fitting
@click.option("--max-error", type=float, metavar="SHARE", help="The most error among accepted items, such as 0.05.")
@click.option("--estimate", is_flag=True, help="Hold nothing out for --max-error, and give no guarantee.")
@click.option("--train-backbone", is_flag=True, help="As --tune, for the whole backbone. It is slow without a GPU.")
@click.option("--epochs", type=click.IntRange(1), help="Of the tuning.  [default: 3; 10 for an untrained backbone]")
def fit(data: tuple[Path, ...], **flags: Any) -> None:
    """Fit, calibrate and save a model. DATA is as for inspect."""
    from bayes_llcm.cli import wording

    flags["settings"] = options.take_settings(flags)
    with _running(flags) as keywords:
        show_lines(wording.fit(bl.fit_survey(data, **keywords), not flags["estimate"], flags["out"]))


@main.command()
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, required=True, help="The file to write. It may be a pipe, such as /dev/stdout.")
@options.labelling
@click.option(
    "--format",
    type=options.FORMAT,
    default="csv",
    help="csv is a table, with the ids for BIIGLE and Squidle+. coralnet is for CoralNet and its Toolbox, and needs "
    "--machine-labels to deliver predictions. label-studio is JSON tasks.",
)
@options.max_failures
@click.option(
    "--overwrite", is_flag=True, help="Replace --out even if predict did not write it, or you have edited it."
)
@options.running_a_model
@options.merge
def predict(model: Path, data: tuple[Path, ...], backbone: str | None, **flags: Any) -> None:
    """Label DATA with MODEL, and say which items to review.

    DATA is a folder of photos, an .npz of features, or tables of images, points or boxes. The classes are the model's,
    or those that --merge joins them into.
    """
    from bayes_llcm._common.files import is_standard_output
    from bayes_llcm.cli import wording

    with _running(flags) as keywords:
        predictive = bl.load(model, None if backbone is None else bl.load_backbone(backbone))
        counts, out = bl.predict_survey(predictive, data, **keywords), flags["out"]
        threshold = None if "merge" in keywords else predictive.threshold
        show_lines(wording.prediction(counts, threshold, flags["k"], out), error=is_standard_output(out))


main.add_command(review)
main.add_command(cover)


@main.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@click.option("--images", type=PATH, help="The folder to save them in.  [required]")
@options.table_contents
def download(tables: tuple[Path, ...], images: Path | None, **flags: Any) -> None:
    """Fetch the images that TABLES give as URLs, as Squidle+ does, into --images. Run it again to resume."""
    from bayes_llcm.datasets.download import download
    from bayes_llcm.datasets.reader import as_paths

    if images is None:
        raise InputError("Name the folder for the images with --images.")
    for role in ("label", "split", "x", "y", "width", "height"):
        if (flags[f"{role}_column"] or "none").lower() != "none":  # "none" may be what lets the table be read.
            raise InputError(f"--{role}-column changes nothing here: download needs only the URLs. Leave it out.")
    done = download(as_paths(tables), images, take_reading(flags))
    show_lines(done.failures, error=True)
    show_lines([f"Downloaded {done.fetched:,} images to {images}; {done.present:,} were there already."])
    if done.failures:
        raise click.ClickException(f"{len(done.failures):,} images could not be fetched. Run it again to try those.")


@main.command()
@click.option("--clear", is_flag=True, help="Delete it. That costs only time.")
def cache(clear: bool) -> None:
    """Show the cache of features and training checkpoints."""
    from bayes_llcm._common.files import cache_folder
    from bayes_llcm.datasets.cache import cached_files

    kinds = cached_files()
    lines = [f"{cache_folder()} (set BAYES_LLCM_CACHE to move it)"]
    for kind, files in kinds.items():
        size = sum(file.stat().st_size for file in files) / 2**20
        lines.append(f"  {'Deleted ' * clear}{kind}: {size:,.1f} MiB in {len(files)} files")
        for file in files if clear else ():
            file.unlink(missing_ok=True)
    show_lines(lines)
