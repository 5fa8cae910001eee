"""The package as users get it: installed, imported, and as the README and the manual show it."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

import bayes_llcm as bl


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_compare_outside_the_checkout(project, tmp_path, origin):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(project / "bayes_llcm", source / "bayes_llcm")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(project / name, source)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    if origin == "git" and shutil.which("git") is None:
        pytest.skip("git is not installed.")
    venv.create(environment)
    folders = {name: sysconfig.get_path(name, "venv", {"base": environment}) for name in ("purelib", "scripts")}
    # It borrows this environment's libraries but not its .pth files, so it cannot see the checkout.
    (environment / folders["purelib"] / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        run(*pip, "wheel", *alone, "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run(*git, *step)
        package = f"git+{source.as_uri()}"
    python = shutil.which("python", path=folders["scripts"])
    run(python, "-m", "pip", "--disable-pip-version-check", "install", *alone, "--ignore-installed", package)
    shutil.rmtree(source, ignore_errors=True)
    offline = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"HF_HUB_OFFLINE": "1"}
    assert str(environment) in run(
        python, "-c", "import bayes_llcm; print(bayes_llcm.__file__)", cwd=tmp_path, env=offline
    )
    assert (environment / folders["purelib"] / "bayes_llcm/py.typed").exists()
    run(shutil.which("bayes-llcm", path=folders["scripts"]), "compare", "--out", "out", cwd=tmp_path, env=offline)
    methods = json.loads((tmp_path / "out/metrics.json").read_text())["methods"]
    assert min(method["tempered"]["accuracy"] for method in methods.values()) > 0.95
    assert "Use " in (tmp_path / "out/report.html").read_text()


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_the_readmes_example_runs(project):
    (example,) = re.findall(r"```python\n(.*?)```", (project / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    right = names["decision"].label == names["y_test"]
    assert right[names["decision"].accepted].mean() > right.mean() > 0.93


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


def test_the_manual_names_every_public_name(project):
    manual = "".join(path.read_text() for path in (project / "docs").glob("*.md"))
    assert [name for name in bl.__all__ if not re.search(rf"\b{name}\b", manual)] == []
