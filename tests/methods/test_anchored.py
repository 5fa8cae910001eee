import numpy as np
import pytest
import torch

import bayes_llcm as bl
from bayes_llcm.methods.base import fit_of

pytestmark = pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")


def predicted(method, x):
    return bl.PosteriorPredictive(method)(x)


def assert_alike(ours, theirs, gap=0.02):
    assert (ours.mean() - theirs.mean()).abs().mean() < gap
    assert ours.std().mean() / theirs.std().mean() == pytest.approx(1, abs=0.08)


@pytest.mark.slow
def test_agrees_with_nuts_where_features_outnumber_items():
    y = torch.arange(90) % 3
    x = torch.randn(3, 40)[y] * 0.4 + torch.randn(90, 40)
    nuts = bl.LastLayerBNN(members=500, prior_scale=4, inference="nuts", chains=1, warmup=60, draws=500)
    committee = bl.AnchoredLLCM(members=500, prior_scale=4)
    assert_alike(*(predicted(method.fit(x[:30], y[:30]), x[30:]) for method in (committee, nuts)))


def test_agrees_with_importance_sampling_on_separable_data():
    """The posterior is a cone, far from Gaussian and far from its mode."""
    y = torch.arange(30) % 2
    x = torch.randn(30, 2) + 6 * y[:, None]
    scaled = torch.cat([(x - x.mean(0)) / (x - x.mean(0)).norm(dim=1).mean(), torch.ones(30, 1)], dim=1)
    odds = (16 * 2**0.5 * torch.randn(100_000, 3)) @ scaled.T
    odds = odds[torch.multinomial(torch.sigmoid(odds * (2 * y - 1)).prod(1), 5000, replacement=True)]
    ours = predicted(bl.AnchoredLLCM(members=1000, prior_scale=16).fit(x, y), x).logits.diff(dim=2)[..., 0]
    assert ((ours.mean(0) - odds.mean(0)) / odds.std(0)).abs().max() < 0.25
    assert (ours.std(0) / odds.std(0)).numpy() == pytest.approx(1, abs=0.15)


def many_classes(items, seed=0):
    """Forty classes that overlap in 128 features."""
    y, picker = torch.arange(items) % 40, torch.Generator().manual_seed(seed)
    centres = 0.35 * torch.randn(40, 128, generator=torch.Generator().manual_seed(99))
    return centres[y] + torch.randn(items, 128, generator=picker), y


def test_with_many_classes_and_few_labels_the_prior_stays_narrow_and_costs_no_nll():
    train, validation, test = many_classes(200), many_classes(400, 1), many_classes(400, 2)
    committee, head = (kind().fit(*train, validation=validation) for kind in (bl.AnchoredLLCM, bl.SingleHead))
    assert committee.fitted_prior_scale <= 12 < 32 <= head.fitted_prior_scale
    ours, single = (
        bl.evaluate(bl.PosteriorPredictive(each, "logits").calibrate(*validation)(test[0]), test[1])["nll"]
        for each in (committee, head)
    )
    assert ours < single + 0.02


def test_a_weak_signal_beside_a_strong_nuisance_gets_as_wide_a_prior_as_one_head():
    y = torch.arange(400) % 2
    x = torch.stack([40 * torch.randn(400), torch.randn(400) + 2 * y], dim=1)
    committee = bl.AnchoredLLCM().fit(x, y)
    assert committee.fitted_prior_scale == bl.SingleHead().fit(x, y).fitted_prior_scale > 10
    assert bl.evaluate(predicted(committee, x), y)["nll"] < 0.4  # At best 0.36.


def test_members_that_began_as_copies_are_unlike_and_their_mean_is_steady():
    train, (new, _) = many_classes(400), many_classes(50, 1)
    first, second = (predicted(bl.AnchoredLLCM(prior_scale=4, seed=seed).fit(*train), new).logits for seed in (0, 1))
    correlations = (first - first.mean(0)).flatten(1).corrcoef()
    assert correlations.fill_diagonal_(0).max() < 0.3
    # The means of 100 independent draws would differ by a variance of 2 / 100 of the members'.
    gap = (first - second).mean(0)
    assert (gap - gap.mean(1, keepdim=True)).var() < 0.015 * first.var(0).mean()


