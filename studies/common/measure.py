"""The time and the peak memory of a piece of work."""

import contextlib
import ctypes
import gc
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measured:
    seconds: float
    extra_mib: float | None  # The peak above what the process held before. Linux only.
    result: Any


def resident_mib(kind: str) -> float | None:
    """`kind` is VmRSS for now, or VmHWM for the peak."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) / 1024
    return None


def once(work: Callable[[], Any]) -> Measured:
    gc.collect()
    before = None
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Freed memory would hide the next peak.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident_mib("VmRSS")
    start = time.perf_counter()
    result = work()
    seconds, peak = time.perf_counter() - start, resident_mib("VmHWM")
    return Measured(seconds, None if before is None or peak is None else peak - before, result)


def in_turn(first: Measured, second: Measured) -> Measured:
    """Of one piece of work followed by the other."""
    peak = None if first.extra_mib is None or second.extra_mib is None else max(first.extra_mib, second.extra_mib)
    return Measured(first.seconds + second.seconds, peak, second.result)


def in_own_process(module: str, *arguments: object) -> dict[str, Any]:
    """Runs a module of this package as a program, and returns the JSON on the last line that it prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def command(*arguments: object) -> dict[str, Any]:
    """The seconds, CPU seconds and peak memory of `bayes-llcm ARGUMENTS`, with its imports."""
    return in_own_process("common.measured_command", *arguments)


def race(works: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, Measured]:
    """Medians. The contenders take turns, so that a slow spell hits all alike, until each has had `seconds`.

    The first run measures memory and warms up. Its time counts only if there is no time for another.
    """
    first = {name: once(work) for name, work in works.items()}
    times: dict[str, list[float]] = {name: [] for name in works}
    while waiting := [name for name in works if first[name].seconds + sum(times[name]) < seconds]:
        for name in waiting:
            start = time.perf_counter()
            works[name]()
            times[name].append(time.perf_counter() - start)
    return {
        name: Measured(statistics.median(times[name] or [each.seconds]), each.extra_mib, each.result)
        for name, each in first.items()
    }
