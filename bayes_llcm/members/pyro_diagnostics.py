"""The checks that Stan makes of every run of NUTS: divergences, R-hat and the number of effective draws."""

import math
from collections.abc import Iterable

import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin

from bayes_llcm.errors import ConvergenceWarning, warn

FEWEST_DIAGNOSED = 4  # Draws in a chain. R-hat compares its two halves.
_HIGHEST_R_HAT = 1.05
_FEWEST_EFFECTIVE = 100
_PARAMETERS_AT_ONCE = 1024


def warn_of_poor_chains(sites: Iterable[torch.Tensor], divergences: int) -> None:
    """Each site's values are over (chains, draws, ...)."""
    if divergences:
        warn(
            f"{divergences} NUTS draws diverged, so the posterior may be biased. "
            "Take a longer warm-up, or a target_accept_prob of 0.95.",
            ConvergenceWarning,
        )
    r_hat, effective = 1.0, math.inf
    for site in sites:
        for values in site.reshape(*site.shape[:2], -1).split(_PARAMETERS_AT_ONCE, dim=2):
            values = values.cpu().double()
            if values.shape[1] < FEWEST_DIAGNOSED:
                effective = min(effective, values.shape[:2].numel())
            else:  # A value that never changes gives NaN, and is passed over.
                r_hat = max(r_hat, float(split_gelman_rubin(values).nan_to_num(1, math.inf).max()))
                effective = min(effective, float(effective_sample_size(values).nan_to_num(math.inf).abs().min()))
    if r_hat > _HIGHEST_R_HAT:
        warn(
            f"The chains of NUTS have not converged: the largest R-hat is {r_hat:.2f}, and should be under "
            f"{_HIGHEST_R_HAT}. Take a longer warm-up and more draws.",
            ConvergenceWarning,
        )
    if effective < _FEWEST_EFFECTIVE:
        warn(
            f"NUTS has only {effective:.0f} effective draws of some parameter, and needs {_FEWEST_EFFECTIVE} for "
            "reliable means and intervals. Take more draws.",
            ConvergenceWarning,
        )
