"""Files of earlier formats, brought up to date as they are read. The rest of the package knows only today's.

A model's versions: 2 adds a backbone's recipe of features. 3 has relative paths, a scale for each feature where they
differ, the training items' fingerprints, the warnings of a fit that did not converge, and of a tuned backbone only the
weights that changed.
"""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from bayes_llcm._common.labels import is_empty_text

Record = dict[str, Any]
Tensors = dict[str, torch.Tensor]
# From the names that members' fields had before version 3 to today's.
_RENAMED = {"moved": "chains", "behind_prior": "prior_chosen_on", "settled_on": "converged_on"}


def upgraded_model(model: Record, tensors: Tensors, version: int) -> tuple[Record, Tensors]:
    if version >= 3:
        return model, tensors
    model = {"labels": None, "not_saved": {}, "convergence_warnings": [], "attachment_root": "."} | model
    model["about"] = {"patch_sizes": [], "rare_classes": []} | model["about"]
    model["classes"] = named_classes(model["classes"])
    model["members"] = _members(model["members"], model["settings"].get("seed", 0))
    return model, {_tensor_name(name): values for name, values in tensors.items()}


def _members(record: Record, seed: int) -> Record:
    if "parts" in record:
        return record | {"parts": [_members(part, seed) for part in record["parts"]]}
    # Where a checkpoint lacked its pooler, version 1 drew one from the fit's seed, and hashed and saved that too.
    backbone = {"recipe": None, "revision": None, "holds_random_pooler": True, "pooler_seed": seed} | record["backbone"]
    if record["kind"] in (
        "posterior",
        "chains",
        "committee",
        "drawn",
    ):  # The draws were not always kept with their prior.
        record = {"model": None, "latents": {}, "prior_scales": {}} | record
    return {_RENAMED.get(name, name): value for name, value in record.items()} | {"backbone": backbone}


def _tensor_name(name: str) -> str:
    top, _, rest = name.partition("/")
    field, slash, key = rest.partition("/")
    return f"{top}/{_RENAMED[field]}{slash}{key}" if field in _RENAMED else name


def named_classes(classes: list[Any]) -> list[Any]:
    """A model or stack could once have a class without a name. It is now called by its text in quotes."""
    return [repr(label) if is_empty_text(label) else label for label in classes]


def relative_to_model(path: str, saved_in: str) -> str:
    """Before version 3, a model's labels held absolute paths, beside the folder that the model was `saved_in`."""
    has_moved = saved_in and not Path(path).exists() and Path(path).anchor == Path(saved_in).anchor
    return os.path.relpath(path, saved_in) if has_moved else path


def upgraded_comparison(manifest: Record) -> Record:
    """Version 2 adds shifted and unfamiliar sets. Before, the only unfamiliar items were those of unseen classes."""
    about: Record = {"posterior": "bnn", "unseen": [], "features": None, "content": None, "shifted": {}, "sets": None}
    about |= {"average": None, "unfamiliar": ["unseen classes"] * bool(manifest["about"].get("unseen"))}
    for trial in (trial for trials in manifest["methods"].values() for trial in trials):
        trial.setdefault("shifted", {})
        if aurocs := trial["details"].pop("unseen_auroc", None):
            trial["details"]["unfamiliar"] = {
                "unseen classes": {f"auroc_{name}": each for name, each in aurocs.items()}
            }
    return manifest | {"about": about | manifest["about"]}


def with_regions_marked(entries: list[Record]) -> list[Record]:
    """A comparison of version 1 may not say which boxes are regions. Patches all have one size, and regions many."""
    sides = [tuple(box[2] - box[0] for box in entry.get("boxes", ()) if box) for entry in entries]
    (commonest, most), (_, next_most), *_ = [*Counter(filter(None, sides)).most_common(2), ((), 0), ((), 0)]
    of_patches = commonest if most > 2 * next_most else None
    return [{"region": bool(own) and own != of_patches} | entry for entry, own in zip(entries, sides, strict=True)]


# What each version of a review's answers.sqlite added. A file is brought up to date by the steps that it lacks.
REVIEW_STEPS = (
    (
        """CREATE TABLE answers (
            id INTEGER PRIMARY KEY, batch INTEGER NOT NULL, key TEXT NOT NULL, label TEXT, queue TEXT NOT NULL,
            version INTEGER NOT NULL, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, undone TEXT)""",
        "CREATE INDEX answers_by_key ON answers (key)",
        "CREATE INDEX answers_by_batch ON answers (batch)",
        """CREATE TABLE items (
            key TEXT, space TEXT, digest TEXT, name TEXT, site TEXT, features BLOB, PRIMARY KEY (key, space))""",
        "CREATE TABLE versions (number INTEGER PRIMARY KEY, base TEXT NOT NULL, answers INTEGER NOT NULL)",
    ),
    (
        "ALTER TABLE answers ADD COLUMN audit INTEGER",
        """CREATE TABLE audits (
            number INTEGER PRIMARY KEY AUTOINCREMENT, base TEXT NOT NULL, version INTEGER NOT NULL,
            survey TEXT NOT NULL, max_error REAL NOT NULL, among TEXT NOT NULL, confidence REAL NOT NULL,
            seed INTEGER NOT NULL, size INTEGER NOT NULL, roles BLOB NOT NULL)""",
        "CREATE TABLE chosen (base TEXT PRIMARY KEY, version INTEGER NOT NULL)",
    ),
    (
        "ALTER TABLE answers ADD COLUMN annotator TEXT",
        "ALTER TABLE answers ADD COLUMN suggested TEXT",
        "ALTER TABLE answers ADD COLUMN doubt REAL",
        "ALTER TABLE audits ADD COLUMN stated_confidence REAL NOT NULL DEFAULT 0.9",
        "ALTER TABLE audits ADD COLUMN chosen_size INTEGER",
        "ALTER TABLE audits ADD COLUMN k REAL",
        "CREATE TABLE notes (topic TEXT NOT NULL, key TEXT NOT NULL, value, PRIMARY KEY (topic, key))",
    ),
)
