"""From a row for each label to a row for each item."""

import numpy as np
import pandas as pd


def item_numbers(rows: pd.DataFrame) -> np.ndarray:
    """Rows at one place of one image share a number."""
    return rows.groupby(["image", "group", "x", "y", "width", "height"], sort=False, dropna=False).ngroup().to_numpy()


def one_label_each(rows: pd.DataFrame) -> pd.DataFrame:
    """An item takes its Primary label, or else the majority of people's labels. Machines have no vote.

    Its `state` is "labelled", "tied", "machine" or "unlabelled".
    """
    item = item_numbers(rows)
    labels, names = pd.factorize(rows["label"])
    has_label = (names != "")[labels]
    # 0 unlabelled, 1 machine, 2 a person's, 3 a person's Primary.
    rank = has_label * np.where(rows["machine"], 1, 2 + rows["primary"].to_numpy())
    best_rank = np.zeros(item.max() + 1, dtype=np.int64)
    np.maximum.at(best_rank, item, rank)
    voters = np.flatnonzero(rank == best_rank[item])
    ballots, first, votes = np.unique(item[voters] * len(names) + labels[voters], return_index=True, return_counts=True)
    voted_on, most = ballots // len(names), np.zeros_like(best_rank)
    np.maximum.at(most, voted_on, votes)
    leading = votes == most[voted_on]
    _, winner, leaders = np.unique(voted_on[leading], return_index=True, return_counts=True)
    chosen = voters[first[leading][winner]]
    # BenthicNet writes a tie as one list.
    listed = np.array([name.startswith("[") for name in names])[labels[chosen]] & ("dataset" in rows)
    states = np.array(["unlabelled", "machine", "labelled", "tied"], dtype=object)
    state = states[np.where(best_rank < 2, best_rank, 2 + ((leaders > 1) | listed))]
    items = rows if np.array_equal(chosen, np.arange(len(rows))) else rows.iloc[chosen].reset_index(drop=True)
    return items.assign(state=pd.Series(state, dtype=object))
