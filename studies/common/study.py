"""Runs a study from its command line: once for each seed, and then writes its record, tables and figures."""

import argparse
import contextlib
import hashlib
import importlib.metadata
import json
import platform
import tempfile
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm._common.files import write_bytes
from bayes_llcm.backbones.preprocessing import Preprocessing
from common import digits, flags, records
from common.harness import hardware, say
from common.records import Figures, Result, Tables

Settings = TypeVar("Settings")
Pair = tuple[torch.Tensor, np.ndarray]
DATA = "Class folders, label tables, or an .npz of features. (default: scikit-learn's digits)"
_PACKAGES = ("bayes-llcm", "torch", "torchvision", "pyro-ppl", "arviz", "numpy", "scikit-learn")
_NEEDS = {"images": "images: class folders or a label table", "points": "a table of labelled points in photos"}


@dataclass(frozen=True)
class Run(Generic[Settings]):
    """What a study's `measure` gets: the settings and the seed, and the ways to its data.

    Attributes:
        earlier: This seed's results from the last such run, for a study that repeats only some of its `parts`.
        keep: Saves this seed's results so far, to be `earlier` should the run be stopped.
        scratch: A folder that is removed when the study ends.
    """

    settings: Settings
    seed: int
    flags: argparse.Namespace
    scratch: Path
    earlier: Result = field(default_factory=dict)
    keep: Callable[[Result], object] = id
    _figures: dict[str, Figure] = field(default_factory=dict)
    _digits: dict[Any, Path] = field(default_factory=dict)

    @property
    def fitting(self) -> dict[str, Any]:
        """Arguments for every method."""
        return {"seed": self.seed, "device": self.flags.device, "progress": True}

    @property
    def training(self) -> dict[str, Any]:
        """Arguments for a method that trains its backbone."""
        return self.fitting | {"checkpoint": self.flags.out / "networks"}

    def paths(self, needs: digits.Kind = "features", smoke_digits: int = 300) -> list[Path]:
        """--data, or else the digits in the form that the study needs."""
        if self.flags.data:
            return self.flags.data
        kind = (needs, smoke_digits if self.flags.budget == "smoke" else None)
        if kind not in self._digits:
            say("No --data, so this runs on scikit-learn's digits.")
            self._digits[kind] = digits.written(Path(tempfile.mkdtemp(dir=self.scratch)), *kind)
        return [self._digits[kind]]

    def load(self, needs: digits.Kind = "features", smoke_digits: int = 300, **reading: Any) -> bl.Items:
        """The data as it is. Any data will do for a study that needs "features"."""
        one_digit = {"patch_size": digits.SIDE} if needs == "points" and not self.flags.data else {}
        options: dict[str, Any] = one_digit | flags.reading(self.flags) | reading
        data = bl.load_dataset(self.paths(needs, smoke_digits), **options)
        if (needs == "images" and not data.has_pictures) or (needs == "points" and not data.patch_sizes):
            raise bl.InputError(f"{data.source} has no {needs}. For this study, --data must be {_NEEDS[needs]}.")
        return data

    def dataset(self, needs: digits.Kind = "features", smoke_digits: int = 300) -> bl.Items:
        """The data in three splits. Those that it lacks are drawn by the seed."""
        data = self.load(needs, smoke_digits).with_splits(self.seed)
        for reason, names in data.left_out.items():
            say(f"Left out: {len(names):,}. {reason}, such as {names[0]}")
        return data

    def features(self, data: bl.Items, backbone: str, **loading: Any) -> torch.Tensor:
        """From the backbone, unless the data holds features already. `loading` goes to `load_backbone`."""
        network = bl.load_backbone(backbone, seed=self.seed, **loading) if data.has_pictures else None
        return bl.extract_features(network, data.items, device=self.flags.device, progress=data.has_pictures)

    def splits(self, backbone: str, smoke_digits: int = 300, **loading: Any) -> list[Pair]:
        """The features and labels of train, validation and test."""
        data = self.dataset("features", smoke_digits)
        features = self.features(data, backbone, **loading)
        chosen = (np.flatnonzero(data.splits == split) for split in ("train", "validation", "test"))
        return [(features[rows], np.array(data.labels[rows].tolist())) for rows in chosen]

    def small_images(self, name: str) -> list[Pair]:
        """Train and test images in [0, 1], with the size and channels of the standard set `name`.

        They are --data, which may also be idx files. Without it they are that set, or at the smoke budget the digits.
        """
        folder = self.flags.data[0] if self.flags.data else None
        if any(folder.glob("*idx[13]?ubyte*")) if folder else self.flags.budget != "smoke":
            parts = (bl.load_standard_set(name, "train", folder), bl.load_standard_set(name, "test", folder))
            return [(part.images, part.labels) for part in parts]
        data, (side, channels) = self.dataset("images"), (28, 1) if "mnist" in name else (32, 3)
        unchanged = Preprocessing((side, side), mean=(0.0,) * channels, std=(1.0,) * channels)
        pixels = bl.extract_features(bl.Backbone(torch.nn.Flatten(), unchanged), data.items)
        images, is_test = pixels.unflatten(1, (-1, side, side)), data.splits == "test"
        chosen = map(np.flatnonzero, (~is_test, is_test))
        return [(images[rows], np.array(data.labels[rows].tolist())) for rows in chosen]

    def remembered(
        self,
        name: str,
        settings: object,
        data: Iterable[tuple[Any, Any]],
        work: Callable[[], Result],
        any_library: bool = False,
    ) -> Result:
        """The result of `work`, from the disk if it has been done with this seed, settings and (inputs, labels).

        A changed library gives a new result, unless `any_library` says that the old one holds.
        """
        identity = hashlib.sha256(repr((self.seed, settings)).encode())
        for source in () if any_library else sorted(Path(bl.__file__).parent.rglob("*.py")):
            identity.update(source.read_bytes())
        for inputs, labels in data:
            identity.update(inputs.contiguous().numpy().data)
            identity.update(repr(list(labels)).encode())
        path = self.flags.out / "networks" / f"{name}-{identity.hexdigest()[:24]}.json"
        with contextlib.suppress(OSError, ValueError):
            return json.loads(path.read_text())
        result = records.plain(work())
        records.write(path, result)
        return result

    def figure(self, name: str, figure: Figure) -> None:
        """Saves a figure that needs more than the record holds. The manual cannot show such a one."""
        self._figures[name if self.flags.seeds == 1 else f"{name}-seed{self.seed}"] = figure


