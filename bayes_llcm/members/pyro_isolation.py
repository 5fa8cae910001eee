"""Running the user's Pyro code: apart from the global parameter store, and with its failures explained."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro

from bayes_llcm._common.runtime import is_device_fault
from bayes_llcm.errors import InputError, first_line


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


@contextmanager
def guide_store(state: dict[str, Any] | None) -> Iterator[None]:
    """`private_store` for a guide that we fit. Its parameters go into `state`, whatever Pyro's settings are."""
    with pyro.settings.context(module_local_params=False), private_store(state):
        yield


def link(*parameters: Any) -> None:
    """SVI finds what to train through this attribute, which the store's `scope` removes."""
    for parameter in parameters:
        parameter.unconstrained = weakref.ref(parameter)


@contextmanager
def users_code(what: str, fix: str) -> Iterator[None]:
    """A failure in the block becomes an `InputError`, unless it is the device's."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_device_fault(error):
            raise
        raise InputError(f"{what} failed ({type(error).__name__}: {first_line(error)}). {fix}") from error
