"""A new version of the model from the answers so far, made while the expert goes on."""

import threading
import traceback
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from bayes_llcm.data.keys import WHOLE
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.jobs.budgeting import Budget
from bayes_llcm.jobs.learning import learn
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.review.session import Session
from bayes_llcm.review.version import last_layer
from bayes_llcm.storage.labels import LabelSet


class Refitter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.running, self.message = False, ""

    def start(self) -> None:
        """Call it with the session's lock held."""
        if self.running:
            return
        labels, withheld = training_labels(self._session)
        self.running, self.message = True, "Starting"
        threading.Thread(target=self._run, args=(labels, withheld, len(self._session.answers)), daemon=True).start()

    def _run(self, labels: LabelSet, withheld: int, answers: int) -> None:
        try:
            before = self._accepted()
            number = self._refit(labels, answers)
            self.message = (
                f"Version {number} is ready. It accepts {self._accepted()} items, where the last took {before}."
            )
            if withheld:
                self.message += f" It leaves out {withheld:,} labels from the audit, or from held-out photos or dives."
        except Exception as error:  # The page must hear of it, and the review go on.
            self.message = f"The refit failed: {first_line(error)}"
            if not isinstance(error, InputError):
                traceback.print_exc()
        finally:
            self.running = False

    def _accepted(self) -> str:
        return f"{self._session.version.accepted[: self._session.items.surveyed].sum():,}"

    def _refit(self, labels: LabelSet, answers: int) -> int:
        session, base = self._session, self._session.base.predictive
        assert isinstance(base.method, AnchoredLLCM)
        budget = Budget(**base._about["budget"]) if base._about.get("budget") else None
        # Always from the first version, so that an answer since undone leaves no trace.
        learned = learn(
            last_layer(base).backbone, labels, base.method, budget, lambda step: setattr(self, "message", step)
        )
        with session.lock:
            number = session.store.new_version(session.base_id, answers)
        folder, items = session.version_folder(number), int((labels.table["split"] == "train").sum())
        predictive = learned.save(folder, dict(base._about) | {"scores": learned.scores(), "items": items})
        version = session.version_of(number, folder, predictive)
        with session.lock:
            session.version = version
        return number


def training_labels(session: Session) -> tuple[LabelSet, int]:
    """The model's labels as corrected, with the survey's and the answers; and how many of those may not train."""
    own, items = session.labels, session.items
    if own is None:
        raise InputError(
            "This model has no labelled items saved with it, so it cannot be refitted here. "
            "Models from bayes-llcm fit have them, except with --train-backbone."
        )
    label = np.where(session.given, items.column("label"), "")
    for item, answer in session.answers.items():
        label[item] = answer.label or ""
    rows = items.find(own.table["key"])
    changed = (own.table["split"] == "train").to_numpy() & (session.answered[rows] | (rows < items.surveyed))
    table = own.table.assign(label=np.where(changed, label[rows], own.table["label"]))

    new = np.flatnonzero((label != "") & (items.column("split") == ""))
    away = [item for item in session.store.items(session.space) if item.key in session.elsewhere]
    away = [item for item in away if session.elsewhere[item.key].label is not None]
    answers = [*map(session.answers.get, new.tolist()), *(session.elsewhere[item.key] for item in away)]
    records = [(item.key, item.digest, item.name, item.group, session.elsewhere[item.key].label) for item in away]
    columns = ["key", "digest", "name", "group", "label"]
    added = pd.concat([items.table.assign(label=label).iloc[new][columns], pd.DataFrame(records, columns=columns)])
    held_out = own.table[own.table["split"] != "train"]
    withheld = (added["digest"].isin(held_out["digest"]) | added["group"].isin(held_out["group"])).to_numpy()
    withheld = withheld | np.array([answer is not None and answer.queue == "audit" for answer in answers], dtype=bool)
    withheld[: len(new)] |= session.blind[new]
    # New points of a known photo share its group. Other photos stand alone, since a folder need not be a dive.
    group_of = dict(zip(own.table["digest"], own.table["group"], strict=True))
    added = added.assign(group=[group_of.get(each, each) for each in added["digest"]])
    table = pd.concat([table, added.assign(split="train", doubted=False, answered=True)], ignore_index=True)
    vectors = [torch.tensor(np.frombuffer(item.features, "<f4"))[None] for item in away]
    photos = [*own.photos, *(items.photos[item] for item in new), *[None] * len(away)]
    places = np.concatenate([own.places, items.places[new], np.tile(WHOLE, (len(away), 1))])
    kept = np.flatnonzero((table["label"] != "").to_numpy() & np.append(np.ones(len(own), dtype=bool), ~withheld))
    labels = replace(
        own,
        table=table.iloc[kept].reset_index(drop=True),
        photos=[photos[row] for row in kept],
        places=places[kept],
        features=torch.cat([own.features, items.features[new], *vectors])[kept],
    )
    return labels, int(withheld.sum())
