"""Progress with time left, on standard error."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str, shown: bool) -> tqdm:
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        disable=not shown,
        delay=0.5,
        # A log file wants a line now and then, not ten a second.
        mininterval=0.2 if shown and sys.stderr.isatty() else 5,
        bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt}{unit}, {remaining} left" if total else None,
    )


def say(step: str, shown: bool) -> None:
    if shown:
        print(step, file=sys.stderr, flush=True)
