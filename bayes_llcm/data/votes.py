"""From a row for each label to a row for each item."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_llcm.data.items import MACHINE, NOBODY, PERSON, Items
from bayes_llcm.data.tables.layouts import BENTHICNET

UNLABELLED, BY_MACHINE, TIED = "Without a label", "Labelled by a machine", "Its labels are tied"


def vote(rows: Items, item_of: np.ndarray) -> Items:
    """An item takes its Primary label, or else the majority of people's labels. Machines have no vote.

    `item_of` numbers the rows' items from 0. Each item is its winning row, with the label "" if there is no winner.
    """
    labels, names = pd.factorize(rows.labels)
    authority = np.where((names != "")[labels], rows.authority, NOBODY).astype(np.int8)
    highest = np.zeros(item_of.max() + 1, dtype=np.int8)
    np.maximum.at(highest, item_of, authority)
    if np.array_equal(item_of, np.arange(len(rows))):  # A row for each item, as in most tables.
        winners, tied = rows, np.zeros(len(rows), dtype=bool)
    else:
        chosen, tied = _majority(item_of, labels, np.flatnonzero(authority == highest[item_of]))
        winners, labels = rows[chosen], labels[chosen]
    if any(layout.startswith(BENTHICNET.name) for layout in rows.provenance.layouts):  # It writes a tie as one list.
        tied |= np.array([name.startswith("[") for name in names])[labels]
    return replace(winners, labels=np.where((highest >= PERSON) & ~tied, winners.labels, ""), authority=highest)


def with_label_problems(items: Items) -> Items:
    """After the vote, for work that needs labels: having none becomes an item's problem."""
    reasons = np.array([UNLABELLED, BY_MACHINE, TIED], dtype=object)[np.minimum(items.authority, MACHINE + 1)]
    return replace(items, problems=np.where(items.labels == "", reasons, items.problems))


def _majority(item_of: np.ndarray, labels: np.ndarray, voters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item, the first row of its commonest label, and whether another label is as common."""
    classes = labels.max() + 1
    ballots, first, votes = np.unique(item_of[voters] * classes + labels[voters], return_index=True, return_counts=True)
    voted_on, most = ballots // classes, np.zeros(item_of.max() + 1, dtype=np.int64)
    np.maximum.at(most, voted_on, votes)
    leading = votes == most[voted_on]
    _, winner, leaders = np.unique(voted_on[leading], return_index=True, return_counts=True)
    return voters[first[leading][winner]], leaders > 1
