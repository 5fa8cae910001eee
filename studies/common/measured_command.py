"""A program that runs `bayes-llcm ARGUMENTS`, then prints its time and peak memory."""

import json
import runpy
import time

from common import measure


def run_command() -> None:
    try:
        runpy.run_module("bayes_llcm", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise


if __name__ == "__main__":
    seconds = measure.once(run_command).seconds
    peak = measure.resident_mib("VmHWM")
    print(json.dumps({"seconds": seconds, "cpu_seconds": time.process_time(), "peak_mib": peak}))