def main(
    measure: Callable[[Run[Settings]], Result],
    budgets: Mapping[str, Settings],
    tables: Tables,
    figures: Figures,
    *,
    seeds: Mapping[str, int] | None = None,
    data: str = DATA,
    variant: Callable[[Settings], str] = lambda _: "",
    parts: Collection[str] = (),
    device: str | None = None,
) -> None:
    """The whole command line of a study, which takes its name and description from the script of `measure`.

    Args:
        measure: Does the work for one seed, and returns what it found.
        budgets: For "paper", "laptop" and "smoke", a frozen dataclass of settings. Each field is a flag, and
            `Annotated[int, "words"]` gives it its help.
        tables: From a record to Markdown, by title.
        figures: From a record to figures, by name.
        seeds: How many seeds each budget has, where that is not one.
        data: The help of --data.
        variant: From the settings to a word for the results' file names.
        parts: The settings that only choose which parts to repeat. See `Run.earlier`.
        device: The device of a study that runs on no other.
    """
    name, counts = Path(measure.__code__.co_filename).stem, dict.fromkeys(flags.BUDGETS, 1) | dict(seeds or {})
    parser = flags.parser(measure.__globals__["__doc__"], data, budgets, counts)
    given = parser.parse_args()
    if device and given.device not in ("auto", device):
        parser.error(f"This study runs only on the {device}. Leave out --device.")
    given.seeds, given.device = given.seeds or counts[given.budget], device or given.device
    defaults: Any = budgets[given.budget]
    try:
        if given.render:
            path, there = given.render, given.out / given.render.name
            if there.exists() and there.read_bytes() != path.read_bytes():
                raise bl.InputError(f"{there} is another result of that name. Choose another --out.")
        else:
            settings = replace(defaults, **flags.given_settings(given, defaults))
            stem = "-".join(filter(None, (name, given.name or variant(settings), given.budget)))
            path = _measured(measure, settings, given, _about(name, settings, given, parts), stem, bool(parts))
        if (record := records.read(path))["study"] != name:
            raise bl.InputError(f"{path} is a result of {record['study']}.py. Render it with that script.")
        print(records.render(record, given.out / path.stem, tables, figures))
        say(f"Wrote {given.out / path.stem}.*, and the figures beside them.")
    except (bl.InputError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Stopped. Run the same command to resume.\n")


def _about(name: str, settings: Any, given: argparse.Namespace, parts: Collection[str]) -> Result:
    """All that decides a result. A setting that names a file, as a backbone may, is known by the file's contents."""
    texts = [key for key, hint in typing.get_type_hints(type(settings)).items() if hint in (str, str | None)]
    chosen = {
        key: Path(value) if key in texts and value and Path(value).exists() else value
        for key, value in vars(settings).items()
        if key not in parts
    }
    about = {"study": name, "budget": given.budget, "seed": given.seed, "seeds": given.seeds}
    about |= {"data": given.data, "reading": flags.reading(given), "settings": chosen}
    return about | {
        "identity": records.identity_of(about | {"device": given.device}),
        "versions": {package: importlib.metadata.version(package) for package in _PACKAGES},
        "python": platform.python_version(),
        "hardware": hardware(given.device),
    }


def _measured(
    measure: Callable[[Run[Settings]], Result],
    settings: Settings,
    given: argparse.Namespace,
    about: Result,
    stem: str,
    has_parts: bool,
) -> Path:
    """Runs every seed, or those that a stopped run lacks. Returns the path of the record."""

    def keep(results: Result) -> Path:
        if taken := results.keys() & about.keys():
            raise ValueError(f"Every record has {min(taken)!r} already. Give that result another name.")
        by_seed[count] = results
        about["data"] = ", ".join(records.plain(given.data or list(run._digits.values()))) or None
        # Looked up each time, since another run may have taken the plain name meanwhile.
        path = records.place(given.out, stem, about["identity"])
        records.write(path, about | (results if given.seeds == 1 else {"by_seed": by_seed}))
        return path

    probe = given.out / f".{about['identity']}"  # A folder that cannot be written is refused before the work.
    write_bytes(probe, b"")
    probe.unlink(missing_ok=True)
    path = records.place(given.out, stem, about["identity"])
    by_seed = records.read(path)["by_seed"] if path.exists() else [{} for _ in range(given.seeds)]
    is_resumed = not has_parts and not all(by_seed)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(settings, given.seed, given, Path(scratch), keep=keep)
        for count in range(given.seeds):
            is_done = is_resumed and bool(by_seed[count])
            if given.seeds > 1:
                say(
                    f"Seed {given.seed + count}, {count + 1} of {given.seeds}" + ": kept from the stopped run" * is_done
                )
            if is_done:
                continue
            earlier = {key: value for key, value in by_seed[count].items() if key not in about}
            run = replace(run, seed=given.seed + count, earlier=earlier)
            path = keep(measure(run))
            while run._figures:
                name, figure = run._figures.popitem()
                records.save(figure, f"{path.with_suffix('')}-{name}")
    return path
