"""Running the user's Pyro code: apart from the global parameter store, and with its failures explained."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro
import torch

from bayes_llcm.errors import InputError, first_line

_DEVICE_ERRORS = (MemoryError, torch.OutOfMemoryError, getattr(torch, "AcceleratorError", MemoryError))


def empty_store() -> dict[str, Any]:
    return {"params": {}, "constraints": {}}


@contextmanager
def private_store(state: dict[str, Any] | None) -> Iterator[None]:
    """In the block, `pyro.param` reads and writes `state`. None is for code that has no such parameters."""
    if state is None:
        yield
        return
    store = pyro.get_param_store()
    linked = [value for _, value in store.named_parameters() if hasattr(value, "unconstrained")]
    try:
        with store.scope(state):
            yield
    finally:
        link(*linked)


def link(*parameters: Any) -> None:
    """SVI finds what to train through this attribute, which the store's `scope` removes."""
    for parameter in parameters:
        parameter.unconstrained = weakref.ref(parameter)


@contextmanager
def users_code(what: str, fix: str) -> Iterator[None]:
    """A failure in the block becomes an `InputError`, unless it is the device's."""
    try:
        yield
    except (InputError, *_DEVICE_ERRORS):
        raise
    except Exception as error:
        raise InputError(f"{what} failed ({type(error).__name__}: {first_line(error)}). {fix}") from error
