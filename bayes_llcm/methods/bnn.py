"""A Bayesian last layer, in Pyro."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from torch.distributions import Distribution
from torch.nn import functional as F

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import InputError, check_choice, check_count, check_positive
from bayes_llcm.inference.examples import Examples, FeatureData, Labelled
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.pyro.specification import GUIDES, PRIORS, LastLayerModel, NotSaved, is_code, require_saved
from bayes_llcm.inference.scaling import Scaling
from bayes_llcm.inference.weighting import ClassWeights, check_class_weights, class_weight_vector
from bayes_llcm.members.base import Members
from bayes_llcm.members.heads import Heads
from bayes_llcm.methods.posterior import PosteriorMembers
from bayes_llcm.methods.single_head import PriorMethod

if TYPE_CHECKING:  # Importing Pyro changes global settings, so it waits until it is needed.
    from bayes_llcm.inference.pyro.guides import PyroGuide
    from bayes_llcm.inference.pyro.model import PyroModel
    from bayes_llcm.inference.pyro.whitening import WhitenedModel

INFERENCES = ("svi", "nuts")
_MEDIAN_SCALE = 4.0  # Of the hierarchical prior. Two deviations of its log reach from 0.5 to 30.
_NUTS_SWITCHES = ("adapt_step_size", "adapt_mass_matrix", "full_mass", "use_multinomial_sampling")
_NUTS_OPTIONS = ("target_accept_prob", "max_tree_depth", "step_size", *_NUTS_SWITCHES)


@dataclass(frozen=True, eq=False)
class ChainMembers(PosteriorMembers, kind="chains"):
    """`heads` thins `every_draw`, which holds one chain after another."""

    every_draw: Heads
    sample_stats: dict[str, np.ndarray]  # Each is (chains, draws).
    log_likelihood: torch.Tensor  # Of the training items, for the first few draws.

    @property
    def draws(self) -> Heads:
        return self.every_draw

    def state(self) -> dict[str, Any]:
        return super().state() | {"log_likelihood": self.log_likelihood.tolist()}

    @classmethod
    def from_state(cls, backbone: Backbone, state: dict[str, Any]) -> Self:
        stats = {name: np.array(values) for name, values in state["sample_stats"].items()}
        totals = torch.tensor(state["log_likelihood"], dtype=torch.float64)
        return super().from_state(backbone, state | {"sample_stats": stats, "log_likelihood": totals})


@dataclass(eq=False)
class LastLayerBNN(PriorMethod):
    """weights ~ prior; label ~ Categorical(softmax(weights · scaled features)). Members are posterior draws.

    The weights are (classes, features + 1). They act on the features after those are centred and scaled
    to a mean length of 1, and the last column is the bias.

    Args:
        backbone: Maps a batch to features, and stays frozen. With None, the inputs are the features.
        members: The number of draws that predict.
        prior: "normal" is Normal(0, prior_scale²) for every weight. "hierarchical" also samples the scale,
            from LogNormal(log prior_scale, 1). Your own is a distribution that broadcasts to the weights, or
            a function from their shape to one, which may call `pyro.sample` for latent sites of its own.
        prior_scale: With None, "normal" chooses it on held-out items, and "hierarchical" takes 4.
        class_weights: "balanced", or a mapping from label to weight. Each item's log-likelihood is multiplied
            by its class's weight, after those are scaled to a mean of 1 over the items.
        logit_norm: τ in z / (τ‖z‖), in the likelihood and in prediction.
        inference: "svi" fits a guide. "nuts" samples: `to_arviz` gets every draw, and prediction thins them.
        guide: "mean-field", "low-rank", an autoguide's class, or a function from a model to its guide.
            It is fitted in coordinates that whiten the posterior.
        steps: The number of SVI's steps.
        chains: The number of NUTS's chains, which run one after another.
        warmup: The iterations with which each chain adapts.
        draws: The iterations that each chain keeps.
        nuts_options: Passed to Pyro's `NUTS`: target_accept_prob, max_tree_depth, step_size, adapt_step_size,
            adapt_mass_matrix, full_mass and use_multinomial_sampling.
        seed: Fixes every draw.
        device: Where the backbone runs: "cpu", "cuda", "mps" or "auto". With None, it stays where it is.
        progress: Whether to show progress on standard error.

    Attributes:
        fitted_prior_scale: After `fit`, the scale that was used, or its posterior median.
        elbo_history: After SVI, the estimate of the evidence lower bound at each step. It should have levelled off.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> bnn = bl.LastLayerBNN(members=20, prior_scale=4, steps=30).fit(x, y)
        >>> bl.PosteriorPredictive(bnn)(x).probs.shape
        torch.Size([20, 150, 3])
        >>> bnn.pyro_samples["weights"].shape
        torch.Size([20, 3, 5])
    """

    _: KW_ONLY
    inference: Literal["svi", "nuts"] = "svi"
    steps: int = 1000
    chains: int = 4
    warmup: int = 100
    draws: int = 250
    prior: str | Distribution | Callable[[torch.Size], Distribution] | NotSaved = "normal"
    guide: str | Callable[..., Any] | NotSaved = "mean-field"
    class_weights: ClassWeights = None
    logit_norm: float | None = None
    nuts_options: Mapping[str, Any] | None = None
    elbo_history: list[float] | None = field(default=None, init=False, repr=False)

    @property
    def pyro_model(self) -> "PyroModel":
        """The fitted model as `model(x, y=None)`, for Pyro's `Predictive`, `SVI`, `MCMC` and `render_model`."""
        from bayes_llcm.inference.pyro.model import PyroModel

        fit, (_, model) = self._fitted, self._posterior()
        require_saved("prior", model.prior)
        return PyroModel(model, fit.members.backbone, fit.classes, fit.columns, fit.device)

    @property
    def pyro_guide(self) -> "PyroGuide":
        """The fitted guide as `guide(x, y=None)`. Training it further leaves the members as they are."""
        members, _ = self._posterior()
        if members.guide is None:
            reason = "NUTS has no guide" if isinstance(members, ChainMembers) else "A guide is not saved with its model"
            raise InputError(f"{reason}. Use the draws, as in Predictive(bnn.pyro_model, bnn.pyro_samples).")
        return members.guide

    @property
    def pyro_samples(self) -> dict[str, torch.Tensor]:
        """Every draw of each latent site of `pyro_model`, with the draws on the first axis."""
        members, model = self._posterior()
        return {name: values.clone() for name, values in members.latents.items()} | {
            "weights": model.weights(members.draws)
        }

    def _posterior(self) -> tuple[PosteriorMembers, LastLayerModel]:
        members = self._fitted.members
        if not isinstance(members, PosteriorMembers) or members.model is None:
            raise InputError("An earlier version saved this model, without its Pyro model. Fit it again.")
        return members, members.model

    def _check(self) -> None:
        super()._check()
        check_choice("inference", self.inference, INFERENCES)
        for name in ("steps", "chains", "warmup", "draws"):
            check_count(name, getattr(self, name))
        check_class_weights(self.class_weights)
        if self.logit_norm is not None:
            check_positive("logit_norm", self.logit_norm)
        self._check_prior()
        if not is_code(self.guide):
            check_choice("guide, unless it is an autoguide's class or a function,", self.guide, GUIDES)
        if self.inference == "nuts":
            self._check_nuts()
        elif self.nuts_options or (self.chains, self.warmup, self.draws) != (
            LastLayerBNN.chains,
            LastLayerBNN.warmup,
            LastLayerBNN.draws,
        ):
            raise InputError('chains, warmup, draws and nuts_options apply to NUTS. Pass inference="nuts".')

    def _check_prior(self) -> None:
        if not is_code(self.prior):
            check_choice("prior, unless it is a distribution or a function,", self.prior, PRIORS)
        elif self.prior_scale is not None:
            raise InputError("A prior of your own has its own scale. Leave prior_scale out.")
        if self.prior == "hierarchical" and self.logit_norm is not None:
            raise InputError(
                'logit_norm ignores the size of the weights, so no scale can be learnt. Use prior="normal".'
            )

    def _check_nuts(self) -> None:
        if self.members > self.chains * self.draws:
            raise InputError(
                f"{self.members} members cannot come from {self.chains} chains of {self.draws} draws. "
                "Raise draws or lower members."
            )
        if self.guide != "mean-field":
            raise InputError('NUTS uses no guide. Leave guide out, or pass inference="svi".')
        if not isinstance(self.nuts_options, Mapping | None):
            raise InputError('nuts_options must be a mapping, such as {"target_accept_prob": 0.9}.')
        for name, value in (self.nuts_options or {}).items():
            check_choice("A key of nuts_options", name, _NUTS_OPTIONS)
            if name not in _NUTS_SWITCHES:
                (check_count if name == "max_tree_depth" else check_positive)(name, value)
            elif not isinstance(value, bool):
                raise InputError(f"{name} must be True or False, not {value!r}.")
            if name == "target_accept_prob" and value >= 1:
                raise InputError(f"target_accept_prob must be below 1, not {value!r}.")

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        from bayes_llcm.inference.pyro import fitting, guides

        require_saved("prior", self.prior)
        require_saved("guide", self.guide)
        if examples.train.labels is not None:  # Wrong class weights are refused before the feature pass.
            class_weight_vector(self.class_weights, examples.targets, examples.classes)
        data = examples.features(backbone, device, self.progress)
        whitened = self._whitened(data, class_weight_vector(self.class_weights, examples.targets, examples.classes))
        if self.inference == "nuts":
            members: PosteriorMembers = self._chains(backbone, whitened, data.train)
        else:
            guide = guides.WhitenedGuide(whitened, self.guide)
            white, self.elbo_history = fitting.by_svi(guide, self.members, self.steps, self.progress)
            heads, latents = whitened.draws(white)
            members = PosteriorMembers(backbone, heads, whitened.model, latents, guide=guides.PyroGuide(guide))
        self.fitted_prior_scale = whitened.model.prior_scale
        if self.prior == "hierarchical":
            self.fitted_prior_scale = float(members.latents["prior_scale"].median())
        return members

    def _whitened(self, data: FeatureData, weights: torch.Tensor | None) -> "WhitenedModel":
        from bayes_llcm.inference.pyro import whitening

        # A mean of 1 over the items, so that the weights move evidence between classes and add none.
        weights = torch.ones(data.classes) if weights is None else weights / weights[data.train.targets].mean()
        if is_code(self.prior):
            scaling = Scaling.of(data.train.features, data.train.targets, data.train.weights)
            model = LastLayerModel(self.prior, None, scaling, weights, self.logit_norm)
            return whitening.under_users_prior(model, data)
        if self.prior == "hierarchical":
            mode = Mode.of(data, None, self.seed, self.progress, weights)
            model = LastLayerModel(self.prior, self.prior_scale or _MEDIAN_SCALE, mode.basis.scaling, weights, None)
            return whitening.under_hierarchical_prior(model, mode)
        scale = self.prior_scale
        if self.logit_norm is not None:
            scale = whitening.unit_logit_scale(self.logit_norm, data.classes)
        mode = Mode.of(data, scale, self.seed, self.progress, weights)
        scale = self.prior_scale or mode.regression.prior_scale
        model = LastLayerModel(self.prior, scale, mode.basis.scaling, weights, self.logit_norm)
        return whitening.under_normal_prior(model, mode)

    def _chains(self, backbone: Backbone, whitened: "WhitenedModel", train: Labelled) -> ChainMembers:
        from bayes_llcm.inference.pyro import fitting
        from bayes_llcm.members import pyro_diagnostics

        options = self.nuts_options or {}
        white, stats = fitting.by_nuts(whitened, self.chains, self.warmup, self.draws, self.progress, options)
        pyro_diagnostics.warn_of_poor_chains([white.unflatten(0, (self.chains, -1))], int(stats["diverging"].sum()))
        every_draw, latents = whitened.draws(white)

        def some(rows: Any) -> Heads:
            return Heads(every_draw.weight[rows], every_draw.bias[rows], every_draw.centre, self.logit_norm)

        with torch.no_grad():
            logits = some(slice(8))(train.features).transpose(1, 2)
        losses = F.cross_entropy(logits, train.targets.expand(len(logits), -1), reduction="none")
        losses = losses if train.weights is None else losses * train.weights
        heads = some(torch.arange(self.members) * len(white) // self.members)
        return ChainMembers(backbone, heads, whitened.model, latents, every_draw, stats, -losses.double().sum(1))
