"""Runs the tutorials and GUIDES, or the pages named, and rewrites the output under each block, and the figures.

A `python` or `sh` block runs, and the `text` block after it is what it prints. A `py` or `console` block is only shown.
"""

import io
import re
import shlex
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import matplotlib
import pyro
from matplotlib import pyplot

import bayes_llcm as bl
from bayes_llcm.cli import main

TUTORIALS = Path(__file__).resolve().parent / "tutorials"
GUIDES = [TUTORIALS.parent / "guides" / name for name in ("llcm.md", "bnn.md")]
FIGURE = re.compile(r"\]\(figures/(\S+)\)")
_BLOCK = re.compile(r"(```(python|sh)\n(.*?)```\n)(?:\n```text\n.*?```\n)?", re.DOTALL)


def run(page: str, folder: Path) -> tuple[str, dict[str, Any]]:
    """Follows a tutorial in an empty folder. Returns the page with today's output, and the code's variables."""
    variables: dict[str, Any] = {"__name__": "__main__"}

    def with_output(block: re.Match[str]) -> str:
        with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("always", bl.ResultWarning)
            warnings.showwarning = _print_ours
            if block[2] == "python":
                exec(block[3], variables)
            else:
                for command in block[3].splitlines():
                    main(shlex.split(command, comments=True)[1:], prog_name="bayes-llcm", standalone_mode=False)
        output = re.sub(r" +\n", "\n", printed.getvalue()).strip("\n")
        return block[1] + (f"\n```text\n{output}\n```\n" if output else "")

    matplotlib.use("Agg")
    with chdir(folder), pyro.get_param_store().scope():
        page = _BLOCK.sub(with_output, page)
    pyplot.close("all")
    return page, variables


def _print_ours(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """The reader will see our warnings too. Those of other libraries come and go with their versions."""
    if issubclass(category, bl.ResultWarning):
        print(f"{category.__name__}: {message}")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]) if sys.argv[1:] else [*sorted(TUTORIALS.glob("*.md")), *GUIDES]:
        with tempfile.TemporaryDirectory() as scratch:
            page, _ = run(path.read_text("utf-8"), Path(scratch))
            for name in FIGURE.findall(page):
                shutil.copyfile(Path(scratch) / name, TUTORIALS / "figures" / name)
        path.write_text(page, "utf-8")
