"""The `review` command."""

import socket
import threading
import webbrowser
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from bayes_llcm.cli import options
from bayes_llcm.cli.options import PATH, take_reading
from bayes_llcm.cli.printing import show_lines
from bayes_llcm.errors import InputError

if TYPE_CHECKING:
    from bayes_llcm.survey.review.options import ReviewOptions

_REMEMBERED = ("max_error", "among", "confidence", "audit", "k", "order", "exclude", "points", "grid", "area", "seed")
# Flags that other commands have too, and that mean more here.
_OWN_HELP = {
    "k": "Accept no label whose critical k is at or below this, whatever the audit finds.",
    "seed": "For random points, --sample and the audit's sample. Without it, each audit draws a seed of its own.",
    "machine_labels": "Which of the model's labels CoralNet will import as confirmed. Without it, the accepted ones "
    "once the survey is certified.",
}


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="The folder for answers, refits and exports.  [default: MODEL-review]")
@click.option("--max-error", type=float, metavar="SHARE", help="The most labels that may be wrong.  [default: 0.05]")
@click.option("--confidence", type=float, help="The chance that the certificate is true.  [default: 0.9]")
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
    help="The size of the audit's random sample.  [default: that which should save the most answers]",
)
@click.option("--exclude", metavar="CLASS", multiple=True, help="Leave it out of percent cover. Repeat it for several.")
@click.option("--model-version", type=int, metavar="N", help="A saved refit, or 1 for MODEL.  [default: the last used]")
@click.option("--annotator", metavar="NAME", help="Saved with each answer.  [default: the login name]")
@click.option("--forget-flags", is_flag=True, help="Drop the flags that the review remembers from earlier runs.")
@click.option("--export", type=options.FORMAT, help="Write the results in this format, and start no server.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. With 0, any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@options.labelling
@options.max_failures
@options.running_a_model
@options.labels
def review(model: Path, data: tuple[Path, ...], export: str | None, port: int, no_browser: bool, **flags: Any) -> None:
    """Take DATA to certified labels in a browser: teach MODEL, audit it, and answer the rest.

    DATA is as for predict. Run the same command to go on: the review remembers its answers and its flags.
    """
    from bayes_llcm.survey.export.outputs import LOCAL_FILES
    from bayes_llcm.survey.review.options import ReviewOptions

    if export is not None:
        is_idle = {
            "--port": port,
            "--no-browser": no_browser,
            "--machine-labels": flags["machine_labels"] != "none" and export != "coralnet",
            "--url-prefix": flags["url_prefix"] != LOCAL_FILES and export != "label-studio",
        }
        if idle := [flag for flag in is_idle if is_idle[flag]]:
            raise InputError(f"{idle[0]} changes nothing with --export {export}. Leave it out.")
    source = click.get_current_context().get_parameter_source
    given = {name: flags.pop(name) for name in (*_REMEMBERED, "machine_labels")}
    given = {name: value for name, value in given.items() if source(name) is not ParameterSource.DEFAULT}
    machine_labels = given.pop("machine_labels", None)
    settings = ReviewOptions(model, data, given | take_reading(flags), machine_labels=machine_labels, **flags)
    if export is None:
        serve(settings, port, not no_browser)
    else:
        write_export(settings, export)


def write_export(settings: "ReviewOptions", form: str) -> None:
    from bayes_llcm.survey.review import exporting, flow

    opened = flow.open_review(settings)
    with closing(opened.session.store):
        written = exporting.export(opened, form, settings.machine_labels)
    show_lines([*written.lines, *written.findings])


def serve(settings: "ReviewOptions", port: int, open_browser: bool) -> None:
    from bayes_llcm.survey.review import app, flow, guide

    try:
        listener = socket.create_server(("127.0.0.1", port))  # Before the wait for features.
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} ({error.strerror}). Leave out --port.") from error
    with listener:
        opened = flow.open_review(settings)
        server, link = app.create_server(opened, listener)
        show_lines([f"The aim: {opened.goal} are wrong.", *(each.text for each in guide.notices(opened))])
        show_lines([guide.progress(opened)[2], f"Answers are saved in {opened.session.folder}"])
        show_lines([f"Open {link}", "Press Ctrl+C to stop."])
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        server.run()


for option in review.params:
    if isinstance(option, click.Option) and option.name in _OWN_HELP:
        option.help, option.show_default = _OWN_HELP[option.name], False
