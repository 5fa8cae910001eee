import gc
import re
import runpy
import socket
import sys
from functools import cache, partial, partialmethod

import pytest
from common import records
from pyro.infer import NUTS

import bayes_llcm as bl


def run_study(script, out, *flags, draw=False):
    """Runs a script as its command line does, with no network. Checks its files, and returns its record."""
    with pytest.MonkeyPatch.context() as patch:
        if not draw:  # The figures are still made, but saving them takes most of a short run.
            patch.setattr(records, "save", lambda *_: None)
        # tests/methods shows that these converge. Here they need only run.
        patch.setattr(NUTS, "__init__", partialmethod(NUTS.__init__, max_tree_depth=3))
        patch.setattr(bl, "LastLayerBNN", partial(bl.LastLayerBNN, steps=20))
        patch.setattr(gc, "collect", lambda: 0)  # Before each timing it would walk every module that the tests import.
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("The study reached for the network."))
        patch.setattr(sys, "argv", list(map(str, [script, "--budget", "smoke", "--out", out, *flags])))
        runpy.run_path(str(script), run_name="__main__")
    path = max(out.glob(f"{script.stem}*.json"), key=lambda path: path.stat().st_mtime_ns)
    record = records.read(path)
    assert record["budget"] == "smoke"
    assert record["settings"]
    assert "torch" in record["versions"]
    markdown, latex = (path.with_suffix(suffix).read_text("utf-8") for suffix in (".md", ".tex"))
    assert 0 < markdown.count("\n| --- |") == latex.count(r"\toprule")
    assert not re.search(r"\b(nan|None)\b", markdown)
    assert not draw or all(any(out.glob(f"{path.stem}-*.{kind}")) for kind in ("png", "pdf"))
    return record


@pytest.fixture
def smoke(project, tmp_path):
    """The record of a study that is run with some flags."""
    return lambda study, *flags: run_study(project / "studies" / f"{study}.py", tmp_path, *flags)


@pytest.fixture(scope="session")
def on_digits(project, tmp_path_factory):
    """The record of a study that is run with no flag but the budget. Each is run once."""
    out = tmp_path_factory.mktemp("studies")
    return cache(lambda study: run_study(project / "studies" / f"{study}.py", out, draw=True))
