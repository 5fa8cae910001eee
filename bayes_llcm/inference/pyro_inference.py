"""The last layer's Pyro model, and its posterior by SVI and by NUTS. Nothing enters the parameter store."""

from collections import defaultdict

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, Trace_ELBO
from torch.distributions import Transform, constraints

from bayes_llcm._progress import progress_bar
from bayes_llcm.inference.mode import Mode
from bayes_llcm.inference.regression import Regression
from bayes_llcm.inference.schedule import cosine

_ITEMS_A_STEP = 4096


def model(regression: Regression, batch_size: int | None = None) -> None:
    features, targets = regression.items.features, regression.items.targets
    prior = dist.Normal(features.new_zeros(()), regression.prior_scale)
    weights = pyro.sample("weights", prior.expand([regression.classes, features.shape[1]]).to_event(2))
    # The plate scales a minibatch's likelihood up to all items.
    with pyro.plate("items", len(targets), subsample_size=batch_size) as rows:
        if batch_size is not None:
            features, targets = features[rows], targets[rows]
        pyro.sample("label", dist.Categorical(logits=features @ weights.T), obs=targets)


class _Colouring(Transform):
    """From coordinates in which the posterior is about Normal(0, 1) to the weights."""

    domain = codomain = constraints.independent(constraints.real, 2)
    bijective = True

    def __init__(self, mode: Mode, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self._mode = mode.weights[0]
        self._curvature = mode.regression.curvature(mode.weights)
        self.log_volume = self._curvature.deviation.log().sum()

    def _call(self, white: torch.Tensor) -> torch.Tensor:
        return self._mode + self._curvature.colour(white)

    def _inverse(self, weights: torch.Tensor) -> torch.Tensor:
        return self._curvature.whiten(weights - self._mode)

    def log_abs_det_jacobian(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.log_volume.expand(x.shape[:-2])


def by_svi(mode: Mode, members: int, steps: int, progress: bool) -> torch.Tensor:
    """Draws over (members, classes, directions) from a guide that is mean-field in whitened coordinates."""
    colouring = _Colouring(mode, cache_size=1)
    location = torch.zeros_like(mode.weights[0], requires_grad=True)
    log_scale = torch.zeros_like(mode.weights[0], requires_grad=True)

    def posterior() -> dist.Distribution:
        return dist.TransformedDistribution(dist.Normal(location, log_scale.exp()).to_event(2), colouring)

    def guide(regression: Regression, batch_size: int | None) -> None:
        pyro.sample("weights", posterior())

    batch_size = _ITEMS_A_STEP if len(mode.regression.items) > _ITEMS_A_STEP else None
    optimizer = torch.optim.Adam([{"params": [location], "lr": 0.04}, {"params": [log_scale], "lr": 0.01}])
    decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: cosine(step / steps))
    elbo = Trace_ELBO()
    with pyro.validation_enabled(False), progress_bar("SVI", steps, "steps", progress) as bar:
        for _ in range(steps):
            optimizer.zero_grad()
            elbo.differentiable_loss(model, guide, mode.regression, batch_size).backward()
            optimizer.step()
            decay.step()
            bar.update()
    return posterior().sample((members,))


def by_nuts(
    mode: Mode, chains: int, warmup: int, draws: int, progress: bool
) -> tuple[torch.Tensor, dict[str, np.ndarray]]:
    """Draws over (chains × draws, classes, directions), and each statistic over (chains, draws)."""
    colouring = _Colouring(mode)
    weights = []
    stats: dict[str, list[float]] = defaultdict(list)
    evaluations = 0

    def counted_model() -> None:
        nonlocal evaluations
        evaluations += 1
        model(mode.regression)

    def record(kernel: NUTS, state: dict[str, torch.Tensor], stage: str, draw: int) -> None:
        nonlocal evaluations
        bar.update()
        if stage == "Sample":
            stats["n_steps"].append(evaluations)
            stats["tree_depth"].append(evaluations.bit_length())
            stats["step_size"].append(kernel.step_size)
            stats["diverging"].append(draw in kernel.diagnostics()["divergences"])
            with torch.no_grad():
                stats["lp"].append(float(-kernel.potential_fn(state) - colouring.log_volume))
        evaluations = 0

    with progress_bar("NUTS", chains * (warmup + draws), "draws", progress) as bar:
        # One run a chain: given several, Pyro starts processes, whose statistics would not reach `record`.
        for _ in range(chains):
            # The whitening does the mass matrix's job, better than a short warm-up could.
            kernel = NUTS(counted_model, transforms={"weights": colouring.inv}, adapt_mass_matrix=False, step_size=0.1)
            # Scattered about the mode, so that R-hat can tell when the chains have not met.
            start = {"weights": torch.randn_like(mode.weights[0])}
            mcmc = MCMC(kernel, draws, warmup, start, hook_fn=record, disable_progbar=True)
            mcmc.run()
            weights.append(mcmc.get_samples()["weights"])
    return torch.cat(weights), {name: np.reshape(values, (chains, draws)) for name, values in stats.items()}
