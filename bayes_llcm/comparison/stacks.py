"""A comparison's stacks. Large ones wait on disk, so that memory holds only those in use."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bayes_llcm._common.files import cache_folder, replacing
from bayes_llcm.stack import MemberStack
from bayes_llcm.storage.stacks import read_stack, stack_digest

LARGE_BYTES = 64 << 20


@dataclass(eq=False)
class KeptStack:
    digest: str
    _place: MemberStack | Path
    _scratch: tempfile.TemporaryDirectory[str] | None = None  # Deleted with this object.

    @classmethod
    def of(cls, stack: MemberStack) -> "KeptStack":
        digest = stack_digest(stack)[:12]
        if stack_bytes(stack.members, len(stack), len(stack.classes)) <= LARGE_BYTES:
            return cls(digest, stack)
        cache_folder().mkdir(parents=True, exist_ok=True)  # Not the system's temporary folder, which may be memory.
        scratch = tempfile.TemporaryDirectory(prefix="stack-", dir=cache_folder())
        stack.save(path := Path(scratch.name) / "stack.safetensors")
        return cls(digest, path, scratch)

    @classmethod
    def in_file(cls, path: Path, digest: str) -> "KeptStack":
        is_large = path.is_file() and path.stat().st_size > LARGE_BYTES
        return cls(digest, path.absolute() if is_large else MemberStack.load(path))

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self._place, MemberStack)

    def load(self, to_keep: bool = False) -> MemberStack:
        """A large one maps its file, which Windows then refuses to move or delete. With `to_keep` it is copied."""
        return self._place if isinstance(self._place, MemberStack) else read_stack(self._place, mapped=not to_keep)

    def save(self, path: Path) -> None:
        """A large one is read from there afterwards."""
        if isinstance(self._place, MemberStack):
            self._place.save(path)
        elif self._place != path.absolute():
            with replacing(path) as scratch:
                (shutil.copyfile if self._scratch is None else shutil.move)(self._place, scratch)
            if self._scratch is not None:
                self._scratch.cleanup()
            self._place, self._scratch = path.absolute(), None


def stack_bytes(members: int, items: int, classes: int) -> int:
    return 4 * members * items * classes
