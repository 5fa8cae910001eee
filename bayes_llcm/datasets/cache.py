"""What the package keeps on disk to save time."""

from pathlib import Path

from bayes_llcm._common.files import cache_folder

# Only our own files: the folder may be one that the user shares with other things.
_DIGEST = "[0-9a-f]" * 32
_KINDS = {
    "features": f"features/{_DIGEST}.sqlite*",
    "training checkpoints": f"checkpoints/{_DIGEST}.safetensors",
    "tuned weights": f"tuning/{_DIGEST}.safetensors",
    "work of a running or killed tuning": f"tuning/{_DIGEST}/*",
    "stacks of a running or killed compare": "stack-*/stack.safetensors",
}


def cached_files() -> dict[str, list[Path]]:
    return {kind: list(cache_folder().glob(pattern)) for kind, pattern in _KINDS.items()}
