from math import log

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch import nn

import bayes_llcm as bl
from bayes_llcm.inference.weighting import Loss, class_weight_vector
from bayes_llcm.members.heads import Heads
from bayes_llcm.storage.methods import decode, encode


@pytest.mark.parametrize(("tau", "weights", "smoothing"), [(None, None, 0.0), (0.3, torch.tensor([1.0, 3, 0.5]), 0.1)])
def test_fused_heads_are_a_list_of_linear_layers(tau, weights, smoothing):
    layers = [nn.Linear(7, 3) for _ in range(5)]
    heads = Heads(torch.stack([each.weight for each in layers]), torch.stack([each.bias for each in layers]), None, tau)
    x, y = torch.randn(11, 7), torch.randint(3, (11,))
    plain_x, fused_x = x.clone().requires_grad_(), x.clone().requires_grad_()
    plain = [layer(plain_x) for layer in layers]
    plain = [z / (tau * z.norm(dim=1, keepdim=True)) for z in plain] if tau else plain
    (sum(nn.CrossEntropyLoss(weights, label_smoothing=smoothing)(z, y) for z in plain) / 5).backward()
    fused = heads(fused_x)
    Loss(weights, smoothing)(fused, y).backward()
    torch.testing.assert_close(fused, torch.stack(plain))
    torch.testing.assert_close(heads.weight.grad, torch.stack([each.weight.grad for each in layers]))
    torch.testing.assert_close(heads.bias.grad, torch.stack([each.bias.grad for each in layers]))
    torch.testing.assert_close(fused_x.grad, plain_x.grad)


@pytest.mark.parametrize("init", ["identical", "ones"])
@pytest.mark.parametrize("train_backbone", [False, True])
def test_identical_initialisation_gives_identical_members(pictures, small_cnn, init, train_backbone):
    with pytest.warns(bl.CollapseWarning, match="independent"):
        llcm = bl.LLCM(small_cnn(), 7, init=init, epochs=3, train_backbone=train_backbone).fit(*pictures)
    assert bl.PosteriorPredictive(llcm)(pictures[0]).std().max() < 1e-5


def test_long_training_collapses_the_committee_and_warns(blobs):
    brief = bl.LLCM(members=10, epochs=5).fit(*blobs)
    with pytest.warns(bl.CollapseWarning, match="AnchoredLLCM"):
        long = bl.LLCM(members=10, epochs=300).fit(*blobs)
    spreads = [bl.PosteriorPredictive(each)(blobs[0]).std().mean() for each in (brief, long)]
    assert spreads[0] > 10 * spreads[1]


def test_balanced_weights():
    y = np.array([0] * 9 + [1])
    weights = class_weight_vector("balanced", torch.tensor(y), (0, 1, 2))
    assert weights.tolist() == pytest.approx([0.5556, 5, 0], abs=1e-4)
    assert weights[:2].tolist() == pytest.approx(compute_class_weight("balanced", classes=np.array([0, 1]), y=y))


@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
@pytest.mark.parametrize("kind", [bl.LLCM, bl.MCDropout])
def test_loss_options_act(blobs, kind):
    def predicted(**options):
        return bl.PosteriorPredictive(kind(members=4, epochs=60, **options).fit(*blobs))(blobs[0])

    plain = predicted().mean()
    assert predicted(class_weights={"sand": 8}).mean()[:, 2].mean() > plain[:, 2].mean() + 0.1
    assert predicted(label_smoothing=0.6).mean().amax(1).mean() < plain.amax(1).mean() - 0.05
    torch.testing.assert_close(predicted(logit_norm=0.25).logits.norm(dim=2), torch.full((4, 150), 4.0))


@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
def test_a_backbone_trains_as_a_copy(pictures, small_cnn):
    backbone = small_cnn()
    before = backbone[0][0].weight.clone()
    llcm = bl.LLCM(backbone, 3, train_backbone=True, batch_size=8, learning_rate=0.02).fit(
        *pictures, validation=pictures
    )
    assert torch.equal(backbone[0][0].weight, before)
    assert not torch.allclose(llcm.trained_backbone.module[0][0].weight, before)
    assert bl.evaluate(bl.PosteriorPredictive(llcm)(pictures[0]), pictures[1])["accuracy"] > 0.95