def test_the_weights_mean_over_classes_keeps_its_prior(blobs):
    """No probability depends on it, but ArviZ shows it."""
    heads = fit_of(bl.AnchoredLLCM(members=2000, prior_scale=3).fit(*blobs)).members.heads
    assert heads.bias.mean(1).std().item() == pytest.approx(3 / 3**0.5, rel=0.06)


def test_a_converged_committee_stops_changing(blobs):
    committee, patient = (bl.AnchoredLLCM(max_steps=steps).fit(*blobs) for steps in (200, 20_000))
    before = predicted(committee, blobs[0]).logits
    assert torch.equal(predicted(patient, blobs[0]).logits, before)
    assert torch.equal(predicted(committee.refit(*blobs), blobs[0]).logits, before)


def test_too_few_steps_warn(blobs):
    with pytest.warns(bl.ResultWarning, match="not converged"):
        bl.AnchoredLLCM(max_steps=2).fit(*blobs)


def test_class_weights_move_evidence_and_add_none(blobs):
    # Mirrored classes tell nothing apart, so the prediction is the classes' weighted share.
    half = blobs[0][:, :3] - 2
    x, y = torch.cat([half, -half]), np.tile(blobs[1], 2)
    weights = ({"sand": 2}, {"sand": 200, "rock": 100, "coral": 100})
    small, large = (
        predicted(bl.AnchoredLLCM(members=500, prior_scale=2, class_weights=each).fit(x, y), x) for each in weights
    )
    assert small.mean()[:, 2].mean() == pytest.approx(0.5, abs=0.02)
    assert_alike(small, large, 0.005)


@pytest.mark.parametrize("change", ["first labels of a class", "corrected labels"])
def test_a_refit_after_a_large_change_is_as_good_as_a_new_fit(change):
    y = torch.arange(300) % 3
    x = 3.5 * torch.eye(8)[y] + torch.randn(300, 8)
    before = (
        (x[y < 2], y[y < 2])
        if change.startswith("first")
        else (x, torch.where(torch.arange(300) % 10 == 0, (y + 1) % 3, y))
    )
    committee = bl.AnchoredLLCM(members=500).fit(*before, classes=[0, 1, 2])
    first_steps, fresh = committee.fitted_steps, bl.AnchoredLLCM(members=500).fit(x, y)
    assert committee.refit(x, y).fitted_steps < first_steps + 2 * fresh.fitted_steps
    assert (predicted(committee, x).mean() - predicted(fresh, x).mean()).abs().mean() < 0.01


def test_many_refits_end_where_one_fit_does_in_fewer_steps_each(blobs):
    x, y = blobs
    committee = bl.AnchoredLLCM(members=1000, prior_scale=2).fit(x[:90], y[:90])
    for items in range(96, 151, 6):
        committee.refit(x[:items], y[:items])
    fresh = bl.AnchoredLLCM(members=1000, prior_scale=2).fit(x, y)
    assert_alike(predicted(committee, x), predicted(fresh, x), 0.01)
    assert committee.fitted_steps < fresh.fitted_steps


def test_a_refit_keeps_its_columns_and_learns_a_new_class(blobs):
    x, y = blobs
    known = y != "coral"
    committee = bl.AnchoredLLCM().fit(x[known], y[known], classes=["sand", "rock"]).refit(x, y)
    assert committee.classes == ("sand", "rock", "coral")
    assert bl.evaluate(predicted(committee, x[~known]), y[~known])["accuracy"] > 0.6


def test_a_refit_needs_a_fit_with_the_same_features(blobs):
    with pytest.raises(bl.InputError, match="not fitted"):
        bl.AnchoredLLCM().refit(*blobs)
    with pytest.raises(bl.InputError, match="4 features"):
        bl.AnchoredLLCM().fit(*blobs).refit(blobs[0][:, :4], blobs[1])
