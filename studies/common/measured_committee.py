"""A program that fits `AnchoredLLCM` from the package in FOLDER to FILE.npz, REPEATS times, and prints the median.

If that takes over LIMIT seconds, it says so and ends.
"""

import json
import os
import statistics
import sys
import threading
import time

import numpy as np


def give_up(seconds: float) -> None:
    print(json.dumps({"seconds": seconds, "stopped": True}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    folder, path, repeats, limit = sys.argv[1:]
    sys.path.insert(0, folder)
    import bayes_llcm as bl

    with np.load(path) as file:
        x, y = file["features"], file["labels"]
        splits = file["splits"] if "splits" in file else np.full(len(y), "train")
    train, validation = ((x[splits == split], y[splits == split]) for split in ("train", "validation"))
    bl.AnchoredLLCM(prior_scale=1).fit([[0.0], [1.0]], [0, 1])  # So that no timing pays for an import.
    committee, seconds, cpu_seconds = bl.AnchoredLLCM(), [], []
    timer = threading.Timer(float(limit), give_up, [float(limit)])
    timer.daemon = True
    timer.start()
    for _ in range(int(repeats)):
        start, cpu_start = time.perf_counter(), time.process_time()
        committee.fit(*train, validation=validation if len(validation[1]) else None)
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)
    times = {"seconds": statistics.median(seconds), "cpu_seconds": statistics.median(cpu_seconds)}
    print(json.dumps(times | {"prior_scale": committee.fitted_prior_scale, "steps": committee.fitted_steps}))
