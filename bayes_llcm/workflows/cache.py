"""What the package keeps on disk to save time."""

from pathlib import Path

from bayes_llcm._files import cache_folder

# Only our own files: the folder may be one that the user shares with other things.
_KINDS = {
    "features": "features/*.sqlite*",
    "training checkpoints": "checkpoints/*.safetensors",
    "stacks of a running or killed compare": "stack-*/stack.safetensors",
}


def cached_files() -> dict[str, list[Path]]:
    return {kind: list(cache_folder().glob(pattern)) for kind, pattern in _KINDS.items()}
