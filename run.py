"""Sets up .venv beside this file, then runs a bayes-llcm command in it, or the tests.

python run.py compare photos --out runs/photos
python run.py test
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parent
ENVIRONMENT = PROJECT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(extra: str) -> None:
    """Installs on the first run, and again when the requirements change or the folder moves."""
    wanted = hashlib.sha256((PROJECT / "pyproject.toml").read_bytes() + os.fsencode(PROJECT)).hexdigest()
    stamp = ENVIRONMENT / f"installed{extra}"
    if stamp.is_file() and stamp.read_text() == wanted and PYTHON.exists():
        return
    print(f"Installing into {ENVIRONMENT}. The first time, this takes a few minutes.", file=sys.stderr)
    if not PYTHON.exists() or subprocess.call([PYTHON, "-m", "pip", "--version"], stdout=subprocess.DEVNULL):
        venv.create(ENVIRONMENT, with_pip=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extra}"]
    if subprocess.call([PYTHON, *install], cwd=PROJECT, stdout=sys.stderr):
        sys.exit("The install failed: see pip's message above, then run this again.")
    stamp.write_text(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("bayes_llcm needs Python 3.11 or later.")
    if arguments[:1] == ["test"]:
        set_up("[dev]")
        if not any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))):
            # If this fails, the browser's tests skip and say why.
            subprocess.call([PYTHON, "-m", "playwright", "install", "--only-shell", "chromium"])
        # A worker that runs out of tests takes over some of another's, so all end together.
        in_parallel = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
        return subprocess.call([PYTHON, "-m", "pytest", *in_parallel, *arguments[1:]], cwd=PROJECT)
    set_up("")
    return subprocess.call([PYTHON, "-m", "bayes_llcm", *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
