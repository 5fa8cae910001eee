"""The committee as a building block, in the user's own training loop."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import bayes_llcm as bl


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return bl.CommitteeHead(5, 3, members=4), torch.randn(20, 5), torch.arange(20) % 3


def test_each_head_is_a_linear_layer(batch):
    head, x, _ = batch
    expected = torch.stack([F.linear(x, weight, bias) for weight, bias in zip(head.weight, head.bias, strict=True)])
    torch.testing.assert_close(head(x), expected)
    assert head(x[:0]).shape == (4, 0, 3)


def test_the_losses_are_the_papers(batch):
    head, x, y = batch
    logits, weights = head(x), torch.tensor([1.0, 2.0, 5.0])
    each = [F.cross_entropy(F.normalize(z) / 0.1, y, weights, label_smoothing=0.2) for z in logits]
    ours = bl.committee_loss(logits, y, class_weights=weights, label_smoothing=0.2, logit_norm=0.1)
    torch.testing.assert_close(ours, sum(each) / 4)
    of_mean = -logits.softmax(-1).mean(0)[range(20), y].log().mean()
    torch.testing.assert_close(bl.committee_loss(logits, y, loss="loss-of-mean"), of_mean)


@pytest.mark.parametrize("logit_norm", [None, 0.2])
def test_a_committee_from_ones_own_loop_goes_to_the_wrapper_and_saves(logit_norm, tmp_path):
    torch.manual_seed(0)
    x = torch.randn(200, 2)
    y = (x.prod(1) > 0).long()
    backbone, head = nn.Sequential(nn.Linear(2, 32), nn.ReLU()), bl.CommitteeHead(32, 2, members=5)
    optimizer = torch.optim.Adam([*backbone.parameters(), *head.parameters()], 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            loss = bl.committee_loss(head(backbone(x)), y, logit_norm=logit_norm)
        loss.backward()
        optimizer.step()
    bl.PosteriorPredictive.from_heads(head.weight, head.bias, backbone, logit_norm=logit_norm).save(tmp_path / "m")
    stack, logits = bl.load(tmp_path / "m", backbone)(x), head(backbone(x))
    torch.testing.assert_close(stack.logits, logits if logit_norm is None else F.normalize(logits, dim=2) / logit_norm)
    assert bl.evaluate(stack, y)["accuracy"] > 0.9


def test_wrong_shapes_are_named(batch):
    head, x, y = batch
    with pytest.raises(bl.InputError, match=r"must be \(items, 5\)"):
        head(x[None])
    for logits, labels in [(head(x).mean(0), y), (head(x).transpose(0, 1), y), (head(x), F.one_hot(y).float())]:
        with pytest.raises(bl.InputError, match=r"\(members, items, classes\)"):
            bl.committee_loss(logits, labels)


def test_ignored_labels_and_weights_are_as_in_torch(batch):
    head, x, y = batch
    logits, weights, y = head(x)[:1], torch.tensor([1.0, 2.0, 5.0]), y.masked_fill(x[:, 0] > 0, -100)
    for given in (None, weights):
        torch.testing.assert_close(
            bl.committee_loss(logits, y, class_weights=given), F.cross_entropy(logits[0], y, given)
        )
    for wrong in ({"sample_weight": torch.ones(20, 1)}, {"class_weights": "balanced"}):
        with pytest.raises(bl.InputError, match="must be a tensor of"):
            bl.committee_loss(logits, y, **wrong)
