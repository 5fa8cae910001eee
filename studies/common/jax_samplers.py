"""BlackJAX's MCLMC and NumPyro's NUTS on our last layer's posterior. They come with the `peers` extra.

Each tunes itself with its library's own routine, and its time includes compilation. Neither estimates a diagonal
preconditioner: the posterior's narrow directions do not lie along the axes, and it would need a far longer warm-up.
"""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

_THINNING = 10  # MCLMC's neighbouring steps are nearly alike.


@dataclass(frozen=True)
class Posterior:
    features: np.ndarray  # (items, features), scaled as our prior sees them and with the constant
    targets: np.ndarray
    prior_scale: float
    start: np.ndarray  # (classes, features)

    def log_density(self, weights: Any) -> Any:
        import jax

        log_probs = jax.nn.log_softmax(self.features @ weights.T)
        log_likelihood = jax.numpy.take_along_axis(log_probs, self.targets[:, None], axis=1).sum()
        return log_likelihood - (weights**2).sum() / (2 * self.prior_scale**2)


@dataclass(frozen=True)
class Chain:
    weights: np.ndarray  # (draws, classes, features)
    tuning_seconds: float
    drawing_seconds: float


def mclmc(posterior: Posterior, steps: int, seed: int) -> Chain:
    import blackjax
    import jax

    start = time.perf_counter()
    first_key, tuning_key, drawing_key = jax.random.split(jax.random.key(seed), 3)
    state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
        mclmc_kernel=blackjax.mcmc.mclmc.build_kernel(),
        logdensity_fn=posterior.log_density,
        num_steps=steps,
        state=blackjax.mcmc.mclmc.init(jax.numpy.asarray(posterior.start), posterior.log_density, first_key),
        rng_key=tuning_key,
        diagonal_preconditioning=False,
    )
    sampler = blackjax.mclmc(posterior.log_density, L=tuned.L, step_size=tuned.step_size)

    def draw(state: Any, keys: Any) -> tuple[Any, Any]:
        state, _ = jax.lax.scan(lambda state, key: (sampler.step(key, state)[0], None), state, keys)
        return state, state.position

    keys = jax.random.split(drawing_key, (steps // _THINNING, _THINNING))
    run = jax.jit(lambda state: jax.lax.scan(draw, state, keys)[1]).lower(jax.block_until_ready(state)).compile()
    tuned_at = time.perf_counter()
    return Chain(np.array(run(state)), tuned_at - start, time.perf_counter() - tuned_at)


def nuts(posterior: Posterior, warmup: int, draws: int, seed: int) -> Chain:
    import jax
    from numpyro.infer import MCMC, NUTS

    start = time.perf_counter()
    kernel = NUTS(potential_fn=lambda weights: -posterior.log_density(weights), adapt_mass_matrix=False)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.warmup(jax.random.PRNGKey(seed), init_params=jax.numpy.asarray(posterior.start))
    state = jax.block_until_ready(mcmc.post_warmup_state)
    tuned_at = time.perf_counter()
    mcmc.run(state.rng_key)
    return Chain(np.array(mcmc.get_samples()), tuned_at - start, time.perf_counter() - tuned_at)
