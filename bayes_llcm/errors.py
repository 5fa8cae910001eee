"""The package's error and warnings, and the checks of plain arguments."""

import math
import numbers
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import currentframe


class InputError(ValueError):
    """A mistake in the caller's data or arguments. The message names the cause and the fix.

    Examples:
        >>> import bayes_llcm as bl
        >>> try:
        ...     bl.LLCM(members=0)
        ... except bl.InputError as error:
        ...     print(error)
        members must be a whole number of at least 1, not 0.
    """


class ResultWarning(UserWarning):
    """The call worked, but its result needs care.

    Examples:
        >>> import bayes_llcm as bl
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always", category=bl.ResultWarning) as caught:
        ...     stack = bl.MemberStack.from_logits([[0.9, 0.1]])
        >>> print(caught[0].message)
        These logits look like probabilities: ...
    """


class CollapseWarning(ResultWarning):
    """The members agree so closely that their spread says almost nothing.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch, warnings
        >>> with warnings.catch_warnings(action="error", category=bl.CollapseWarning):
        ...     bl.PosteriorPredictive.from_modules([torch.nn.Linear(4, 2)] * 3)(torch.randn(5, 4))
        Traceback (most recent call last):
        bayes_llcm.errors.CollapseWarning: ...
    """


class ConvergenceWarning(ResultWarning):
    """A fit keeps these, and gives them again whenever it predicts."""


_Kind = type[ResultWarning]
# The open blocks of `recorded_warnings`, innermost first.
_RECORDERS: ContextVar[tuple[tuple[list[str], _Kind, _Kind | None], ...]] = ContextVar("recorders", default=())


def warn(message: str, category: type[ResultWarning] = ResultWarning) -> None:
    for messages, recorded, silenced in _RECORDERS.get():
        if issubclass(category, recorded) and message not in messages:
            messages.append(message)
        if silenced is not None and issubclass(category, silenced):
            return
    # The warning points at the caller's line: the one past the package's outermost frame and its decorators.
    modules = [
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(currentframe())
    ]
    level = len(modules) - modules[::-1].index("bayes_llcm")
    while modules[level : level + 1] == ["contextlib"]:
        level += 1
    warnings.warn(message, category, stacklevel=level + 1)


@contextmanager
def recorded_warnings(silence: _Kind | None = None, *, only: _Kind = ResultWarning) -> Iterator[list[str]]:
    """Our warnings of the kind `only` go into the list. Those of the kind `silence` go no further."""
    messages: list[str] = []
    token = _RECORDERS.set(((messages, only, silence), *_RECORDERS.get()))
    try:
        yield messages
    finally:
        _RECORDERS.reset(token)


def some(names: Sequence[object], count: int = 3) -> str:
    """The first few, for a message."""
    return ", ".join(map(str, names[:count])) + (", ..." if len(names) > count else "")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_seed(seed: int) -> None:
    check_count("seed", seed, 0)
    if seed >= 2**32:
        raise InputError(f"seed must be below 2**32, not {seed}.")


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}.")


def check_rate(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


def check_share(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name} must be a share above 0 and at most 1, such as 0.95, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
