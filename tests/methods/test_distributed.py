"""Networks trained by two real processes. One start of torchrun runs this file, which fits every case."""

import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import bayes_llcm as bl

# 43 items in batches of 9 give the processes shares of 5 and 4 items, and then of 4 and 3.
X, Y = torch.randn(43, 5, generator=torch.Generator().manual_seed(0)), torch.arange(43) % 3
SETTINGS = {"epochs": 3, "batch_size": 9, "optimizer": "sgd", "class_weights": {0: 4.0}, "distributed": True}


def committee(backbone, **settings):
    return bl.LLCM(backbone, 3, train_backbone=True, **SETTINGS | settings).fit(X, Y)


def logits(method):
    return bl.PosteriorPredictive(method)(X).logits


class Branching(nn.Module):
    """One layer is never used, and one only for a single item, so by one process in one batch."""

    def __init__(self):
        super().__init__()
        self.always, self.seldom, self.never = (nn.Linear(5, 4) for _ in range(3))

    def forward(self, inputs):
        features, rare = self.always(inputs), inputs[:, :1] == X[0, 0]
        return features + rare * self.seldom(inputs) if rare.any() else features


class RandomFeatures(nn.Module):
    """Random numbers of all three kinds: trained, frozen and in a buffer."""

    def __init__(self):
        super().__init__()
        self.trained, self.frozen = nn.Linear(5, 4), nn.Linear(4, 4).requires_grad_(False)
        self.register_buffer("phase", torch.randn(4))

    def forward(self, inputs):
        return (self.frozen(self.trained(inputs)) + self.phase).cos()


def unseeded(rank):
    torch.manual_seed(rank)
    return RandomFeatures()


def weighted_classes(rank, folder):
    return logits(committee(nn.Linear(5, 4), label_smoothing=0.1))


def unweighted_classes(rank, folder):
    return logits(committee(nn.Linear(5, 4), class_weights=None))


def pyro_loss(rank, folder):
    return logits(bl.FullBNN(nn.Linear(5, 4), 3, svi_epochs=2, **SETTINGS).fit(X, Y))


def unused_parameters(rank, folder):
    return logits(committee(Branching()))


def unseeded_module(rank, folder):
    return logits(committee(unseeded(rank)))


def resumed(rank, folder):
    batches = []

    def interrupt(inputs):
        batches.append(inputs)
        if len(batches) == 8:  # In the second epoch of five batches.
            raise KeyboardInterrupt
        return inputs

    with suppress(KeyboardInterrupt):
        committee(unseeded(rank), checkpoint=folder, augment=interrupt)
    method = committee(unseeded(rank), checkpoint=folder, augment=interrupt)
    assert len(batches) == 8 + 1 + 2 * 5  # One call identifies the checkpoint.
    return logits(method)


def batch_norm(rank, folder):
    backbone = nn.Sequential(nn.BatchNorm1d(5, momentum=None), nn.Linear(5, 4))
    seen = []
    backbone.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]) if layer.training else None)
    norm = committee(backbone, epochs=1).trained_backbone.module[0]
    return torch.stack([norm.running_mean, torch.stack([batch.mean(0) for batch in seen]).mean(0)])


AS_ONE_PROCESS = [weighted_classes, unweighted_classes, pyro_loss, unused_parameters, unseeded_module, resumed]


def result(case, rank, folder):
    torch.manual_seed(0)
    return case(rank, folder)


@pytest.fixture(scope="module")
def ranks(torchrun, tmp_path_factory):
    """Each process's results, by the name of the case."""
    folder = tmp_path_factory.mktemp("distributed")
    torchrun(__file__, folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
@pytest.mark.parametrize("case", AS_ONE_PROCESS)
def test_two_processes_train_as_the_first_would_alone(ranks, case, tmp_path):
    first, second = (results[case.__name__] for results in ranks)
    assert torch.equal(first, second)
    torch.testing.assert_close(first, result(case, 0, tmp_path), atol=1e-4, rtol=1e-4)


def test_batch_norm_keeps_the_mean_of_the_processes_statistics(ranks):
    (kept, seen_by_first), (kept_by_second, seen_by_second) = (results["batch_norm"] for results in ranks)
    assert torch.equal(kept, kept_by_second)
    assert not torch.allclose(seen_by_first, seen_by_second, atol=0.01)
    torch.testing.assert_close(kept, (seen_by_first + seen_by_second) / 2)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    out, rank = Path(sys.argv[1]), dist.get_rank()
    torch.save({case.__name__: result(case, rank, out) for case in [*AS_ONE_PROCESS, batch_norm]}, out / f"{rank}.pt")
    dist.destroy_process_group()
