"""The peer libraries, at their defaults where not said otherwise. They come with the `peers` extra."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

# For each job of the benchmark, the packages that it needs, and the module of each to import.
NEEDED = {
    "jax": {"jax": "jax", "blackjax": "blackjax", "numpyro": "numpyro.infer"},
    "peers": {"laplace-torch": "laplace", "vbll": "vbll"},
    "dropout": {"baal": "baal.modelwrapper", "torch-uncertainty": "torch_uncertainty.methods"},
}
Pair = tuple[torch.Tensor, torch.Tensor]
Predict = Callable[[torch.Tensor], torch.Tensor]
_BATCH = 128
_PATIENCE = 5


@dataclass(frozen=True)
class Task:
    """The peers leave the features' scale and the training to the user, so they get what our own heads get:
    standardised features, and the epoch with the best validation NLL."""

    train: Pair
    validation: Pair
    most_epochs: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.train[0].shape[1], int(self.train[1].max()) + 1

    def standardiser(self) -> Predict:
        centre = self.train[0].mean(0)
        scale = (self.train[0] - centre).square().mean().sqrt()
        return lambda features: (features - centre) / scale

    def fit(self, model: nn.Module, loss: Callable[..., torch.Tensor], predict: Predict, rate: float) -> None:
        scaled = self.standardiser()
        x, y = scaled(self.train[0]), self.train[1]
        optimizer = torch.optim.Adam(model.parameters(), rate)
        lowest, best_epoch, best = math.inf, 0, model.state_dict()
        for epoch in range(self.most_epochs):
            for rows in torch.randperm(len(y)).split(_BATCH):
                optimizer.zero_grad()
                loss(x[rows], y[rows]).backward()
                optimizer.step()
            with torch.no_grad():
                nll = float(F.nll_loss(predict(scaled(self.validation[0])).clamp_min(1e-12).log(), self.validation[1]))
            if nll < lowest - 1e-3:
                lowest, best_epoch, best = nll, epoch, copy.deepcopy(model.state_dict())
            elif epoch - best_epoch >= _PATIENCE:
                break
        model.load_state_dict(best)


def laplace(task: Task) -> dict[str, Predict]:
    """A last-layer Kronecker Laplace with its prior by marginal likelihood: the default and sampled predictives."""
    from laplace import Laplace

    model, scaled = nn.Sequential(nn.Identity(), nn.Linear(*task.shape)), task.standardiser()
    task.fit(model, lambda x, y: F.cross_entropy(model(x), y), lambda x: model(x).softmax(1), 1e-3)
    posterior = Laplace(model, "classification")
    posterior.fit(DataLoader(TensorDataset(scaled(task.train[0]), task.train[1]), _BATCH))
    posterior.optimize_prior_precision()

    def default(features: torch.Tensor) -> torch.Tensor:
        return torch.cat([posterior(batch) for batch in scaled(features).split(_BATCH)])

    def sampled(features: torch.Tensor) -> torch.Tensor:
        return posterior(scaled(features), pred_type="nn", link_approx="mc", n_samples=100)

    return {"default": default, "sampled": sampled}


def vbll(task: Task) -> Predict:
    """With a diagonal covariance. Its default, a dense one, takes many minutes to train on a CPU."""
    from vbll import DiscClassification

    layer, scaled = (
        DiscClassification(*task.shape, 1 / len(task.train[1]), parameterization="diagonal"),
        task.standardiser(),
    )

    def predict(features: torch.Tensor) -> torch.Tensor:
        return torch.cat([layer(batch).predictive.probs for batch in features.split(_BATCH)])

    task.fit(layer, lambda x, y: layer(x).train_loss_fn(y), predict, 3e-3)
    return torch.no_grad()(lambda features: predict(scaled(features)))


def baal(network: nn.Module, samples: int) -> Callable[[torch.Tensor], Any]:
    from baal.bayesian.caching_utils import MCCachingModule
    from baal.bayesian.dropout import MCDropoutModule
    from baal.modelwrapper import ModelWrapper, TrainingArgs

    cached = MCCachingModule(MCDropoutModule(copy.deepcopy(network))).eval()
    wrapper = ModelWrapper(cached, TrainingArgs(use_cuda=False, replicate_in_memory=False))
    return lambda images: torch.cat([wrapper.predict_on_batch(batch, samples) for batch in images.split(8)])


def torch_uncertainty(network: nn.Module, samples: int) -> Callable[[torch.Tensor], Any]:
    """It repeats the batch for each sample, so it gets one image at a time."""
    from torch_uncertainty.methods import mc_dropout

    model = mc_dropout(copy.deepcopy(network), num_estimators=samples, last_layer=True).eval()
    return torch.no_grad()(lambda images: torch.stack([model(image) for image in images.split(1)]))
