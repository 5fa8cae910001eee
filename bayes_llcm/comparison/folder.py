"""`Comparison`: the folder that `compare` writes, which a researcher can add a method to."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayes_llcm._files import write_bytes, write_csv, write_json
from bayes_llcm._labels import Label
from bayes_llcm._version import __version__
from bayes_llcm.comparison.items import listed, restored
from bayes_llcm.data.dataset import SPLITS, LabelledImages
from bayes_llcm.errors import InputError, check_choice, check_positive, first_line
from bayes_llcm.report.analysis import BASELINE, Findings, Run, as_record, examine, recommended
from bayes_llcm.report.page import TITLES, notes_of, render
from bayes_llcm.stack import MemberStack, check_stack, in_class_order, stack_digest

FORMAT_VERSION = 1
MANIFEST = "comparison.json"
_SCORED = SPLITS[1:]


@dataclass(eq=False)
class Comparison:
    """`Comparison.open(folder)` reads what `bayes-llcm compare` wrote.

    `data.part("train")` has the `items` and `labels` of a split, in the order of the stacks.
    """

    folder: Path
    data: LabelledImages
    _about: dict[str, Any] = field(repr=False)
    _runs: dict[str, list[Run]] = field(repr=False)

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None) -> "Comparison":
        """`images` is the data's folder, if it has moved."""
        folder = Path(folder)
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["version"] > FORMAT_VERSION:
                raise InputError(f"{folder} comes from a newer bayes_llcm. Upgrade to open it.")
            if images is not None and manifest["about"]["root"] is not None:
                manifest["about"]["root"] = str(Path(images).resolve())
            runs = {name: [_read_run(folder, run) for run in runs] for name, runs in manifest["methods"].items()}
            comparison = cls(folder, restored(manifest["data"], manifest["about"]), dict(manifest["about"]), runs)
            if not runs.get(BASELINE) or not all(runs.values()):
                raise ValueError("it lacks a method's stacks")
            for run in (run for each in runs.values() for run in each):
                comparison._aligned(run)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise InputError(
                f"Cannot read {folder / MANIFEST} ({first_line(error)}). Pass the --out folder of a finished compare."
            ) from error
        return comparison

    @property
    def classes(self) -> tuple[Label, ...]:
        return self._runs[BASELINE][0].test.classes

    @property
    def methods(self) -> tuple[str, ...]:
        return tuple(self._runs)

    def stacks(self, method: str, split: str = "test") -> list[MemberStack]:
        """The untempered stack of "validation" or "test", for each seed."""
        check_choice("method", method, self.methods)
        check_choice("split", split, _SCORED)
        return [getattr(run, split) for run in self._runs[method]]

    def add(
        self,
        name: str,
        *,
        validation: MemberStack | Sequence[MemberStack],
        test: MemberStack | Sequence[MemberStack],
        seconds: float | None = None,
    ) -> None:
        """Scores your method beside the others, and rewrites the report and metrics.json.

        Pass a stack for each split, or a list of them with one for each seed. The temperature is fitted
        here, as for every method. A name that you added before is replaced.
        """
        if not isinstance(name, str) or not name.strip() or name in (*TITLES, *TITLES.values()):
            raise InputError(f"name must be text, and not that of a built-in method: {name!r} will not do.")
        if seconds is not None:
            check_positive("seconds", seconds)
        validations, tests = ([*given] if isinstance(given, Sequence) else [given] for given in (validation, test))
        if len(validations) != len(tests) or not tests:
            raise InputError(
                f"Got {len(validations)} validation and {len(tests)} test stacks. Pass one of each a seed."
            )
        details = {} if seconds is None else {"seconds": float(seconds), "fit_seconds": float(seconds)}
        runs = [self._aligned(Run(*pair, details)) for pair in zip(validations, tests, strict=True)]
        # From the disk, so that what another process has added since `open` is kept.
        stored = Comparison.open(self.folder, images=self._about["root"])
        if not same_items(stored.data, self.data):
            raise InputError(f"{self.folder} now holds a comparison of other items. Open it again.")
        stored._runs[name] = runs
        stored._write()
        self._about, self._runs = stored._about, stored._runs

    def _aligned(self, run: Run) -> Run:
        stacks = []
        for split in _SCORED:
            check_stack(stack := getattr(run, split))
            if len(stack) != (items := len(self.data.part(split))):
                raise InputError(
                    f"The {split} stack has {len(stack)} items, and the split {items}. "
                    f"Predict comparison.data.part({split!r}).items."
                )
            if set(stack.classes) != set(self.classes):
                odd = next(
                    label
                    for label in (*stack.classes, *self.classes)
                    if (label in stack.classes) != (label in self.classes)
                )
                raise InputError(
                    f"The {split} stack and the comparison differ in the class {odd!r}. "
                    "Make the stack with classes=comparison.classes, its columns in that order."
                )
            stacks.append(in_class_order(stack, self.classes).using(temperature=1.0))
        return Run(stacks[0], stacks[1], run.details)

    def _write(self) -> dict[str, Findings]:
        """Stacks are named by content and the manifest comes after them, so a crash mixes no two runs."""
        findings = {name: examine(runs, self.data) for name, runs in self._runs.items()}
        page = render(findings, self.data, self._about)
        methods = {name: [self._write_run(name, run) for run in runs] for name, runs in self._runs.items()}
        data = self.data
        header = {"version": FORMAT_VERSION, "bayes_llcm": __version__}
        write_json(self.folder / MANIFEST, header | {"about": self._about, "data": listed(data), "methods": methods})
        write_csv(
            self.folder / "splits.csv",
            ["item", "label", "split"],
            zip(data.names, data.labels, data.splits, strict=True),
        )
        summary = {name: self._about[name] for name in ("data", "backbone", "seeds", "feature_seconds")} | {
            "classes": self.classes,
            "items": {split: len(data.part(split)) for split in SPLITS},
            "left_out": dict(data.left_out),
            "notes": notes_of(findings, self._about),
            "recommended": recommended(findings),
            "methods": as_record(findings),
        }
        write_json(self.folder / "metrics.json", header | summary)
        write_bytes(self.folder / "report.html", page.encode(errors="backslashreplace"))
        in_use = {run[split] for runs in methods.values() for run in runs for split in _SCORED}
        for path in (self.folder / "stacks").iterdir():
            if _STACK_FILE.fullmatch(path.name) and path.name not in in_use:
                path.unlink()
        return findings

    def _write_run(self, method: str, run: Run) -> dict[str, Any]:
        record: dict[str, Any] = {"details": run.details}
        for split in _SCORED:
            stack = getattr(run, split)
            content = stack_digest(stack)
            record[split] = f"{re.sub('[^a-z0-9]+', '-', method.lower())[:40]}.{split}.{content[:12]}.safetensors"
            stack.save(self.folder / "stacks" / record[split])
        return record


_STACK_FILE = re.compile(r"[a-z0-9-]+\.(validation|test)\.[0-9a-f]{12}\.safetensors")


def same_items(first: LabelledImages, second: LabelledImages) -> bool:
    return all(
        getattr(first, name).tolist() == getattr(second, name).tolist() for name in ("names", "labels", "splits")
    )


def _read_run(folder: Path, record: dict[str, Any]) -> Run:
    validation, test = (MemberStack.load(folder / "stacks" / Path(record[split]).name) for split in _SCORED)
    return Run(validation, test, dict(record["details"]))
