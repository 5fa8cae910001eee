"""The last layer's posterior by SVI and by NUTS, in whitened coordinates. Nothing enters the parameter store."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import MCMC, NUTS, Trace_ELBO

from bayes_llcm._common.progress import progress_bar
from bayes_llcm.inference.pyro.guides import WhitenedGuide
from bayes_llcm.inference.pyro.whitening import WhitenedModel
from bayes_llcm.inference.sgd.schedule import cosine

_ITEMS_A_STEP = 4096


def by_svi(fitted: WhitenedGuide, members: int, steps: int, progress: bool) -> tuple[torch.Tensor, list[float]]:
    """Trains the guide, and returns draws over (members, size), and the ELBO at each step."""
    batch_size = _ITEMS_A_STEP if len(fitted.model.items) > _ITEMS_A_STEP else None
    elbo, history = Trace_ELBO(), []
    with fitted.isolated(), pyro.validation_enabled(False), progress_bar("SVI", steps, "steps", progress) as bar:
        named = fitted.parameters(batch_size).items()
        optimizer = torch.optim.Adam({"params": [value], "lr": _learning_rate(name)} for name, value in named)
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: cosine(step / steps))
        for _ in range(steps):
            (loss := elbo.differentiable_loss(fitted.model, fitted.guide, batch_size)).backward()
            history.append(-loss.item())
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
            bar.update()
        return fitted.draws(members, batch_size), history


def _learning_rate(parameter: str) -> float:
    """A location may have several deviations to travel, and an autoguide's scale starts at a tenth of its end."""
    return 0.04 if {"loc", "locs", "scale", "scales"} & set(parameter.split(".")) else 0.01


class _Kernel(NUTS):
    """Pyro does not report the energy, for which the momentum is needed."""

    kinetic_energy = 0.0

    def _sample_r(self, name: str) -> Any:
        momentum, standard = super()._sample_r(name)
        self.kinetic_energy = sum(float(each.square().sum()) for each in standard.values()) / 2
        return momentum, standard


def by_nuts(
    model: WhitenedModel, chains: int, warmup: int, draws: int, progress: bool, options: Mapping[str, Any]
) -> tuple[torch.Tensor, dict[str, np.ndarray]]:
    """Draws over (chains × draws, size), and each statistic over (chains, draws)."""
    # For our own priors, the whitening does the mass matrix's job better than a short warm-up could.
    adapts = model.basis is None or bool(options.get("full_mass"))
    options = {"adapt_mass_matrix": adapts, "step_size": 0.1, **options}
    stats: dict[str, list[float]] = defaultdict(list)
    white, evaluations, potential = [], 0, 0.0

    def counted_model() -> None:
        nonlocal evaluations
        evaluations += 1
        model()

    @torch.no_grad()
    def record(kernel: _Kernel, state: dict[str, torch.Tensor], stage: str, draw: int) -> None:
        nonlocal evaluations, potential
        steps, at_the_start = evaluations, potential
        potential, evaluations = float(kernel.potential_fn(state)), 0
        bar.update()
        if stage == "Sample":
            stats["n_steps"].append(steps)
            stats["tree_depth"].append(steps.bit_length())
            stats["step_size"].append(kernel.step_size)
            stats["diverging"].append(draw in kernel.diagnostics()["divergences"])
            stats["lp"].append(-potential - float(model.whitening(state["white"])[1]))
            stats["energy"].append(at_the_start + kernel.kinetic_energy)

    with progress_bar("NUTS", chains * (warmup + draws), "draws", progress) as bar:
        # One run a chain: given several, Pyro starts processes, whose statistics would not reach `record`.
        for _ in range(chains):
            # Scattered about the mode, so that R-hat can tell when the chains have not met.
            start = {"white": torch.randn(model.whitening.size, dtype=torch.float32)}
            mcmc = MCMC(_Kernel(counted_model, **options), draws, warmup, start, hook_fn=record, disable_progbar=True)
            mcmc.run()
            white.append(mcmc.get_samples()["white"])
    return torch.cat(white), {name: np.reshape(values, (chains, draws)) for name, values in stats.items()}
