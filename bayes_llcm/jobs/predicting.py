"""`predict`: a stream from items to rows, in the memory of one unit at a time."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from bayes_llcm._progress import progress_bar
from bayes_llcm._runtime import choose_device
from bayes_llcm._world import in_turns, leads, rank_and_size
from bayes_llcm.backbones.extraction import default_batch_size
from bayes_llcm.backbones.loading import load_backbone
from bayes_llcm.data.images import EXTENSIONS
from bayes_llcm.data.loading import kind_of
from bayes_llcm.data.source import Source
from bayes_llcm.data.survey import Reading
from bayes_llcm.errors import InputError, noting, warn
from bayes_llcm.export import predictions
from bayes_llcm.export.predictions import PREDICTED, Rows
from bayes_llcm.jobs import inputs
from bayes_llcm.jobs.inputs import Inputs, Sampling, Unit
from bayes_llcm.jobs.loading import Failures, say
from bayes_llcm.predictive import PosteriorPredictive, load
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.stack import MemberStack


@dataclass(frozen=True)
class Settings:
    backbone: str | None
    device: str
    k: float
    format: str
    machine_labels: str
    url_prefix: str
    max_failures: int
    overwrite: bool


def predict(
    model: Path, paths: Sequence[Path], reading: Reading, out: Path, sampling: Sampling, settings: Settings
) -> str:
    """Returns a summary. A run that is cut short starts again from the cached features."""
    if out.is_dir() or out.resolve() in [path.resolve() for path in (*paths, *model.glob("*"))]:
        raise InputError(f"--out {out} is a folder, or one of the inputs. Name a new file, such as predictions.csv.")
    if not settings.overwrite and not predictions.is_replaceable(out):
        raise InputError(
            f"{out} holds something other than our unedited predictions. Name another --out, or add --overwrite."
        )
    if not np.isfinite(settings.k):
        raise InputError(f"--k must be a finite number, not {settings.k}.")
    device = choose_device(settings.device)
    with noting(say):
        predictive = load(model, backbone=None if settings.backbone is None else load_backbone(settings.backbone))
        given = _inputs(predictive, paths, reading, sampling)
        _check_format(given, settings, has_images := kind_of(paths) != "features")
        if predictive.method.members == 1:
            warn("A model of one member has no spread, so every label is accepted. Judge by the confidence column.")
        rank, size = rank_and_size()
        own = (make() for make in itertools.islice(given.units, rank, None, size))
        counts: Counter[str] = Counter()
        chunks = _watched(
            in_turns(_predicted(predictive, own, device, settings.k)), given.size, counts, settings.max_failures
        )
        if not leads():
            deque(chunks, 0)
            return ""
        if settings.format == "coralnet":
            predictions.write_coralnet(out, chunks, settings.machine_labels)
            warn(predictions.CORALNET_WARNING)
        elif settings.format == "label-studio":
            predictions.write_label_studio(out, chunks, settings.url_prefix, given.ids)
        else:
            predictions.write_table(out, chunks, has_images, given.ids)
    accepted, reviewed = counts.pop("accept", 0), counts.pop("review", 0)
    lines = [f"Wrote {out}: {accepted:,} accepted and {reviewed:,} for review, at k = {settings.k:g}."]
    return "\n".join(
        lines + [f"Not predicted, and marked for review: {count:,}. {problem}." for problem, count in counts.items()]
    )


def _inputs(predictive: PosteriorPredictive, paths: Sequence[Path], reading: Reading, sampling: Sampling) -> Inputs:
    kind, sizes = kind_of(paths, reading), tuple(predictive._about.get("patch_sizes", ()))
    are_photos = kind == "folder" or (len(paths) == 1 and paths[0].suffix.lower() in EXTENSIONS)
    if sampling.points and sampling.grid:
        raise InputError("--points and --grid are two ways to place points. Give one.")
    if (sampling.points or sampling.grid) and not (are_photos and sizes):
        raise InputError("--points and --grid are for a folder of photos and a model fitted to points. Leave them out.")
    takes_features = isinstance(predictive.method._fitted.members.backbone.module, torch.nn.Identity)
    if are_photos and predictive._about.get("regions_only"):
        warn("The model was fitted to outlined regions, and these are whole photos. Pass crops, or a table of regions.")
    if takes_features != (kind == "features"):
        needs = "features, so pass an .npz file" if takes_features else "images, so pass a folder or a table"
        raise InputError(f"The model was fitted to {needs}, not {paths[0]}.")
    if kind == "features":
        return inputs.from_features(paths[0], sampling)
    return (
        inputs.from_photos(paths[0], sizes, sampling)
        if are_photos
        else inputs.from_tables(paths, reading, sizes, sampling)
    )


def _check_format(given: Inputs, settings: Settings, has_images: bool) -> None:
    if settings.format == "label-studio" and not has_images:
        raise InputError("Label Studio shows images, and these items are features. Use --format csv.")
    if settings.format == "label-studio" and given.has_points:
        warn("Label Studio will show each point's whole photo, unmarked. Its row and column are in the task's data.")
    if settings.format != "coralnet":
        if settings.machine_labels != "none":
            raise InputError("--machine-labels is for --format coralnet. Leave it out.")
        return
    if not given.has_points:
        raise InputError("CoralNet imports points, and these items are not points. Use --format csv or label-studio.")
    if given.not_for_coralnet:
        raise InputError(f"CoralNet could not import these points: {given.not_for_coralnet}. Use --format csv.")
    names = Counter(PurePosixPath(name).name for name in given.image_names)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"CoralNet knows images by name alone, and {repeated[0]} is in two folders. Rename one.")


def _predicted(
    predictive: PosteriorPredictive, units: Iterator[Unit], device: torch.device, k: float
) -> Iterator[Rows]:
    """One long stream of batches, so that decoding runs ahead across the units."""
    members = predictive.method._fitted.members
    step, rare = default_batch_size(members.backbone, device), predictive._about.get("rare_classes", ())
    waiting: deque[tuple[Rows, deque[list[int]]]] = deque()  # Each unit's rows, and those of its batches still out.

    def batches() -> Iterator[Any]:
        for unit in units:
            count = len(unit.columns["item"])
            rows = unit.columns | {name: [""] * count for name in PREDICTED}
            rows |= {"decision": ["review"] * count, "source": ["machine"] * count}
            usable = [row for row, problem in enumerate(rows["problem"]) if not problem]
            starts = range(0, len(usable), step)
            waiting.append((rows, deque(usable[start : start + step] for start in starts)))
            yield from (unit.items[start : start + step] for start in starts)

    def finished() -> Iterator[Rows]:
        while waiting and not waiting[0][1]:
            yield waiting.popleft()[0]

    stream, done = batches(), 0
    if (first := next(stream, None)) is not None:
        for batch in members.batches(
            Source(itertools.chain([first], stream)), step, device, False, skip_unreadable=True
        ):
            yield from finished()
            rows, places = waiting[0][0], waiting[0][1].popleft()
            for position, cause in batch.unreadable.items():
                rows["problem"][places[position - done]] = f"Unreadable ({cause})"
            done += len(places)
            if places := [row for row in places if not rows["problem"][row]]:
                stack = MemberStack.from_logits(batch.logits, predictive.classes).using(
                    average=predictive.average, temperature=predictive.temperature
                )
                for name, values in _decisions(stack, k, rare).items():
                    for row, value in zip(places, values, strict=True):
                        rows[name][row] = value
    yield from finished()


def _decisions(stack: MemberStack, k: float, rare: Sequence[Any]) -> Rows:
    top, classes = TopTwo.of(stack), np.array(stack.classes, dtype=object)
    confidences, columns = (each.numpy() for each in stack._prediction().sort(dim=1, descending=True, stable=True))
    labels = classes[columns[:, 0]]
    # With averaged logits, the label may not be the one that k-sigma has judged.
    accepted = top.accepted(k) & (top.column == columns[:, 0]) & ~np.isin(labels, np.array(rare, dtype=object))
    probs = stack.probs
    information = torch.special.entr(probs.mean(0)).sum(1) - torch.special.entr(probs).sum(2).mean(0)
    numbers = {
        "confidence": confidences[:, 0],
        "runner_up_confidence": confidences[:, 1],
        "spread": probs[:, np.arange(len(stack)), columns[:, 0]].std(0, correction=min(1, stack.members - 1)).numpy(),
        "mutual_information": information.clamp_min(0).numpy(),
    }
    return {name: values.astype(np.float64).round(4).tolist() for name, values in numbers.items()} | {
        "label": labels.tolist(),
        "runner_up": classes[columns[:, 1]].tolist(),
        "critical_k": [float(f"{value:.4g}") for value in top.critical_k],
        "decision": np.where(accepted, "accept", "review").tolist(),
    }


def _watched(chunks: Iterator[Rows], total: int, counts: Counter[str], max_failures: int) -> Iterator[Rows]:
    failures = Failures(max_failures)
    with progress_bar("Predicting", total, "items", leads()) as bar:
        for rows in chunks:
            counts.update(
                problem or decision for problem, decision in zip(rows["problem"], rows["decision"], strict=True)
            )
            for image, problem in zip(rows.get("image", ()), rows["problem"], strict=False):
                failures.note(image, problem)
            bar.update(len(rows["item"]))
            yield rows
