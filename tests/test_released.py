"""A program written against a release keeps working: its names, parameters, flags and splits. Additions are fine.

Run as a script on a release's code, this file prints the record that tests/released/ keeps of it:

    PYTHONPATH=RELEASE python tests/test_released.py > tests/released/VERSION.json
"""

import dataclasses
import inspect
import json
import re
import tempfile
import warnings
from pathlib import Path

import click
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import BaseEstimator

import bayes_llcm as bl
from bayes_llcm.cli import main

RECORDS = sorted((Path(__file__).parent / "released").glob("*.json"))
SEEDS = (0, 1, 2**31)
NOT_CALLED = ("Comparison", "MemberStack", "Metrics", "Intervals")  # Users get these from other calls.
BASES = (ValueError, UserWarning, bl.ResultWarning, torch.nn.Module, BaseEstimator)


def parameters(function):
    """Each as "name", "name=default" or "*name"; those after a lone "*" are taken by keyword only."""
    found = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        if each.name != "self" and not each.name.startswith("_"):
            found.append(str(each.replace(annotation=each.empty)))
        if each.kind is each.POSITIONAL_ONLY and each.name != "self":
            found.append("/")
    return found


def breaks(released, present):
    """The released parameters that a call can no longer pass as it did, and the new ones that it would have to."""

    def position(listed, entry):
        return listed.index(entry) if entry in listed else len(listed)

    found = []
    for index, old in enumerate(released):
        # A parameter that had no default may gain one.
        new = next((each for each in present if old in (each, each.partition("=")[0])), None)
        by_position = index < position(released, "*")
        if old != "*" and (new is None or (by_position and present[index : index + 1] != [new])):
            found.append(old)
    return found + [each for each in present if "=" not in each and "*" not in each and each not in released]


def attributes(thing):
    """The public attributes that our own classes give a class or an object, with each method's parameters."""
    kind = thing if inspect.isclass(thing) else type(thing)
    names = {name for base in kind.__mro__ if base.__module__.startswith("bayes_llcm") for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    names |= set() if thing is kind else set(getattr(thing, "__dict__", ()))
    names -= {"set_score_request"}  # scikit-learn writes it into its estimators' subclasses.
    public = [name for name in names if not name.startswith("_") or name in ("__call__", "__len__", "__getitem__")]
    members = {name: getattr(kind, name, None) for name in sorted(public)}
    return {
        name: parameters(each) if inspect.isroutine(each) and callable(each) and name != "__getitem__" else None
        for name, each in members.items()
    }


def public_names():
    found = {}
    for name in bl.__all__:
        thing = getattr(bl, name)
        if inspect.isfunction(thing):
            found[name] = parameters(thing)
        elif inspect.isclass(thing):
            found[name] = None if issubclass(thing, Exception) or name in NOT_CALLED else parameters(thing)
            found |= {f"{name}.{attribute}": each for attribute, each in attributes(thing).items()}
            found |= {f"{name} is a {base.__name__}": None for base in BASES if issubclass(thing, base)}
    return found


def returned_names(folder):
    picker, y = np.random.default_rng(0), np.arange(60) % 2
    x = picker.normal(size=(60, 3)) + y[:, None]
    stack = bl.MemberStack.from_logits(x[:, :2] + picker.normal(size=(4, 60, 2)))
    np.savez(folder / "features.npz", features=x, labels=y)
    images = torch.rand(4, 1, 8, 8)
    returned = {
        "bootstrap()[metric]": bl.bootstrap(stack, y, resamples=10)["accuracy"],
        "estimate_cover()[class]": bl.estimate_cover(stack, np.arange(30), y[:30])[0],
        "evaluate()": bl.evaluate(stack, y),
        "evaluate_at_k()": bl.evaluate_at_k(stack, y),
        "fit_threshold()": bl.fit_threshold(stack, y, guarantee=False),
        "fit_threshold().per_class[0]": bl.fit_threshold(stack, y, guarantee=False).per_class[0],
        "k_sigma()": bl.k_sigma(stack),
        "LLCMClassifier().fit()": bl.LLCMClassifier(2, prior_scale=1).fit(x, y),
        "load_dataset()": bl.load_dataset(folder / "features.npz"),
        "load_standard_set()": bl.load_standard_set("mnist", "train", write_mnist(folder)),
        "sigma_curve()": bl.sigma_curve(stack, y),
        "tassi_evaluation_sets()": bl.tassi_evaluation_sets(images, [True] * 4, images, count=2),
    }
    return {
        f"{call}.{name}": each
        for call, result in returned.items()
        for name, each in (dict.fromkeys(result) if isinstance(result, dict) else attributes(result)).items()
    }


def write_mnist(folder):
    for kind, values in (("images", np.zeros((2, 28, 28))), ("labels", np.arange(2))):
        header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
        (folder / f"train-{kind}-idx{values.ndim}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    return folder


def flags():
    """Each command's options, and its arguments by position."""
    found, context = {}, click.Context(main)
    commands = {"bayes-llcm": main} | {name: main.get_command(context, name) for name in main.list_commands(context)}
    for name, command in commands.items():
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for parameter in command.params:
            about = parameter.to_info_dict()
            entry = {key: about.get(key) for key in ("default", "required", "nargs", "multiple", "is_flag")}
            entry |= {key: about["type"].get(key) for key in ("choices", "min", "max")}
            spellings = [f"argument {arguments.index(parameter) + 1}"] if parameter in arguments else about["opts"]
            for spelling in spellings + about["secondary_opts"]:
                given = {key: value for key, value in entry.items() if value is not None and value is not False}
                found[f"{name} {spelling}"] = json.loads(json.dumps(given, default=str))
    return found


def takes_as_before(flag, old, new):
    # Left open, these take the method's own setting, and the released 300 or fewer in a small survey.
    if (
        flag.endswith((" --members", " --inference", " --dropout-at", " --dropout-p", "review --audit"))
        and "default" not in new
    ):
        new = new | {"default": old.get("default")}
    return (
        all(old.get(key) == new.get(key) for key in ("default", "nargs", "is_flag"))
        and old.get("multiple", False) <= new.get("multiple", False)
        and old.get("required", False) >= new.get("required", False)
        and old.get("min", -np.inf) >= new.get("min", -np.inf)
        and old.get("max", np.inf) <= new.get("max", np.inf)
        and ("choices" not in new or ("choices" in old and set(old["choices"]) <= set(new["choices"])))
    )


def datasets(folder):
    """Uneven classes, photos and dives, listed out of order."""
    labels = [["sand", "coral", "Rock", "éponge"][row * row % 11 % 4] for row in range(90)]
    photos = [f"dive{photo % 7}_{photo}.png" for photo in (row * row % 47 for row in range(90))]
    paths = [f"folders/{label}/{row}.png" for row, label in enumerate(labels)]
    paths += [f"given/{'train' if row % 5 else 'test'}/{label}/{row}.png" for row, label in enumerate(labels)]
    for shade, path in enumerate([*paths, *(f"points/{photo}" for photo in sorted(set(photos)))]):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 90), shade).save(folder / path)
    rows = [f"{photo},{row},4,{label}\n" for row, (photo, label) in enumerate(zip(photos, labels, strict=True))]
    (table := folder / "points/table.csv").write_text("Name,Row,Column,Label\n" + "".join(rows), "utf-8")
    arrays = {"features": np.arange(180.0).reshape(90, 2), "labels": labels}
    np.savez(folder / "plain.npz", **arrays)
    np.savez(folder / "grouped.npz", **arrays, groups=np.arange(90) * 7 % 13)
    return {
        "class folders": bl.load_dataset(folder / "folders"),
        "class folders with a test split": bl.load_dataset(folder / "given"),
        "points by photo": bl.load_dataset(table),
        "points by dive": bl.load_dataset(table, group_pattern=r"dive(\d+)"),
        "npz": bl.load_dataset(folder / "plain.npz"),
        "npz with groups": bl.load_dataset(folder / "grouped.npz"),
    }


