"""A study's result on disk: its JSON record, and the tables and figures that are made from the record alone."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm._common.files import write_bytes
from common import latex, plots
from common.seeds import merged

Result = dict[str, Any]
Tables = Callable[[Result], dict[str, str]]
Figures = Callable[[Result], dict[str, Figure]]
_SAMPLED_BYTES = 1 << 16


def read(path: Path) -> Result:
    """What `tables` and `figures` get: the seeds' results merged, and under "by_seed" each one's own."""
    try:
        record = json.loads(path.read_bytes())
        by_seed = record.get("by_seed", [record])
        return {"study": record["study"]} | record | merged(by_seed) | {"by_seed": by_seed}
    except (ValueError, KeyError, TypeError) as error:
        raise bl.InputError(f"{path} is not a study's result. Pass the JSON file that a study wrote.") from error


def write(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(plain(value), separators=(",", ":")) + "\n").encode())


def render(record: Result, stem: Path, tables: Tables, figures: Figures) -> str:
    """Writes Markdown, LaTeX, PNG and PDF files whose names start with `stem`. Returns the Markdown."""
    sections = tables(record)
    markdown = "\n\n".join(f"## {title}\n\n{section}" for title, section in sections.items()) + "\n"
    write_bytes(Path(f"{stem}.md"), markdown.encode())
    write_bytes(Path(f"{stem}.tex"), latex.document(sections, stem.name).encode())
    with plots.style():
        for name, figure in figures(record).items():
            save(figure, f"{stem}-{name}")
    return markdown


def save(figure: Figure, stem: str) -> None:
    write_bytes(Path(f"{stem}.png"), plots.png(figure))
    write_bytes(Path(f"{stem}.pdf"), plots.pdf(figure))


def place(folder: Path, name: str, identity: str) -> Path:
    """Where a result goes. If the plain name holds anything else, the identity is added to it."""
    short, long = folder / f"{name}.json", folder / f"{name}-{identity}.json"
    is_taken = short.exists() and f'"identity":"{identity}"'.encode() not in short.read_bytes()
    return long if is_taken or long.exists() else short


def identity_of(inputs: Mapping[str, Any]) -> str:
    """The same for the same settings and files, wherever the files lie."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=_contents).encode()).hexdigest()[:12]


def _contents(path: Path) -> str:
    """A digest of a whole file; of a folder, which may be huge, each file's name, size and beginning."""
    if path.is_file():
        with path.open("rb") as file:
            return path.name + hashlib.file_digest(file, "sha256").hexdigest()
    found = hashlib.sha256(repr(path.resolve().name).encode())
    for inner in sorted(filter(Path.is_file, path.rglob("[!.]*"))):
        if inner.suffix != ".pyc":
            with inner.open("rb") as file:
                found.update(repr((inner.relative_to(path).as_posix(), inner.stat().st_size)).encode())
                found.update(file.read(_SAMPLED_BYTES))
    return found.hexdigest()


def plain(value: Any) -> Any:
    """As JSON holds it. Numbers keep six digits, and a path only its last part."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value.resolve().name if isinstance(value, Path) else value
