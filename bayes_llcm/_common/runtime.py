"""Devices, random state and training mode: borrowed from the caller and given back."""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn

from bayes_llcm.errors import InputError, first_line

Device = str | torch.device | None
T = TypeVar("T")
P = ParamSpec("P")

DIGESTING = ContextVar("digesting", default=False)  # While it is set, a module with a short repr gives its whole one.
_DEVICE_ERRORS = (MemoryError, torch.OutOfMemoryError, getattr(torch, "AcceleratorError", MemoryError))
_DEVICE_WORDS = re.compile(
    r"\b(CUDA|cuDNN|CUDNN|CUBLAS|CUSOLVER|cuFFT|CUFFT|NCCL|HIP|MIOpen|MPS|Metal|XPU|oneDNN|MKLDNN|DNNL"
    r"|primitive|device|driver|memory)(_[A-Z_]+)?\b"
)


def is_device_fault(error: Exception) -> bool:
    """torch raises a `RuntimeError` for a faulty device and for an unsuitable input, so only its text can tell."""
    names_device = isinstance(error, RuntimeError) and _DEVICE_WORDS.search(str(error)) is not None
    return names_device or isinstance(error, _DEVICE_ERRORS)


def device_of(module: nn.Module | None) -> torch.device:
    tensors = itertools.chain(module.parameters(), module.buffers()) if module is not None else ()
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def choose_device(device: Device, module: nn.Module | None = None) -> torch.device:
    """`None` stays where the module is; "auto" takes CUDA, then MPS, then the CPU."""
    if device is None:
        return device_of(module)
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(
            f"The device {str(device)!r} cannot be used here ({first_line(error)[:100]}). "
            "Choose cpu or auto, or cuda or mps where the machine has one."
        ) from error


def able_to_hold(values: torch.Tensor | None, device: torch.device) -> torch.device:
    """`device`, or the CPU where that is MPS and the values need float64, which MPS lacks."""
    needs_cpu = device.type == "mps" and values is not None and values.dtype == torch.float64
    return torch.device("cpu") if needs_cpu else device


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients; afterwards every layer has its own training mode back."""
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch for the block alone."""
    accelerator = device if device is not None and device.type != "cpu" else None
    kind = accelerator.type if accelerator else "cuda"
    with torch.random.fork_rng([accelerator.index or 0] if accelerator else [], device_type=kind):
        torch.default_generator.manual_seed(seed)
        if accelerator and kind == "cuda":
            torch.cuda.default_generators[accelerator.index].manual_seed(seed)
        elif accelerator:
            torch.get_device_module(kind).manual_seed(seed)
        yield


@contextmanager
def standard_torch() -> Iterator[None]:
    """torch as it is when first imported, so that no setting of the caller's changes a result. Also a decorator.

    That is: no autocast, float32 and the CPU by default, gradients on, and matrix products at full precision.
    Unlike by default, a GPU's convolutions are repeatable, and outside training at full precision too.
    """
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        if not torch.empty(0).is_cpu:
            undo.enter_context(torch.device("cpu"))
        # These two are shared by all threads, so they are touched only where they must be.
        if (dtype := torch.get_default_dtype()) != torch.float32:
            undo.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        _use_exact_products(undo)
        undo.enter_context(convolutions(tf32=False))
        yield


def _use_exact_products(undo: ExitStack) -> None:
    """torch has one setting for all backends, and since 2.9 also one for each."""
    backends: list[Any] = [torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)]
    own = [getattr(backend, "fp32_precision", None) for backend in backends]
    shared = "highest"
    with suppress(RuntimeError):  # It cannot be read once a backend has its own.
        shared = torch.get_float32_matmul_precision()
    if shared != "highest" or {"tf32", "bf16"} & set(own):
        for backend, precision in zip(backends, own, strict=True):
            if precision is not None:
                undo.callback(setattr, backend, "fp32_precision", precision)
        undo.callback(torch.set_float32_matmul_precision, shared)
        torch.set_float32_matmul_precision("highest")


@contextmanager
def convolutions(tf32: bool) -> Iterator[None]:
    """cuDNN's, repeatable. By default it sums gradients in an order that varies, and may round to TF32's 10 bits."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:

        def borrow(owner: Any, name: str, wanted: object, inherited: object = None) -> None:
            if (own := getattr(owner, name)) != wanted:
                undo.callback(setattr, owner, name, "none" if own == inherited else own)
                setattr(owner, name, wanted)

        if torch.cuda.is_available():
            borrow(cudnn, "benchmark", False)
            borrow(cudnn, "deterministic", True)
            if not hasattr(cudnn, "conv"):  # Before torch 2.9.
                borrow(cudnn, "allow_tf32", tf32)
            else:
                # A kind that is set once no longer follows the levels above it, so those are tried first.
                borrow(cudnn, "fp32_precision", "tf32" if tf32 else "ieee", getattr(torch.backends, "fp32_precision"))  # noqa: B009
                for kind in (cudnn.conv, cudnn.rnn):
                    borrow(kind, "fp32_precision", cudnn.fp32_precision)
        yield


def standard_steps(generator: Callable[P, Iterator[T]]) -> Callable[P, Iterator[T]]:
    """`standard_torch` for a generator. Between its steps, the caller has their own settings back."""

    @functools.wraps(generator)
    def stepwise(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        steps = generator(*args, **kwargs)
        while True:
            with standard_torch():
                try:
                    step = next(steps)
                except StopIteration:
                    return
            yield step

    return stepwise


def digest(*parts: str | bytes | torch.Tensor) -> str:
    """SHA-256 of texts, bytes and tensors."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, torch.Tensor):
            hasher.update(f"{part.dtype}{tuple(part.shape)}".encode())
            hasher.update(part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        else:
            hasher.update(f"{len(part)}:".encode())
            hasher.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
    return hasher.hexdigest()


def module_digest(module: nn.Module) -> str:
    token = DIGESTING.set(True)
    try:
        return digest(repr(module), *module.parameters(), *module.buffers())
    finally:
        DIGESTING.reset(token)
