"""`Comparison`: several methods' predictions for the same items, and their scores."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_llcm._common.edits import keeping_edits
from bayes_llcm._common.files import check_writable_folder, claim_folder, locked, write_bytes
from bayes_llcm._common.labels import Label
from bayes_llcm._common.runtime import standard_torch
from bayes_llcm.arviz.export import write_netcdf
from bayes_llcm.comparison.folder import MANIFEST, Results, read_results, write_results
from bayes_llcm.comparison.latex import as_latex
from bayes_llcm.comparison.report.analysis import MethodScores, as_table
from bayes_llcm.comparison.report.analysis import by_seed as table_by_seed
from bayes_llcm.comparison.report.choice import choose, recommendations
from bayes_llcm.comparison.report.figures import SHIFT_METRICS, severity_figure
from bayes_llcm.comparison.report.files import scores_of, write_report
from bayes_llcm.comparison.report.page import notes_of
from bayes_llcm.comparison.sets import ItemSet
from bayes_llcm.comparison.trials import Task, trial_of_predictive, trials_of_stacks
from bayes_llcm.datasets.items import Items, with_typed_labels
from bayes_llcm.errors import InputError, check_choice, check_positive, some, warn
from bayes_llcm.methods.registry import METHODS, title_of
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import MemberStack

_MAIN_METRICS = ("accuracy", "nll", "ece", "aurc", "augrc", "joint_nll", "shares_held")
_MAIN_AUROCS = ("auroc_confidence", "auroc_entropy", "auroc_mutual_information", "auroc_novelty")
_POSTERIOR = "posterior.nc"
_FOR_PEOPLE = ("report.html", "metrics.json", "splits.csv", _POSTERIOR)  # The files that someone might edit.


@dataclass(eq=False, repr=False)
class Comparison:
    """What `compare` returns. `Comparison.open(folder)` reads one that was written.

    Attributes:
        folder: Where it is kept, or None if only in memory. A change rewrites the folder's report.
        data: The items. `data.part("test")` has a split's `items` and `labels`, in the order of the stacks.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> data = make_blobs(90, cluster_std=1.5, random_state=0)
        >>> comparison = bl.compare(data, {"mine": bl.SingleHead(prior_scale=1)})
        >>> comparison.add("copy", validation=comparison.stacks("mine", "validation"), test=comparison.stacks("mine"))
        >>> comparison.advice
        'Both methods tie. Use mine: it scores best of those that tie and have no warning.'
        >>> comparison.remove("copy")
        >>> comparison.table().index.tolist()
        ['mine']
        >>> comparison.save("results")
        >>> comparison = bl.Comparison.open("results")
    """

    folder: Path | None
    data: Items
    _results: Results
    _known: dict[str, MethodScores] = field(default_factory=dict)  # By a digest of their stacks.
    _others: dict[str, ItemSet] = field(default_factory=dict)  # The other sets' items, which are not saved.

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None) -> "Comparison":
        """Reads a comparison that was written.

        Args:
            folder: The `out` of `compare`.
            images: The data's folder, if it has moved.

        Returns:
            The comparison, which keeps its changes in that folder.
        """
        results = read_results(Path(folder), images)
        return cls(Path(folder), with_typed_labels(results.data), results)

    def __repr__(self) -> str:
        return f"Comparison(methods={self.methods}, data={self.data})"

    @property
    def classes(self) -> tuple[Label, ...]:
        """In the order of the stacks' columns."""
        return self._results.classes

    @property
    def methods(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(self._results.trials)

    @property
    def recommended(self) -> str:
        """A method that ties for the lowest validation AURC and whose fit gave no warning, if there is one."""
        return choose(self._scores()).method

    @property
    def advice(self) -> str:
        """Which methods tie, and the grounds for `recommended`, in a few sentences."""
        return str(choose(self._scores()))

    @property
    def recommendations(self) -> dict[str, str]:
        """Which method to use for "labels one at a time", "noticing the unfamiliar" and "shares of many items"."""
        return recommendations(self._scores(), self._results.about["unfamiliar"])

    @property
    def sets(self) -> tuple[str, ...]:
        """What `table` can be on: "test", the shifted sets, and the unfamiliar sets."""
        return ("test", *self._results.about["shifted"], *self._results.about["unfamiliar"])

    def stacks(self, method: str, split: str = "test") -> list[MemberStack]:
        """A method's predictions, before temperature.

        Args:
            method: Its name.
            split: "validation", "test", or the name of a shifted set.

        Returns:
            A stack for each seed.
        """
        check_choice("method", method, self.methods)
        check_choice("split", split, self._results.trials[method][0].stacks)
        return [trial.stacks[split].load(to_keep=True) for trial in self._results.trials[method]]

    def table(self, intervals: bool = False, *, on: str = "test", by_seed: bool = False) -> pd.DataFrame:
        """A row for each method: its metrics after temperature, as means over the seeds.

        A threshold that gives 95% accuracy on the validation split accepts the share `kept`, of which `kept_accuracy`
        are right. `shares_held` is
        the part of the classes whose true share lies in its 90% interval from `class_shares`, and `shares_width` is
        those intervals' mean width. A method that was added without a set has NaN on it.

        Args:
            intervals: Add 95% bounds, as in `nll_low` and `nll_high`, to all but the joint metrics.
            on: One of `sets`. An unfamiliar set has the figures of `evaluate_ood`, as in `auroc_entropy`.
            by_seed: A row for each method and seed.

        Returns:
            A data frame, indexed by the methods' names, and with `by_seed` by the seeds too.
        """
        check_choice("on", on, self.sets)
        if intervals and (by_seed or on in self._results.about["unfamiliar"]):
            raise InputError("intervals are for the means over the seeds, on a labelled set. Leave them out.")
        return table_by_seed(self._scores(), on) if by_seed else as_table(self._scores(), on, intervals)

    def to_latex(self, on: str = "test", metrics: Sequence[str] | None = None, digits: int = 3) -> str:
        """A table for a paper: means, their standard deviations over the seeds, and each column's best in bold.

        Args:
            on: One of `sets`.
            metrics: Columns of `table`. By default the main ones.
            digits: The decimal places. Means that are equal to so many places are all bold.

        Returns:
            A `tabular`, which needs the booktabs package.

        Examples:
            >>> import bayes_llcm as bl
            >>> from sklearn.datasets import load_iris
            >>> x, y = load_iris(return_X_y=True)
            >>> "Method & NLL" in bl.compare((x, y), ["single-head"]).to_latex(metrics=["nll"])
            True
        """
        runs = self.table(on=on, by_seed=True)
        main = _MAIN_AUROCS if on in self._results.about["unfamiliar"] else _MAIN_METRICS
        metrics = [metrics] if isinstance(metrics, str) else metrics
        return as_latex(runs, [name for name in main if name in runs] if metrics is None else metrics, digits)

    def plot_shift(self, metrics: Sequence[str] = SHIFT_METRICS) -> Figure:
        """Each metric against the severity of each shift, with the test split at 0.

        Two or more sets whose names differ only by a last number, as "blur 1" and "blur 2" do, are one shift at those
        severities. The other sets stand side by side, in their order.

        Args:
            metrics: Columns of `table`.

        Returns:
            A figure with a row of panels for each shift, and a line for each method. Bands span the seeds.

        Examples:
            >>> import bayes_llcm as bl
            >>> from sklearn.datasets import load_iris
            >>> x, y = load_iris(return_X_y=True)
            >>> comparison = bl.compare((x, y), ["single-head"], shifted={"offset 1": (x + 1, y)})
            >>> comparison.plot_shift(["accuracy"]).axes[0].get_ylabel()
            'Accuracy'
        """
        if not self._results.about["shifted"]:
            raise InputError("This comparison has no shifted sets. Pass some to compare, as shifted=.")
        return severity_figure(
            self._scores(), list(self._results.about["shifted"]), [metrics] if isinstance(metrics, str) else metrics
        )

    def add(
        self,
        name: str,
        predictive: PosteriorPredictive | None = None,
        *,
        validation: MemberStack | Sequence[MemberStack] | None = None,
        test: MemberStack | Sequence[MemberStack] | None = None,
        seconds: float | None = None,
    ) -> None:
        """Scores one more method beside the others. As for every method, the temperature is fitted here.

        Args:
            name: Its name. An earlier method of that name is replaced.
            predictive: A model fitted to `data.part("train")`, which is called on the other two splits. It keeps
                its own `average`, unless the comparison has pinned one.
            validation: Instead of `predictive`, its stack for that split, or a list with one for each seed.
            test: The same for the test split.
            seconds: How long it took, for the report's table of costs.
        """
        check_names([*(each for each in self.methods if each != name), name])
        if seconds is not None:
            check_positive("seconds", seconds)
        if isinstance(predictive, PosteriorPredictive) and validation is None and test is None:
            trials = [
                trial_of_predictive(predictive, Task(self._results.data, self._others, self._results.about["average"]))
            ]
        elif predictive is None and validation is not None and test is not None:
            trials = trials_of_stacks(validation, test, self._results.data)
        else:
            raise InputError("Pass a PosteriorPredictive, or else the stacks validation= and test=.")
        if lacking := [each for each in self.sets[1:] if predictive is None or each not in self._others]:
            warn(f"{name!r} has no figures on {some(lacking)}. For those, pass it to compare with the other methods.")
        cost = {} if seconds is None else {"seconds": float(seconds), "fit_seconds": float(seconds)}
        trials = [replace(trial, details=trial.details | cost) for trial in trials]
        self._change(lambda results: results.with_trials({**results.trials, name: trials}))

    def remove(self, name: str) -> None:
        """Drops a method. At least one must remain.

        Args:
            name: Its name.
        """

        def without(results: Results) -> Results:
            check_choice("name", name, results.trials)
            if len(results.trials) == 1:
                raise InputError(f"{name!r} is the comparison's only method. Add another first.")
            return results.with_trials({each: trials for each, trials in results.trials.items() if each != name})

        self._change(without)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the report and the stacks, as `compare(out=folder)` does, and keeps them there.

        Args:
            folder: A new or empty one, or one that holds a comparison of the same data.
        """
        earlier = self.folder
        self._write_to(Path(folder), None)
        if earlier is not None and (earlier / _POSTERIOR).is_file():
            with keeping_edits([Path(folder) / _POSTERIOR]):
                write_bytes(Path(folder) / _POSTERIOR, (earlier / _POSTERIOR).read_bytes())

    @standard_torch()
    def _scores(self) -> dict[str, MethodScores]:
        return scores_of(self._results, self._known)

    def _change(self, change: Callable[[Results], Results]) -> None:
        if self.folder is None:
            self._results = change(self._results)
            return
        with locked(self.folder):
            # From the disk, so that what another process has added since `open` is kept.
            stored = read_results(self.folder, self._results.about["root"])
            if not _same_items(stored.data, self._results.data):
                raise InputError(f"{self.folder} now holds a comparison of other items. Open it again.")
            self._write(self.folder, change(replace(stored, data=self._results.data)), None)

    def _write_to(self, folder: Path, posterior: Any) -> None:
        ours = self._results
        claim_comparison(folder, self._results.data)
        with locked(folder):
            check_nothing_is_lost(folder, ours.data, ours.about, self.methods)
            kept = _methods_to_keep(read_results(folder), ours, folder) if (folder / MANIFEST).is_file() else None
            if kept is not None:
                about = ours.about | {name: ours.about[name] or kept.about[name] for name in ("posterior", "features")}
                ours = Results(ours.data, about, {**ours.trials, **kept.trials})
            self._write(folder, ours, posterior)

    @standard_torch()
    def _write(self, folder: Path, results: Results, posterior: Any) -> None:
        scores = scores_of(results, self._known)
        write_results(folder, results)
        with keeping_edits(folder / name for name in _FOR_PEOPLE):
            write_report(folder, results, scores)
            if posterior is not None:
                write_netcdf(folder / _POSTERIOR, posterior)
            elif results.about["posterior"] is None:
                (folder / _POSTERIOR).unlink(missing_ok=True)
        self.folder, self._results = folder, results


def new_comparison(results: Results, folder: Path | None, posterior: Any, others: dict[str, ItemSet]) -> Comparison:
    """Scores the results, and passes on the methods' warnings."""
    comparison = Comparison(None, with_typed_labels(results.data), results, _others=others)
    if folder is not None:
        comparison._write_to(folder, posterior)
    for note in notes_of(comparison._scores(), {"notes": []}):
        warn(note)
    return comparison


def claim_comparison(folder: Path, listed: Items) -> None:
    """Refuses, before the work starts, a folder that holds anything but a comparison of these items."""
    check_writable_folder(folder)
    if not (folder / MANIFEST).is_file():
        claim_folder(folder, "comparison")
        return
    try:
        earlier = read_results(folder)
    except InputError as error:
        raise InputError(
            f"--out {folder} holds results that cannot be read, so name another folder. {error}"
        ) from error
    # Images that were unreadable last time are still in `listed`, since none has been decoded yet.
    dropped = {name for names in earlier.data.left_out.values() for name in names}
    if not _same_items(earlier.data, listed[np.array([name not in dropped for name in listed.names])]):
        raise _would_be_lost(folder, "other items or another split")


def check_nothing_is_lost(folder: Path, items: Items, about: dict[str, Any], methods: Sequence[str]) -> None:
    """Refuses a folder whose results are for other data, or could not stand in one table with those of `methods`."""
    if not (folder / MANIFEST).is_file():
        return
    earlier = read_results(folder)
    if not _same_items(earlier.data, items):
        raise _would_be_lost(folder, "other items or another split")
    if earlier.about["average"] != about["average"] and earlier.trials.keys() - set(methods):
        raise _would_be_lost(folder, "other methods with another average")
    if earlier.about["sets"] not in (None, about["sets"]):
        raise _would_be_lost(folder, "other shifted or unfamiliar sets")
    for name in ("content", "features"):
        if earlier.about[name] and about[name] and earlier.about[name] != about[name]:
            raise _would_be_lost(folder, "other images or features")
    if earlier.about["seeds"] != about["seeds"] and earlier.trials.keys() - {*methods, *_users_methods(earlier)}:
        raise _would_be_lost(folder, "other methods with other seeds")


def _would_be_lost(folder: Path, what: str) -> InputError:
    return InputError(f"--out {folder} holds results for {what}. Name another folder, or delete that one.")


def check_names(names: Sequence[Any]) -> None:
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A method's name must be text, not {name!r}.")
    if len(set(titles := list(map(title_of, names)))) < len(titles):
        raise InputError(f"Two methods would be shown as {max(titles, key=titles.count)!r}. Choose another name.")


def _users_methods(results: Results) -> list[str]:
    """Those that the command could not fit again."""
    return [name for name, trials in results.trials.items() if name not in METHODS or "seed" not in trials[0].details]


def _methods_to_keep(earlier: Results, new: Results, folder: Path) -> Results | None:
    """The earlier methods that were not fitted again, and any of the user's own under a built-in name."""
    namesakes = [name for name in _users_methods(earlier) if name in METHODS and name in new.trials]
    for name in namesakes:
        warn(f"{folder} holds a {name!r} that you added, which stays. Remove it to see the built-in one.")
    kept = {name: trials for name, trials in earlier.trials.items() if name not in new.trials or name in namesakes}
    return earlier.with_trials(kept) if kept else None


def _same_items(first: Items, second: Items) -> bool:
    columns = ("names", "labels", "splits")
    return all(getattr(first, name).tolist() == getattr(second, name).tolist() for name in columns)
