"""`Embedder.embed`: the one loop from `Items` to their features and problems."""

import itertools
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from bayes_llcm._common.distributed import in_turns, share_of_command
from bayes_llcm._common.half_precision import has_bfloat16
from bayes_llcm._common.progress import progress_bar
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import Forward, default_batch_size
from bayes_llcm.backbones.pipeline import in_half_precision, run_backbone
from bayes_llcm.datasets.items import Items, in_chunks
from bayes_llcm.datasets.keys import with_keys
from bayes_llcm.datasets.problems import without_problems
from bayes_llcm.datasets.reader import PICTURES_A_CHUNK, ROWS_A_CHUNK
from bayes_llcm.errors import InputError, check_count
from bayes_llcm.inputs.images import UNREADABLE
from bayes_llcm.inputs.source import Batch, as_tensor

NOT_FINITE = "Its features hold NaN or infinity"
_SHARE_SAVED, _SECONDS_TO_JUDGE = 0.3, 10  # That share was measured on a CPU with bfloat16.
_FASTER = (
    "With --fast, an option of fit and compare, this would take about {:.0f} minutes less. A few labels would change."
)


@dataclass(frozen=True)
class Embedded:
    items: Items
    features: np.ndarray  # A row for each item without a problem.

    def usable(self) -> Items:
        """Those with features. The others are left out."""
        return replace(without_problems(self.items), features=self.features)


@dataclass(frozen=True)
class Embedder:
    """An item that cannot be read gets a problem. But `max_failures` such photos in a row stop the run."""

    backbone: Backbone
    device: torch.device
    max_failures: int
    progress: bool
    forward: Forward | None = None  # In place of the backbone's own pass.
    keys: bool = False  # Whether to fill in the items' digests and keys too.

    def __post_init__(self) -> None:
        check_count("max_failures", self.max_failures)

    def only_reading(self) -> "Embedder":
        """Finds the problems without running the backbone."""
        return replace(self, forward=lambda inputs: torch.zeros(len(inputs), 1))

    def embed(self, chunks: Iterable[Items], size: int, title: str = "Features") -> Iterator[Embedded]:
        """Under torchrun the processes take the chunks in turns, and each gets every result."""
        rank, processes = share_of_command()
        own = self._embedded(itertools.islice(chunks, rank, None, processes), size)
        failed: set[str] = set()
        origin, start, done = self.backbone.origin, time.monotonic(), 0
        could_be_faster = origin.pretrained and not origin.fast and self.forward is None and has_bfloat16(self.device)
        with progress_bar(title, size, "items", self.progress) as bar:
            for chunk in in_turns(own):
                self._count_failures(chunk.items, failed)
                bar.update(len(chunk.items))
                done, seconds = done + len(chunk.items), time.monotonic() - start
                minutes = _SHARE_SAVED * seconds * (size - done) / max(done, 1) / 60
                if could_be_faster and self.progress and seconds > _SECONDS_TO_JUDGE and minutes > 10:
                    bar.write(_FASTER.format(minutes), file=sys.stderr)
                    could_be_faster = False
                yield chunk

    def embed_all(self, items: Items) -> Embedded:
        chunks = in_chunks(items, PICTURES_A_CHUNK if items.has_pictures else ROWS_A_CHUNK)
        columns: dict[str, list[np.ndarray]] = {"problems": [], "digests": [], "keys": []}
        features = []
        for chunk in self.embed(chunks, len(items)):
            features.append(chunk.features)
            for name, values in columns.items():
                values.append(getattr(chunk.items, name))
        problems, digests, keys = map(np.concatenate, columns.values())
        return Embedded(replace(items, problems=problems, digests=digests, keys=keys), _joined(features))

    def _embedded(self, chunks: Iterator[Items], size: int) -> Iterator[Embedded]:
        """One long stream of batches, so that decoding runs ahead from each chunk into the next."""
        step = default_batch_size(self.backbone, self.device)
        sent: deque[tuple[Items, np.ndarray, bool]] = deque()  # A batch's chunk and rows, and whether it is the last.

        def batches() -> Iterator[Batch]:
            for chunk in chunks:
                chunk, usable = replace(chunk, problems=chunk.problems.copy()), np.flatnonzero(chunk.problems == "")
                for start in range(0, max(len(usable), 1), step):
                    rows = usable[start : start + step]
                    sent.append((chunk, rows, start + step >= len(usable)))
                    yield Batch(
                        [chunk.items[row] for row in rows] if chunk.has_pictures else as_tensor(chunk.items[rows]), None
                    )

        features: list[np.ndarray] = []
        is_half = self.forward is None and in_half_precision(self.backbone)  # They have no more bits than that.
        for batch in run_backbone(self.backbone, batches(), size, self.device, self.forward):
            chunk, rows, is_last = sent.popleft()
            for position, fault in batch.unreadable.items():
                chunk.problems[rows[position]] = fault.problem
            values = (batch.features.half() if is_half else batch.features).numpy()
            finite = np.isfinite(values).all(tuple(range(1, values.ndim)))
            chunk.problems[np.delete(rows, list(batch.unreadable))[~finite]] = NOT_FINITE
            features.append(values[finite])
            if is_last:  # Keys now, while the system still has the files in memory.
                yield Embedded(with_keys(chunk) if self.keys else chunk, _joined(features))
                features = []

    def _count_failures(self, chunk: Items, failed: set[str]) -> None:
        """`failed` holds the unreadable photos since the last good one. Many suggest that the drive has gone."""
        for image, problem in zip(chunk.images, chunk.problems, strict=True) if chunk.has_pictures else ():
            if not problem:
                failed.clear()
            elif problem.startswith(UNREADABLE):
                failed.add(image)
            if len(failed) >= self.max_failures:
                raise InputError(
                    f"{self.max_failures} photos in a row could not be read, up to {image}: {problem}. "
                    "Check the drive and run the same command again: finished features are kept. "
                    "If they are really damaged, raise --max-failures."
                )


def _joined(features: list[np.ndarray]) -> np.ndarray:
    filled = [each for each in features if len(each)]
    return filled[0] if len(filled) == 1 else np.concatenate(filled or [np.empty((0, 0), np.float32)])