def splits(folder):
    """The items' names, and for each seed a letter an item: `-` for training, `v` for validation, `t` for test."""
    found, letters = {}, {"train": "-", "validation": "v", "test": "t"}
    for kind, data in datasets(folder).items():
        found[f"{kind}, names"] = " ".join(map(str, data.names))
        for seed in SEEDS:
            found[f"{kind}, seed {seed}"] = "".join(letters[split] for split in data.with_splits(seed).splits)
    return found


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text("utf-8"))


def assert_kept(released, present):
    assert [name for name in released if name not in present] == []
    broken = {name: breaks(old, present[name] or []) for name, old in released.items() if old is not None}
    assert {name: entries for name, entries in broken.items() if entries} == {}


def test_the_first_release_has_a_record():
    assert "0.1.0" in [path.stem for path in RECORDS]


def test_functions_classes_and_methods_take_the_calls_that_they_took(released):
    assert_kept(released["names"], public_names())


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_results_keep_their_documented_attributes(released, tmp_path):
    assert_kept(released["returned"], returned_names(tmp_path))


def test_commands_take_the_flags_that_they_took(released):
    old, new = released["flags"], flags()
    assert [flag for flag in old if flag not in new or not takes_as_before(flag, old[flag], new[flag])] == []
    commands = {flag.split()[0] for flag in old}
    assert [flag for flag in new if flag not in old and flag.split()[0] in commands and "required" in new[flag]] == []


def test_a_seed_gives_the_split_that_it_gave(released, tmp_path):
    assert splits(tmp_path) == released["splits"]


@pytest.mark.parametrize(
    ("present", "broken"),
    [
        ("x y=1 * k=2", ""),
        ("x=None y=1 z=0 k=2 * more=3", ""),
        ("y=1 x * k=2", "x y=1"),
        ("x * y=1 k=2", "y=1"),
        ("x y=5 * k=2", "y=1"),
        ("x y * k=2", "y=1 y"),
        ("x y=1", "k=2"),
        ("x y=1 * k=2 needed", "needed"),
    ],
)
def test_what_counts_as_a_break(present, broken):
    assert breaks(["x", "y=1", "*", "k=2"], present.split()) == broken.split()


if __name__ == "__main__":
    warnings.simplefilter("ignore", bl.ResultWarning)
    manual = "".join(path.read_text("utf-8") for path in (Path(bl.__file__).parents[1] / "docs").rglob("*.md"))
    manual += "".join(getattr(bl, name).__doc__ or "" for name in bl.__all__)
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", manual)))) | {"__len__", "classes_"}
    with tempfile.TemporaryDirectory() as scratch:
        returned = {
            name: each for name, each in returned_names(Path(scratch)).items() if name.split(".")[-1] in documented
        }
        record = {"names": public_names(), "returned": returned, "flags": flags(), "splits": splits(Path(scratch))}
    sections = [
        f'"{title}": {{\n' + ",\n".join(f" {json.dumps(name)}: {json.dumps(each)}" for name, each in entries.items())
        for title, entries in record.items()
    ]
    print("{" + "\n},\n".join(sections) + "\n}}")
