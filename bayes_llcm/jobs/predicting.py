"""`predict`: a stream from items to rows, in the memory of one unit at a time."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bayes_llcm._distributed import in_turns, is_main_process, rank_and_size
from bayes_llcm._progress import progress_bar
from bayes_llcm._runtime import choose_device
from bayes_llcm.backbones.extraction import default_batch_size, feature_batches
from bayes_llcm.backbones.loading import load_backbone
from bayes_llcm.data.source import Source
from bayes_llcm.data.survey import Reading
from bayes_llcm.errors import InputError, noting, warn
from bayes_llcm.export import predictions
from bayes_llcm.export.predictions import PREDICTED, Rows
from bayes_llcm.jobs.decisions import Rule
from bayes_llcm.jobs.inputs import Sampling, Unit, inputs_for
from bayes_llcm.jobs.loading import Failures, say
from bayes_llcm.jobs.outputs import Output
from bayes_llcm.predictive import PosteriorPredictive, load
from bayes_llcm.stack import MemberStack


@dataclass(frozen=True)
class Settings:
    backbone: str | None
    device: str
    k: float | None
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
    device = choose_device(settings.device)
    with noting(say):
        predictive = load(model, backbone=None if settings.backbone is None else load_backbone(settings.backbone))
        rule, given = Rule.of(predictive, settings.k), inputs_for(predictive, paths, reading, sampling)
        output = Output(settings.format, settings.machine_labels, settings.url_prefix)
        output.check(given)
        for caution in output.cautions(given):
            warn(caution)
        if predictive.method.members == 1 and rule.threshold is None:
            warn("A model of one member has no spread, so every label is accepted. Judge by the confidence column.")
        rank, size = rank_and_size()
        own = (make() for make in itertools.islice(given.units, rank, None, size))
        counts: Counter[str] = Counter()
        chunks = _watched(
            in_turns(_predicted(predictive, own, device, rule)), given.size, counts, settings.max_failures
        )
        if not is_main_process():
            deque(chunks, 0)
            return ""
        output.write(out, chunks, given)
    accepted, reviewed = counts.pop("accept", 0), counts.pop("review", 0)
    how = f", at k = {rule.k:g}." if rule.threshold is None else f".\n{rule}"
    lines = [f"Wrote {out}: {accepted:,} accepted and {reviewed:,} for review{how}"]
    return "\n".join(
        lines + [f"Not predicted, and marked for review: {count:,}. {problem}." for problem, count in counts.items()]
    )


def _predicted(
    predictive: PosteriorPredictive, units: Iterator[Unit], device: torch.device, rule: Rule
) -> Iterator[Rows]:
    """One long stream of batches, so that decoding runs ahead across the units."""
    members = predictive.method._fitted.members
    step = default_batch_size(members.backbone, device)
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
        for batch in feature_batches(
            members.backbone,
            Source(itertools.chain([first], stream)),
            step,
            device,
            False,
            True,
            members.forward(device),
        ):
            yield from finished()
            rows, places = waiting[0][0], waiting[0][1].popleft()
            for position, cause in batch.unreadable.items():
                rows["problem"][places[position - done]] = f"Unreadable ({cause})"
            done += len(places)
            if places := [row for row in places if not rows["problem"][row]]:
                stack = MemberStack.from_logits(members.readout(device)(batch.features), predictive.classes).using(
                    average=predictive.average, temperature=predictive.temperature
                )
                for name, values in rule.decisions(stack).items():
                    for row, value in zip(places, values, strict=True):
                        rows[name][row] = value
    yield from finished()


def _watched(chunks: Iterator[Rows], total: int, counts: Counter[str], max_failures: int) -> Iterator[Rows]:
    failures = Failures(max_failures)
    with progress_bar("Predicting", total, "items", is_main_process()) as bar:
        for rows in chunks:
            counts.update(
                problem or decision for problem, decision in zip(rows["problem"], rows["decision"], strict=True)
            )
            for image, problem in zip(rows.get("image", ()), rows["problem"], strict=False):
                failures.note(image, problem)
            bar.update(len(rows["item"]))
            yield rows
