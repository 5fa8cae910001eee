"""The processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")
# Only a command shares its work. A user's own program may call a workflow in one of its processes alone.
_IN_COMMAND = ContextVar("in_command", default=False)


class _ShareDone(BaseException):
    pass


def rank_and_size() -> tuple[int, int]:
    """Of torch's process group, whoever started it."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def share_of_command() -> tuple[int, int]:
    """The rank and size among the processes that run this command together."""
    return rank_and_size() if _IN_COMMAND.get() else (0, 1)


def is_main_process() -> bool:
    """The first process writes the results and shows the progress."""
    return share_of_command()[0] == 0


def end_unless_main() -> None:
    """Ends the shared work. The main process goes on alone, and the others leave `command_processes`."""
    if not is_main_process():
        raise _ShareDone
    _IN_COMMAND.set(False)


@contextmanager
def command_processes(device: str) -> Iterator[str]:
    """Yields the device, with this process's own GPU in place of "cuda"."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    on_gpu = device in ("auto", "cuda") and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        device = f"cuda:{torch.cuda.current_device()}"
    # A process whose features are cached may wait hours for one whose are not.
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=timedelta(days=7))
    token = _IN_COMMAND.set(True)
    try:
        with suppress(_ShareDone):
            yield device
    finally:
        _IN_COMMAND.reset(token)
        dist.destroy_process_group()


def gathered(value: T) -> list[T]:
    """Every process's value, by rank."""
    if (size := rank_and_size()[1]) == 1:
        return [value]
    values: list[Any] = [None] * size
    dist.all_gather_object(values, value)
    return values


def in_turns(own: Iterator[T]) -> Iterator[T]:
    """Merges the command's streams, in which process r holds every size-th value, from the r-th."""
    if share_of_command()[1] == 1:
        yield from own
        return
    while turn := [value for value in gathered(next(own, None)) if value is not None]:
        yield from turn
