"""The `cover` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bayes_llcm as bl
from bayes_llcm.cli import options
from bayes_llcm.cli.options import PATH, take_reading
from bayes_llcm.cli.printing import show_lines

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 60


@click.command()
@click.argument("labels", nargs=-1, required=True, type=PATH)
@click.option("--by", metavar="COLUMN", multiple=True, help="Such as site or year. Repeat it for their combinations.")
@click.option("--versus", metavar="VALUE", help="A site or year of --by. Gives each other one minus this one.")
@click.option(
    "--unit",
    metavar="COLUMN",
    multiple=True,
    help="The replicates.  [default: transect, if there is such a column and it is not in --by; else photo]",
)
@click.option(
    "--exclude",
    metavar="CLASS",
    multiple=True,
    help="Leave it out of percent cover. Repeat it for several.  [default: those that the reviews excluded]",
)
@click.option("--out", type=PATH, help="A folder for the tables and figures.")
@options.labels
@options.table_contents
def cover(labels: tuple[Path, ...], **flags: Any) -> None:
    """Estimate each class's cover of the seabed, by site or year, with 90% intervals.

    LABELS are reviews' folders, or tables of labels. The photos are not needed.
    """
    reading, flags["exclude"] = take_reading(flags), flags["exclude"] or None
    show_lines(list(_lines(bl.survey_cover(labels, **flags, **reading), flags["versus"], flags["out"])))


def _lines(table: "pd.DataFrame", versus: str | None, out: Path | None) -> Iterator[str]:
    value, form = ("share", "{:.1%}") if versus is None else ("difference", "{:+.1%}")
    what = "Cover" if versus is None else f"Cover minus that of {versus}"
    yield f"{what}, with 90% intervals. Each {table.attrs['unit']} is a replicate."
    if excluded := table.attrs["excluded"]:
        yield f"Left out of the shares and their total: {', '.join(excluded)}."
    marks = {note: f"[{number}]" for number, note in enumerate(filter(None, table["note"].unique()), 1)}
    groups = table.index // table["class"].nunique()
    by_name = table.iloc[sorted(table.index, key=lambda row: (groups[row], table["class"][row]))[:_MOST_ROWS]]
    shown = by_name.drop(columns=["replicates", "se", "count", "raw_share", "audited"], errors="ignore")
    cells = {name: shown[name].map(form.format).where(shown[name].notna(), "-") for name in (value, "low", "high")}
    shown = shown.assign(**cells, note=shown["note"].map(marks | {"": ""}))
    yield from (
        line.rstrip() for line in (shown if marks else shown.drop(columns="note")).to_string(index=False).splitlines()
    )
    if len(table) > _MOST_ROWS:
        yield f"... and {len(table) - _MOST_ROWS:,} more rows{'.' if out else ', which --out FOLDER writes.'}"
    yield from (f"{mark} {note}" for note, mark in marks.items())
    if out is not None:
        yield f"Wrote {', '.join(sorted(path.name for path in out.glob('[!.]*')))} in {out}"
