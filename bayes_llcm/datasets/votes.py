"""From a row for each label to a row for each item."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_llcm.datasets.folders import UNKNOWN_SPLIT
from bayes_llcm.datasets.items import MACHINE, NOBODY, PERSON, Items, texts

UNLABELLED, BY_MACHINE, TIED = "Without a label", "Labelled by a machine", "Its labels are tied"
DROPPED = "Its label was dropped"


def vote(rows: Items, item_of: np.ndarray) -> Items:
    """An item takes its Primary label, or else the majority of people's labels. Machines have no vote.

    A label beats its own ancestor, and takes its votes.
    `item_of` numbers the rows' items from 0. Each item is its winning row, with the label "" if there is no winner.
    """
    labels, names = pd.factorize(rows.labels)
    authority = np.where((names != "")[labels], rows.authority, NOBODY).astype(np.int8)
    highest = np.zeros(item_of.max() + 1, dtype=np.int8)
    np.maximum.at(highest, item_of, authority)
    if np.array_equal(item_of, np.arange(len(rows))):  # A row for each item, as in most tables.
        winners, tied = rows, np.zeros(len(rows), dtype=bool)
    else:
        parents = pd.Index(names, dtype=object).get_indexer(texts(map(rows.provenance.parents.get, names)))
        chosen, tied = _majority(item_of, labels, np.flatnonzero(authority == highest[item_of]), parents)
        winners = rows[chosen]
    # One cell lists several labels, and no merge has made a class of that list.
    tied |= winners.tied & (winners.labels == winners.given_labels)
    return replace(winners, labels=np.where((highest >= PERSON) & ~tied, winners.labels, ""), authority=highest)


def with_label_problems(items: Items, dropped: np.ndarray) -> Items:
    """After the vote, for work that needs labels: having none becomes an item's problem.

    `dropped` lists the items that had a label which the user dropped.
    """
    reasons = np.array([UNLABELLED, BY_MACHINE, TIED], dtype=object)[np.minimum(items.authority, MACHINE + 1)]
    reasons[dropped[items.authority[dropped] < PERSON]] = DROPPED
    unknown = items.splits == UNKNOWN_SPLIT
    reasons[unknown] = UNKNOWN_SPLIT
    if unknown.any():
        items = replace(items, splits=np.where(unknown, "", items.splits))
    return replace(items, problems=np.where(items.labels == "", reasons, items.problems))


def _majority(
    item_of: np.ndarray, labels: np.ndarray, voters: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each item, the first row of its commonest label, and whether another label is as common."""
    classes = len(parents)
    ballots, first, votes = np.unique(item_of[voters] * classes + labels[voters], return_index=True, return_counts=True)
    if (parents >= 0).any():
        votes = _passed_down(ballots, votes, parents)
    voted_on, most = ballots // classes, np.zeros(item_of.max() + 1, dtype=np.int64)
    np.maximum.at(most, voted_on, votes)
    leading = np.flatnonzero(votes == most[voted_on])
    starts = np.flatnonzero(np.diff(voted_on[leading], prepend=-1))  # The ballots are sorted by item.
    return voters[first[leading[starts]]], np.diff(starts, append=len(leading)) > 1


def _passed_down(ballots: np.ndarray, votes: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Each label's votes with those of its ancestors on the same item, so that it always has more than they do."""
    totals, (items, ancestors) = votes.copy(), np.divmod(ballots, len(parents))
    while ((ancestors := np.where(ancestors < 0, -1, parents[ancestors])) >= 0).any():
        theirs = items * len(parents) + ancestors
        places = np.minimum(np.searchsorted(ballots, theirs), len(ballots) - 1)
        totals += np.where((ancestors >= 0) & (ballots[places] == theirs), votes[places], 0)
    return totals
