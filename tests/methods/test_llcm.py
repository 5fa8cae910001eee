import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch import nn

import bayes_llcm as bl
from bayes_llcm.inference.heads import Heads
from bayes_llcm.inference.loss import Loss, class_weight_vector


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
