"""The package as users get it: installed, imported, and as the README and the manual show it."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]


def copy_of(project, source):
    shutil.copytree(project / "bayes_llcm", source / "bayes_llcm")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(project / name, source)
    return source


def install(package, environment):
    """Into a new environment. Returns its folders of libraries and of scripts."""
    venv.create(environment)
    libraries, scripts = (
        Path(sysconfig.get_path(name, "venv", {"base": environment})) for name in ("purelib", "scripts")
    )
    # It borrows this environment's libraries but not its .pth files, so it cannot see the checkout.
    (libraries / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(shutil.which("python", path=scripts), *PIP[1:], "install", *ALONE, "--ignore-installed", package)
    return libraries, scripts


@pytest.fixture(scope="module")
def from_wheel(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *ALONE, "--wheel-dir", folder, copy_of(project, folder / "source"))
    shutil.rmtree(folder / "source")
    return install(*folder.glob("*.whl"), folder / "environment")


def test_an_install_runs_compare_outside_the_checkout(from_wheel, tmp_path):
    libraries, scripts = from_wheel
    offline = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"HF_HUB_OFFLINE": "1"}
    where = "import bayes_llcm; print(bayes_llcm.__file__)"
    assert str(libraries) in run(shutil.which("python", path=scripts), "-c", where, cwd=tmp_path, env=offline)
    assert (libraries / "bayes_llcm/py.typed").exists()
    run(
        shutil.which("bayes-llcm", path=scripts),
        "compare",
        "--members",
        "10",
        "--out",
        "out",
        cwd=tmp_path,
        env=offline,
    )
    methods = json.loads((tmp_path / "out/metrics.json").read_text())["methods"]
    assert min(method["tempered"]["accuracy"] for method in methods.values()) > 0.95
    assert "Use " in (tmp_path / "out/report.html").read_text()


@pytest.mark.skipif(shutil.which("git") is None, reason="git is not installed.")
def test_an_install_from_git_is_the_wheels_byte_for_byte(project, from_wheel, tmp_path):
    def contents(libraries):
        paths = [*libraries.glob("bayes_llcm/**/*"), *libraries.glob("bayes_llcm-*/entry_points.txt")]
        files = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(libraries): path.read_bytes() for path in files}

    source = copy_of(project, tmp_path / "source")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *step)
    libraries, scripts = install(f"git+{source.as_uri()}", tmp_path / "environment")
    assert contents(libraries) == contents(from_wheel[0])
    assert "compare" in run(shutil.which("bayes-llcm", path=scripts), "--help", cwd=tmp_path)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_the_readmes_example_runs(project):
    (example,) = re.findall(r"```python\n(.*?)```", (project / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    right = names["decision"].label == names["y_test"]
    assert right[names["decision"].accepted].mean() > right.mean() > 0.93


@pytest.mark.slow
def test_help_needs_no_torch_and_a_fit_needs_no_arviz_hub_or_pyro():
    script = """
import sys
from bayes_llcm.cli import main
main(["compare", "--help"], standalone_mode=False)
assert "torch" not in sys.modules
import bayes_llcm as bl
[getattr(bl, name) for name in bl.__all__]
assert not {"arviz", "pyro", "timm", "transformers", "huggingface_hub", "matplotlib.pyplot"} & set(sys.modules)
"""
    assert "--backbone" in run(sys.executable, "-c", script)
