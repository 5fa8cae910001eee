"""The draws behind a user's Pyro model. They are made once, and no later training or clearing changes them."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import MCMC
from pyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation
from pyro.poutine.guide import GuideMessenger
from torch import nn

from bayes_llcm._common.runtime import evaluating, seeded
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.tensors import cloned, count_items, map_tensors, tensors_of
from bayes_llcm.members.base import nearly_equal
from bayes_llcm.members.pyro_diagnostics import FEWEST_DIAGNOSED, warn_of_poor_chains
from bayes_llcm.members.pyro_isolation import private_store, users_code
from bayes_llcm.members.pyro_replay import PER_ITEM, Replay, member_logits

Draw = dict[str, torch.Tensor]
_CALL_FIX = (
    "It is called with a batch of inputs alone, of any size, so give its other arguments defaults, as in y=None."
)


class _Parameters:
    """The values that Pyro's parameters, and the modules' own, had when this was made."""

    def __init__(self, *programs: Any) -> None:
        owners = (getattr(program, "__self__", program) for program in programs)
        kept = [owner for owner in owners if isinstance(owner, nn.Module)]
        self._store = pyro.get_param_store().get_state()
        self._modules = kept = kept + [module for program in programs for module in _modules_named_by(program)]
        own = (tensor for module in kept for tensor in (*module.parameters(), *module.buffers()))
        self._kept = {tensor: tensor.detach().clone() for tensor in (*own, *self._store["params"].values())}
        self.device = next((tensor.device for tensor in self._kept if not tensor.is_cpu), None)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """The values go into the tensors themselves, since a model may reach those without asking the store."""
        current = {tensor: tensor.data for tensor in self._kept}
        store = {part: dict(content) for part, content in self._store.items()}
        try:
            for tensor, values in self._kept.items():
                tensor.data = values
            with private_store(store), torch.no_grad(), ExitStack() as stack:
                for module in self._modules:
                    stack.enter_context(evaluating(module))
                yield
        finally:
            for tensor, values in current.items():
                tensor.data = values
        for name, tensor in store["params"].items():
            if tensor not in self._kept and not isinstance(tensor, nn.Parameter):
                raise InputError(
                    f"The parameter {name!r} was not in Pyro's parameter store, so it has not been fitted. "
                    "Call from_pyro after SVI, and before clear_param_store."
                )


class KeptDraws:
    """A model and the draws of its latent sites.

    The draws are made at once if the guide or model can run without a batch, and otherwise with the first batch.
    """

    chains = 1

    def __init__(self, model: Callable[..., Any], site: str, guide: Any = None) -> None:
        self._model, self._site, self._parameters = model, site, _Parameters(model, guide)
        self.sample_stats: dict[str, np.ndarray] = {}  # Each is (chains, draws).
        self.from_guide = guide is not None
        self._values: Draw | None = None

    def _draw(self, batch: Any) -> Draw:
        raise NotImplementedError

    def values(self) -> Draw:
        """For each latent site, (chains × draws, ...)."""
        if self._values is None:
            raise InputError("This Pyro model's draws cannot be read until it has seen a batch. Pass x.")
        return self._values

    def count(self, members: int) -> int:
        """How many members predict, if at most `members` may. It is 0 while that is unknown."""
        if self.from_guide:
            return members
        return 0 if self._values is None else min(members, len(next(iter(self._values.values()))))

    def logits(self, batch: Any, members: int | None) -> torch.Tensor:
        """(members, items, classes), from evenly spaced draws."""
        if self._values is None:
            self._values = self._draw(_placed(batch, torch.empty(0, device=self._parameters.device)))
        values = self._values
        draws = len(next(iter(values.values())))
        members = min(members or draws, draws)
        kept = [{name: each[row * draws // members] for name, each in values.items()} for row in range(members)]
        batch = _placed(batch, next((each for each in values.values() if each.is_floating_point()), torch.empty(0)))
        logits, run = self._run(kept, batch, seed=0)
        # A site without draws is harmless if the logits ignore it, as they do the label.
        if run.sampled and not nearly_equal(logits, self._run(kept, batch, seed=1)[0]):
            raise self._unfixed(run)
        alone, run = self._run(kept[:1], _last_item_alone(batch), seed=2)
        if not nearly_equal(alone[0, 0], logits[0, -1]):
            raise self._unfixed(run)
        return logits.float() if logits.dtype != torch.float64 else logits

    def prior(self, seed: int) -> tuple[Draw, Draw] | None:
        """Draws from the prior, and the log prior of each kept draw, by site. None if a site waits for the batch."""
        if (values := self._values) is None:
            return None
        count = len(next(iter(values.values()))) // self.chains

        def run(draw: Draw) -> Replay:
            replay = Replay(self._site, draw)
            with suppress(Exception):  # Without a batch it fails, but usually after its latent sites.
                replay.run(self._model, None)
            return replay

        with self._parameters.restored(), seeded(seed, self._parameters.device):
            drawn = [run({}).sampled for _ in range(count)]
            if not all(drawn[0].get(name, {}).get("value") is not None for name in values):
                return None
            kept = [dict(zip(values, each, strict=True)) for each in zip(*values.values(), strict=True)]
            runs = [(run(draw), draw) for draw in kept]
            densities = {
                name: torch.stack(
                    [each.priors[name].log_prob(draw[name].reshape(each.shapes[name])).sum() for each, draw in runs]
                )
                for name in values
            }
        return {
            name: torch.stack([each[name]["value"] for each in drawn]).reshape(count, *values[name].shape[1:])
            for name in values
        }, densities

    def followed_by(self, more: Draw) -> "KeptDraws":
        joined = copy.copy(self)
        joined._values = {name: torch.cat([each, more[name].to(each)]) for name, each in self.values().items()}
        return joined

    def _run(self, draws: list[Draw], batch: Any, seed: int) -> tuple[torch.Tensor, Replay]:
        items, device = count_items(batch), tensors_of(batch)[0].device
        with users_code("The model", _CALL_FIX), self._parameters.restored(), seeded(seed, device):
            logits = []
            for draw in draws:
                # Copies, in case the model works in place.
                of_member, run = member_logits(self._model, self._site, draw, cloned(batch), items)
                logits.append(of_member)
            return torch.stack(logits), run

    def _unfixed(self, run: Replay) -> InputError:
        if not run.sampled:
            return InputError(
                "The model's logits for an item change from run to run, or with the rest of its batch. "
                "Call net.eval() on each of its networks, turn other dropout off, and use no statistic of the batch."
            )
        name = next(iter(run.sampled))
        if name not in self.values():
            return InputError(f"There are no draws of the latent site {name!r}. Add them. {PER_ITEM}")
        return InputError(
            f"The latent site {name!r} has shape {tuple(run.shapes[name])} for this batch, and its draws have "
            f"{tuple(self.values()[name].shape[1:])}. {PER_ITEM}"
        )


class FromGuide(KeptDraws):
    def __init__(self, model: Callable[..., Any], site: str, guide: Any, members: int, seed: int) -> None:
        if not callable(guide) or isinstance(guide, type):
            raise InputError(f"guide must be a guide that SVI has fitted, not {guide!r:.80}.")
        if isinstance(guide, AutoGuide | GuideMessenger) and isinstance(guide, nn.Module) and not guide.state_dict():
            raise InputError(f"This {type(guide).__name__} has not been fitted. Train it with SVI first.")
        parts = guide.modules() if isinstance(guide, nn.Module) else ()
        if any(isinstance(part, AutoLaplaceApproximation) for part in parts):
            raise InputError(
                "An AutoLaplaceApproximation draws only its mode, so every member would be the same. "
                "Pass guide.laplace_approximation(x, y), with the training items."
            )
        super().__init__(model, site, guide)
        self._guide, self._members, self._seed = guide, members, seed
        try:
            self._values = self._sample(None, members)
        except InputError:
            raise
        except Exception:
            pass  # It needs a batch. If it has another fault, that shows with the first one.

    def _draw(self, batch: Any) -> Draw:
        with users_code("The guide", _CALL_FIX):
            values, others = self._sample(batch, self._members), self._sample(_last_item_alone(batch), 1)
        for name, other in others.items():
            if name not in values or not nearly_equal(values[name][0], other[0]):
                raise InputError(f"The guide's draws of {name!r} depend on the batch. {PER_ITEM}")
        return values

    def _sample(self, batch: Any, count: int) -> Draw:
        with self._parameters.restored(), seeded(self._seed, self._parameters.device):
            runs = [Replay(self._site, {}).run(self._guide, batch).sampled for _ in range(count)]
            names = [name for name, site in runs[0].items() if not site["infer"].get("is_auxiliary")]
            values = {name: torch.stack([run[name]["value"] for run in runs]) for name in names}
        if not values:
            raise InputError("The guide samples no latent site. Pass the guide that SVI fitted for this model.")
        return values


class FromSamples(KeptDraws):
    def __init__(self, model: Callable[..., Any], site: str, samples: Any) -> None:
        super().__init__(model, site)
        if isinstance(samples, MCMC):
            if (by_chain := samples.get_samples(group_by_chain=True)) is None:
                raise InputError("This MCMC has no samples. Call its run first.")
            self._given = _as_draws(by_chain, site)
            self._values = self._joined_chains()
            if samples.num_samples >= FEWEST_DIAGNOSED and (divergences := samples.diagnostics().get("divergences")):
                rows = np.arange(samples.num_samples)
                self.sample_stats["diverging"] = np.stack([np.isin(rows, each) for each in divergences.values()])
            warn_of_poor_chains(self._given.values(), int(np.sum(self.sample_stats.get("diverging", 0))))
            return
        self._given = _as_draws(samples, site)
        if (
            any(each.ndim < 2 for each in self._given.values())
            or len({each.shape[1] for each in self._given.values()}) > 1
        ):
            self._values = self._given
        else:
            with suppress(InputError):  # The model may need a batch before it shows a site.
                self._values = self._draw(None)

    def _draw(self, batch: Any) -> Draw:
        """Only the model's own shape for a site can tell (chains, draws, ...) from (draws, ...)."""
        run = Replay(self._site, {})
        try:
            with users_code("The model", _CALL_FIX), self._parameters.restored(), seeded(0, self._parameters.device):
                run.run(self._model, batch)
        except InputError:
            if not run.shapes.keys() & self._given.keys():
                raise
        for name, shape in run.shapes.items():
            if name in self._given and self._given[name].shape[1:].numel() != shape.numel():
                return self._joined_chains() if self._given[name].shape[2:].numel() == shape.numel() else self._given
        return self._given

    def _joined_chains(self) -> Draw:
        self.chains = len(next(iter(self._given.values())))
        return {name: values.flatten(0, 1) for name, values in self._given.items()}


