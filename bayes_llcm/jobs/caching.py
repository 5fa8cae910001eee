"""`cache`: what the package keeps on disk to save time."""

from pathlib import Path

from bayes_llcm._files import cache_folder

# Only our own files: the folder may be one that the user shares with other things.
_KINDS = {"features": "features/*.sqlite*", "training checkpoints": "checkpoints/*.safetensors"}


def _size(files: list[Path]) -> str:
    return f"{sum(file.stat().st_size for file in files) / 2**20:,.1f} MiB in {len(files)} files"


def describe() -> str:
    lines = [f"  {kind}: {_size(list(cache_folder().glob(pattern)))}" for kind, pattern in _KINDS.items()]
    return "\n".join([f"{cache_folder()} (set BAYES_LLCM_CACHE to move it)", *lines])


def clear() -> str:
    files = [file for pattern in _KINDS.values() for file in cache_folder().glob(pattern)]
    size = _size(files)
    for file in files:
        file.unlink(missing_ok=True)
    return f"Deleted {size} from {cache_folder()}."
