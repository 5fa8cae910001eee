"""From a user's bytes to text."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import chardet

from bayes_llcm.errors import InputError, some, warn

# With other code pages to choose from, chardet takes a fifth of short Western European tables for one of those.
_DETECTED = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
_BLOCK = 1 << 16
NAME_ENCODING = "name its encoding, as in --encoding cp1251, or encoding= in Python"


def _is_unicode(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf")


@contextmanager
def open_text(name: str, opener: Callable[[], IO[bytes]], encoding: str | None) -> Iterator[io.TextIOWrapper]:
    with opener() as file:
        # The first accent may be millions of rows down.
        blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    detected = chardet.detect(sample, include_encodings=_DETECTED)["encoding"]
    with opener() as file:
        try:
            text = io.TextIOWrapper(file, encoding or detected or "utf-8", newline="")
        except LookupError:
            raise InputError(f"There is no encoding {encoding!r}. Name one such as utf-8, cp1251 or gbk.") from None
        if sample and detected and not _is_unicode(text.encoding):
            if _is_unicode(detected):  # One --encoding serves several files.
                warn(f"{name} looks like Unicode, which --encoding {encoding} garbles. Use UTF-8 and leave that out.")
            elif not encoding:  # No detector is always right, so the guess is shown.
                cells = dict.fromkeys(re.split(r'[,;\t|"\r\n]', sample.decode(detected, "replace")))
                accented = some([repr(cell.strip()[:60]) for cell in cells if not cell.isascii()], 5)
                warn(f"{name} is read as {detected}, which gives {accented}. If that is wrong, {NAME_ENCODING}.")
        try:
            yield text
        except UnicodeError:
            raise InputError(
                f"{name} is not all text in {text.encoding}. Save it as UTF-8, or {NAME_ENCODING}. "
                "If it is in a format that is not read, such as xls, Feather or gzip, save it as CSV."
            ) from None