@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
def test_training_stops_sooner_where_validation_disagrees(blobs):
    x, y = blobs
    agreeing, disagreeing = (bl.LLCM(members=3).fit(x, y, validation=(x, labels)) for labels in (y, np.roll(y, 1)))
    assert disagreeing.fitted_epochs < agreeing.fitted_epochs


@pytest.mark.parametrize(
    ("weights", "smoothing", "expected"),
    [
        (None, 0.0, -(log(0.7) + log(0.6)) / 2),
        ([1.0, 3.0], 0.0, -(log(0.7) + 3 * log(0.6)) / 4),
        (None, 0.2, -(0.9 * log(0.7) + 0.1 * log(0.3) + 0.1 * log(0.4) + 0.9 * log(0.6)) / 2),
        ([1.0, 3.0], 0.2, -(0.9 * log(0.7) + 0.3 * log(0.3) + 0.1 * log(0.4) + 2.7 * log(0.6)) / 4),
    ],
)
def test_the_loss_of_the_mean_by_hand(weights, smoothing, expected):
    # The two members' mean is (0.7, 0.3) for the first item and (0.4, 0.6) for the second.
    probs = torch.tensor([[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.6, 0.4]]])
    logits = probs.log() + torch.tensor([5.0, -3.0])[:, None, None]
    loss = Loss(weights and torch.tensor(weights), smoothing, "loss-of-mean")
    assert float(loss(logits, torch.tensor([0, 1]))) == pytest.approx(expected, rel=1e-5)


def test_the_loss_of_the_mean_moves_each_member_by_its_share_of_the_true_class():
    logits, y = torch.randn(4, 6, 3, requires_grad=True), torch.randint(3, (6,))
    Loss(None, 0.0, "loss-of-mean")(logits, y).backward()
    probs, truth = logits.detach().softmax(2), nn.functional.one_hot(y, 3)
    of_truth = (probs * truth).sum(2, keepdim=True)
    torch.testing.assert_close(logits.grad, of_truth / of_truth.sum(0) * (probs - truth) / 6)


def test_the_loss_of_the_mean_is_exact_where_every_member_is_sure_and_wrong():
    logits = torch.tensor([[[0.0, 500.0]], [[0.0, 900.0]]])
    assert float(Loss(None, 0.0, "loss-of-mean")(logits, torch.tensor([0]))) == pytest.approx(500 + log(2))


@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
@pytest.mark.parametrize("options", [{}, {"class_weights": "balanced", "label_smoothing": 0.1, "logit_norm": 0.25}])
def test_the_loss_of_the_mean_keeps_the_members_apart(blobs, options):
    def spread(loss):
        llcm = bl.LLCM(members=10, epochs=300, loss=loss, **options).fit(*blobs)
        return bl.PosteriorPredictive(llcm)(blobs[0]).std().mean()

    assert spread("loss-of-mean") > 2 * spread("mean-of-losses")


@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
def test_each_loss_trains_a_backbone_under_a_checkpoint_of_its_own(pictures, small_cnn, tmp_path):
    backbone, stacks = small_cnn(), []
    for loss in ("mean-of-losses", "loss-of-mean"):
        settings = {"batch_size": 8, "learning_rate": 0.02, "checkpoint": tmp_path, "loss": loss}
        llcm = bl.LLCM(backbone, 3, train_backbone=True, **settings).fit(*pictures)
        stacks.append(bl.PosteriorPredictive(llcm)(pictures[0]))
    assert not torch.allclose(stacks[0].logits, stacks[1].logits, atol=0.01)
    assert bl.evaluate(stacks[1], pictures[1])["accuracy"] > 0.95


def test_the_loss_is_saved_and_a_model_without_one_has_the_papers(blobs, tmp_path):
    bl.PosteriorPredictive(bl.LLCM(members=3, epochs=2, loss="loss-of-mean").fit(*blobs)).save(tmp_path / "model")
    assert bl.load(tmp_path / "model").method.loss == "loss-of-mean"
    record, tensors = encode(bl.load(tmp_path / "model").method)
    del record["settings"]["loss"]
    assert decode(record, tensors, None).loss == "mean-of-losses"


def test_an_unknown_loss_is_refused():
    with pytest.raises(bl.InputError, match="loss-of-mean"):
        bl.LLCM(loss="mean")
