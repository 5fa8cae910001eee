"""`predict_survey`: a stream from items to rows, in the memory of one chunk at a time."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch
from torch import nn

from bayes_llcm._common.distributed import end_unless_main, is_main_process
from bayes_llcm._common.runtime import Device, choose_device, standard_torch
from bayes_llcm.datasets.classes import merge_for_model
from bayes_llcm.datasets.embedding import Embedded, Embedder
from bayes_llcm.datasets.items import Items
from bayes_llcm.datasets.points import Area, Sampling
from bayes_llcm.datasets.reader import Reader, ReadOptions
from bayes_llcm.datasets.tables.placing import ABSENT
from bayes_llcm.decisions.ksigma import just_above
from bayes_llcm.errors import InputError, warn
from bayes_llcm.loading import load
from bayes_llcm.members.base import LastLayerMembers
from bayes_llcm.methods.base import fit_of
from bayes_llcm.methods.given import GivenMembers
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import MemberStack, uncertainty_of
from bayes_llcm.survey.export.outputs import LOCAL_FILES, Output
from bayes_llcm.survey.export.predictions import Rows, input_columns
from bayes_llcm.survey.merging import changed_classes, merged
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.shift import ShiftWatch


@standard_torch()
def predict_survey(
    predictive: PosteriorPredictive | str | os.PathLike[str],
    data: Any,
    *,
    k: float | None = None,
    points: int | None = None,
    grid: int | None = None,
    area: Area | None = None,
    sample: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    format: str = "csv",
    machine_labels: str = "none",
    url_prefix: str = LOCAL_FILES,
    overwrite: bool = False,
    device: Device = None,
    max_failures: int = 50,
    progress: bool = False,
    **reading: Unpack[ReadOptions],
) -> pd.DataFrame:
    """Labels new items and says which to review, as `bayes-llcm predict` does.

    The error on these items is not checked: `Audit` does that. With a model from `fit_survey`, it warns if their
    features or class shares differ from those of the labelled items.

    Args:
        predictive: The model, or the folder that it was saved in.
        data: A folder of photos, an .npz, one or more tables, what `load_dataset` returns, or `x` in memory.
        k: Accept by k-sigma at this k. By default the rule of `PosteriorPredictive.decide` applies.
        points: For a model of points and photos that have none: how many to place at random in each; by default 50.
        grid: Place this many by this many instead.
        area: Where to place them: (left, top, right, bottom) in fractions of a photo. By default, where the training
            points were.
        sample: Use only this many photos, at random.
        seed: For the sample and the points.
        out: A file to stream the rows to, for more than fit in memory. It may be a symlink or a pipe.
        format: Of that file: "csv", "coralnet" or "label-studio".
        machine_labels: Which of our labels CoralNet will import as confirmed: "none", "accepted" or "all".
            It ignores suggestions, so "none" gives it no predictions.
        url_prefix: For Label Studio, what comes before each image's path.
        overwrite: Replace `out` even if it holds something other than our unedited predictions.
        device: "cpu", "cuda", "mps" or "auto"; by default the model's.
        max_failures: Stop after this many unreadable photos in a row.
        progress: Show a progress bar on standard error.
        **reading: `images`, `columns`, `group_pattern`, `fractions` and `encoding`, as for `load_dataset`.
            `merge` joins the model's classes, and the default rule then takes the place of its threshold.
            `level`, `drop_labels` and `patch_size` are settled by the fit, and are refused here.

    Returns:
        A row for each row of the input, photo by photo, with the columns that docs/guides/survey.md lists. With `out`,
        the rows are in the file, and the frame has the number of `items` for each `decision` and `problem`.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> x, y = make_blobs(90, cluster_std=1.5, random_state=0)
        >>> fitted = bl.fit_survey((x[:80], y[:80]), bl.AnchoredLLCM(members=5, prior_scale=1))
        >>> rows = bl.predict_survey(fitted.predictive, x[80:])
        >>> rows[["item", "label", "confidence", "decision"]].shape
        (10, 4)
    """
    predictive = predictive if isinstance(predictive, PosteriorPredictive) else _loaded(predictive)
    fit = fit_of(predictive.method)
    place = choose_device(device or predictive.device or fit.device)
    predictive = replace(predictive, device=place, progress=False, batch_size=None)
    if fixed := sorted(reading.keys() & {"patch_size", "level", "drop_labels"}):
        raise InputError(f"{fixed[0]} is settled when a model is fitted. Leave it out here.")
    if out is None and (format, machine_labels) != ("csv", "none"):
        raise InputError("format and machine_labels are for a file. Name one with out=.")
    if out is None and overwrite:
        raise InputError("overwrite changes nothing without a file. Name one with out=.")
    reader = reader_for(predictive, data, reading, Sampling(sample, seed, points, grid, area), k)
    if (merge := reading.get("merge")) is not None:
        predictive = _merged(
            predictive, merge_for_model(list(map(str, predictive.classes)), merge, reading.get("encoding")), k
        )
    output = Output(reader, format, machine_labels, url_prefix, predictive)
    if url_prefix != LOCAL_FILES and format != "label-studio":
        raise InputError("--url-prefix changes nothing without --format label-studio. Leave it out.")
    if out is not None:
        output.check_place(Path(out), overwrite)
    if seed and sample is None and (grid or not (reader.are_whole_photos and reader.has_points)):
        raise InputError("--seed changes nothing here: it is for --sample and for random points. Leave it out.")
    for caution in output.cautions():
        warn(caution)
    embedder = Embedder(fit.members.backbone, place, max_failures, progress, fit.members.forward(place))
    chunks = embedder.embed(reader.chunks(), reader.size, "Predicting")
    if not is_main_process():
        deque(chunks, 0)  # Its share of the features goes to the main process.
        end_unless_main()
    watch, counts = ShiftWatch(SurveyModel(predictive)), Counter[tuple[str, str]]()
    rows = (_rows(predictive, chunk, k, watch) for chunk in chunks)
    if out is None:
        frame = output.frame(rows)
    else:
        for note in output.replace(Path(out), _counted(rows, counts), overwrite):
            warn(note)
        frame = pd.DataFrame([(*kind, n) for kind, n in counts.items()], columns=["decision", "problem", "items"])
    watch.warn()
    return frame


def reader_for(
    predictive: PosteriorPredictive, data: Any, reading: ReadOptions, sampling: Sampling, k: float | None
) -> Reader:
    """Refuses data that the model cannot take, and a wrong `k`, before any long work."""
    if k is not None:
        just_above(k)
    reader = Reader(data, reading, labelled=False, sampling=sampling)
    fit, rows, sizes = fit_of(predictive.method), reader.rows, predictive.patch_sizes or ()
    takes_features = isinstance(fit.members.backbone.module, nn.Identity)
    # Nothing says whether the user's own modules take images or features.
    is_users = isinstance(predictive.method, GivenMembers) and not isinstance(fit.members, LastLayerMembers)
    is_wrong = takes_features if rows.has_pictures else not (takes_features or is_users)
    if rows.provenance.kind != "memory" and is_wrong:
        needs = "features, so pass an .npz file" if takes_features else "images, so pass a folder or a table"
        raise InputError(f"The model was fitted to {needs}, not {rows.source}.")
    if (sampling.points or sampling.grid or sampling.area) and not (reader.are_whole_photos and sizes):
        raise InputError(
            "--points, --grid and --area are for a folder of photos and a model fitted to points. Leave them out."
        )
    if reader.has_points and not sizes:
        raise InputError(f"{rows.source} has points, and the model was fitted to whole images. Fit one to points.")
    if sizes and rows.has_pictures and not reader.are_whole_photos and (rows.shapes == "image").all():
        raise InputError(
            f"The model was fitted to points, and {rows.source} has none. Name their columns with --x-column and "
            "--y-column, or pass the folder of photos to have points sampled."
        )
    if rows.has_pictures and (rows.problems == ABSENT).all():
        raise InputError(
            f"{rows.provenance.root} has none of the table's images, such as {rows.images[0]}. "
            "Name their folder with --images."
        )
    if reader.are_whole_photos and SurveyModel(predictive).regions_only:
        warn("The model was fitted to outlined regions, and these are whole photos. Pass crops, or a table of regions.")
    reader.use_patches(sizes, sampling.area or SurveyModel(predictive).area)
    return reader


def _merged(predictive: PosteriorPredictive, merge: dict[str, str], k: float | None) -> PosteriorPredictive:
    if not changed_classes(predictive, merge):
        raise InputError("--merge changes none of the model's classes. Leave it out.")
    if predictive.threshold is not None and k is None:
        warn("The model's error budget was tested on its own classes, so with --merge the default rule decides.")
    return merged(predictive, merge)


def predicted_columns(predictive: PosteriorPredictive, items: Items, k: float | None) -> dict[str, np.ndarray]:
    """For items that have their features."""
    parts = [_columns(predictive, stack, k) for stack in predictive.batches(items)]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    entropy, familiar = columns.pop("entropy"), fit_of(predictive.method).familiar
    if familiar is not None:
        columns["novelty"] = familiar.neighbours.novelty(torch.from_numpy(items.features), entropy).round(4)
    return columns


def _columns(predictive: PosteriorPredictive, stack: MemberStack, k: float | None) -> dict[str, np.ndarray]:
    decision, scores = predictive.decide(stack, k), uncertainty_of(stack)
    numbers = ("confidence", "runner_up_confidence", "spread", "mutual_information")
    return {name: getattr(scores, name).round(4) for name in numbers} | {
        "label": decision.label,
        "entropy": scores.entropy,
        "runner_up": np.array(stack.classes, dtype=object)[scores.runner_up_column],
        "critical_k": np.array([float(f"{value:.4g}") for value in decision.critical_k]),
        "decision": np.where(decision.accepted, "accept", "review"),
    }


def _rows(predictive: PosteriorPredictive, chunk: Embedded, k: float | None, watch: ShiftWatch) -> Rows:
    rows, usable = input_columns(chunk.items), chunk.items.problems == ""
    if usable.any():
        items = replace(chunk.items[usable], features=chunk.features)
        for name, values in predicted_columns(predictive, items, k).items():
            rows[name][usable] = values
        watch.add(chunk.features, rows["label"][usable])
    return rows


def _counted(chunks: Iterable[Rows], counts: Counter[tuple[str, str]]) -> Iterator[Rows]:
    for rows in chunks:
        counts.update(zip(rows["decision"], rows["problem"], strict=True))
        yield rows


def _loaded(folder: object) -> PosteriorPredictive:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(
            f"predictive must be a PosteriorPredictive or a saved model's folder, not {type(folder).__name__}. "
            "Pass fitted.predictive, or bl.PosteriorPredictive(method)."
        )
    return load(folder)