def _as_draws(samples: Any, site: str) -> Draw:
    if not isinstance(samples, Mapping) or not samples.keys() - {site}:
        raise InputError(f"samples must be an MCMC, or a dict from each latent site to its draws, not {samples!r:.80}.")
    draws = {}
    for name in (name for name in samples if name != site):
        with users_code(f"Reading samples[{name!r}]", "It must be a tensor or an array of numbers."):
            draws[name] = values = torch.as_tensor(samples[name]).detach().clone()
        if not values.ndim or not len(values) or len(values) != len(next(iter(draws.values()))):
            raise InputError(
                f"samples[{name!r}] has shape {tuple(values.shape)}. Every site needs the same number of draws, "
                "on its first axis."
            )
        if values.isnan().any():
            raise InputError(f"samples[{name!r}] holds NaN. Check the run that gave it.")
    return draws


def _modules_named_by(program: Any) -> list[nn.Module]:
    """The networks among a function's outer variables, a `partial`'s arguments, or an object's attributes."""
    if isinstance(program, partial):
        values = [*program.args, *program.keywords.values(), *_modules_named_by(program.func)]
    else:
        values = list(getattr(getattr(program, "__self__", program), "__dict__", {}).values())
        with suppress(TypeError, ValueError):  # It is no function, or one of its variables has no value yet.
            outer = inspect.getclosurevars(program)
            values += [*outer.nonlocals.values(), *outer.globals.values()]
    return [value for value in values if isinstance(value, nn.Module)]


def _placed(batch: Any, like: torch.Tensor) -> Any:
    """NumPy's floats are 64-bit, and most models' are not."""
    return map_tensors(batch, lambda each: each.to(like.device, like.dtype if each.is_floating_point() else each.dtype))


def _last_item_alone(batch: Any) -> Any:
    """A batch of another size. The item is repeated, since a model that squeezes may fail on one."""
    return map_tensors(batch, lambda each: each[[-1] * (3 if len(each) == 2 else 2)])
