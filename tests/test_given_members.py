"""Members that the user made: heads, modules, a function and a Pyro model."""

import csv
import re
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import bayes_llcm as bl

P = bl.PosteriorPredictive
CLASSES = ["coral", "rock", "sand"]


@pytest.fixture(scope="module")
def heads():
    noise = torch.randn(4, 3, 7, generator=torch.Generator().manual_seed(0))
    return torch.eye(3, 6) + 0.1 * noise[..., :6], 0.1 * noise[..., 6]


def linear_layers(weight, bias):
    layers = [nn.Sequential(nn.Dropout(), nn.Linear(6, 3)) for _ in weight]
    for layer, own_weight, own_bias in zip(layers, weight, bias, strict=True):
        layer[1].load_state_dict({"weight": own_weight, "bias": own_bias})
    return layers


def pyro_model(x):
    import pyro

    weight = pyro.sample("weight", pyro.distributions.Normal(0, 1).expand([3, 6]).to_event(2))
    bias = pyro.sample("bias", pyro.distributions.Normal(0, 1).expand([3]).to_event(1))
    pyro.deterministic("logits", x @ weight.T + bias)


@pytest.fixture(params=["heads", "modules", "function", "pyro"])
def make(request, heads):
    """The same four members, in each form."""
    weight, bias = heads
    return {
        "heads": lambda **more: P.from_heads(weight.numpy(), bias, **more),
        "modules": lambda **more: P.from_modules(linear_layers(weight, bias), **more),
        "function": lambda **more: P.from_function(lambda x: (x @ weight.mT + bias[:, None]).numpy(), **more),
        "pyro": lambda **more: P.from_pyro(pyro_model, samples={"weight": weight, "bias": bias}, **more),
    }[request.param]


def test_they_give_their_own_logits_and_learn_their_classes(make, heads, blobs):
    x, predictive = blobs[0], make(batch_size=64)
    stack = predictive(x.double().numpy())
    torch.testing.assert_close(stack.logits, torch.einsum("mcf,nf->mnc", heads[0], x) + heads[1][:, None])
    assert stack.classes == predictive.classes == (0, 1, 2)
    columns = np.arange(150) % 3
    assert make().calibrate(x, columns).temperature == pytest.approx(bl.fit_temperature(stack, columns), rel=1e-4)
    assert bl.predict_survey(make(), x)["label"].tolist() == predictive.decide(stack).label.tolist()
    assert repr(predictive) == "PosteriorPredictive(GivenMembers(members=4), classes=3, average='probs', temperature=1)"


@pytest.mark.filterwarnings("ignore:These members are not NUTS")
def test_they_join_a_comparison_and_reach_arviz(make, blobs):
    predictive = make(classes=CLASSES)
    with pytest.warns(bl.ResultWarning, match="no splits"):
        comparison = bl.compare(blobs, {"mine": predictive})
    comparison.add("again", predictive)
    test = comparison.data.part("test")
    accuracy = (predictive.decide(predictive(test)).label == test.labels).mean()
    assert comparison.table()["accuracy"].tolist() == pytest.approx([accuracy] * 2)
    assert bl.to_arviz(predictive, *blobs).log_likelihood["label"].shape == (1, 4, 150)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: P.from_heads(torch.ones(3, 6), torch.ones(3)), r"weight\[None\]"),
        (lambda x: P.from_heads(torch.ones(2, 3, 6), torch.ones(3)), "bias must be"),
        (lambda x: P.from_heads("weights.pt", None), "array of numbers"),
        (lambda x: P.from_heads(torch.ones(2, 3, 6) * torch.nan, None), "NaN"),
        (lambda x: P.from_heads(torch.ones(2, 3, 6), None, classes=["a", "b"]), "3 logits an item, but there are 2"),
        (lambda x: P.from_heads(torch.ones(2, 3, 5), None)(x), "6 features"),
        (lambda x: P.from_heads(torch.ones(2, 3, 6), None, avrage="logits"), "'avrage'"),
        (lambda x: P.from_heads(torch.ones(2, 3, 6), None).method.fit(x, np.arange(150) % 3), "trained elsewhere"),
        (lambda x: P.from_modules(nn.Linear(6, 3)), "list of classifiers"),
        (lambda x: P.from_modules([]), "empty"),
        (lambda x: P.from_modules([nn.Linear(6, 3), len]), r"modules\[1\]"),
        (lambda x: P.from_modules([nn.Linear(6, 3), nn.Linear(6, 4)])(x), "Module 1 gives 4"),
        (lambda x: P.from_modules([nn.Linear(5, 3)])(x), "cannot take a batch"),
        (lambda x: P.from_modules([nn.Linear(6, 3)]).classes, "classes="),
        (lambda x: P.from_modules([nn.Linear(6, 3)], rare_classes=[1]), "Pass classes= too"),
        (lambda x: P.from_modules([nn.Linear(6, 3)]).as_module()({"a": [1, 2]}), "not list"),
        (lambda x: P.from_modules([nn.Linear(6, 3)]).as_module()({}), "no batch"),
        (lambda x: P.from_modules([nn.Linear(6, 3)]).as_module()(x[0, 0]), "no batch"),
        (lambda x: P.from_function(lambda batch: batch.flatten(1))({"x": x}), "AttributeError"),
        (lambda x: P.from_function(lambda batch, device: batch)(x), "argument: 'device'"),
        (lambda x: P.from_function(lambda batch: batch["device_id"])({"x": x}), "KeyError"),
        (lambda x: P.from_function(lambda batch: torch.full((1, 150, 2), -torch.inf))(x), "not finite"),
        (lambda x: P.from_function(x), "from_logits"),
        (lambda x: P.from_function(lambda batch: batch)(x), r"logits\[None\]"),
        (lambda x: P.from_function(lambda batch: None)(x), "What member_logits returns"),
        (lambda x: P.from_function(lambda batch, y: batch)(x), "missing 1 required"),
        (lambda x: P.from_function(lambda b: b.expand(len(b), -1, -1), batch_size=100)(x), "Item 100 has 50 members"),
        (lambda x: P.from_function(lambda batch: batch[None]).save("unused"), "are code"),
        (lambda x: P.from_pyro(pyro_model, samples={"weight": x, "bias": x[:, 0]}).as_module(), "not an nn.Module"),
    ],
)
def test_mistakes_are_named(blobs, call, cause):
    with pytest.raises(bl.InputError, match=cause):
        call(blobs[0])


def test_modules_are_copied_saved_as_weights_and_passed_again(blobs, tmp_path):
    def untrained():
        return [nn.Linear(6, 3), nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))]

    x, nets = blobs[0], untrained()
    predictive = P.from_modules(nets)
    predictive.save(tmp_path / "model")
    before = predictive(x).logits
    nn.init.zeros_(nets[0].weight)
    assert nets[1].training and torch.equal(predictive(x).logits, before)
    assert torch.equal(bl.load(tmp_path / "model", untrained())(x).logits, before)
    for given, cause in ((None, "not their code"), (nets[:1], "has 2 networks"), (nets[::-1], "layers are not")):
        with pytest.raises(bl.InputError, match=cause):
            bl.load(tmp_path / "model", given)


@pytest.mark.parametrize("of_images", [False, True])
def test_saved_heads_work_in_predict_and_review(cli, heads, blobs, class_folders, tiny_hub_model, tmp_path, of_images):
    if of_images:
        predictive = P.from_heads(torch.randn(4, 3, 16), None, bl.load_backbone(tiny_hub_model), CLASSES)
        data = class_folders(tmp_path / "photos", count=3)
        x = sorted(data.glob("*/*.png"))
    else:
        predictive, x, data = P.from_heads(*heads, classes=CLASSES), blobs[0], tmp_path / "new.npz"
        np.savez(data, features=x.numpy())
    predictive.save(tmp_path / "model")
    cli("predict", tmp_path / "model", data, "--out", tmp_path / "predictions.csv")
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows] == predictive.decide(predictive(x)).label.tolist()
    cli("review", tmp_path / "model", data, "--export", "csv")
    assert list((tmp_path / "model-review/exports").glob("*/labels.csv"))


def test_a_subclass_never_reloads_silently_as_its_parent(blobs, tmp_path):
    @dataclass(eq=False)
    class Mine(bl.SingleHead):
        extra: int = 1

    class Wrapper(P):
        pass

    predictive = Wrapper(Mine(prior_scale=1.0, extra=2).fit(*blobs))
    assert repr(predictive.method) == "Mine(members=1, prior_scale=1.0, extra=2)"
    predictive.save(tmp_path / "model")
    with pytest.warns(bl.ResultWarning) as caught:
        loaded = bl.load(tmp_path / "model")
    assert ["Mine" in str(caught[0].message), "Wrapper" in str(caught[1].message)] == [True, True]
    assert torch.equal(loaded(blobs[0]).logits, predictive(blobs[0]).logits)


@pytest.mark.parametrize("better", ["probs", "logits"])
def test_calibrate_picks_the_average_that_made_the_labels(better):
    logits = 3 * torch.randn(3, 2000, 4)
    y = torch.multinomial(bl.MemberStack.from_logits(logits).mean(better), 1)[:, 0]
    predictive, x = P.from_function(lambda batch: batch.transpose(0, 1)), logits.transpose(0, 1)
    chosen = predictive.calibrate(x, y, average="auto")
    assert chosen.average == better
    assert chosen.temperature == pytest.approx(bl.fit_temperature(predictive(x).using(average=better), y))
    assert (predictive.calibrate(x, y).average, predictive.calibrate(x, y, "logits").average) == ("probs", "logits")


def test_choosing_the_average_warns_once_and_a_tie_goes_to_probs():
    x = torch.randn(30, 3)
    with pytest.warns(bl.ResultWarning, match="Every held-out item is right") as caught:
        chosen = P.from_function(lambda batch: batch[None], average="logits").calibrate(x, x.argmax(1), "auto")
    assert (len(caught), chosen.average) == (1, "probs")


@pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")
def test_the_guides_examples_run(project):
    import pyro

    names = {}
    guide = (project / "docs/guides/own-models.md").read_text()
    with pyro.get_param_store().scope():
        exec("".join(re.findall(r"```python\n(.*?)```", guide, re.S)), names)
    assert names["table"]["accuracy"]["hierarchical"] > 0.85
    assert names["inputs"].grad.any()


@pytest.mark.filterwarnings("ignore:These members are not NUTS")
def test_arviz_and_a_file_of_features_need_no_classes(make, blobs, tmp_path):
    assert bl.to_arviz(make(), blobs[0], np.arange(150) % 3).observed_data["class"].values.tolist() == [0, 1, 2]
    np.savez(tmp_path / "new.npz", features=blobs[0].numpy())
    assert bl.predict_survey(make(), tmp_path / "new.npz")["label"].equals(bl.predict_survey(make(), blobs[0])["label"])


def test_equal_members_warn_and_others_do_not(make, blobs, recwarn):
    make()(blobs[0])
    assert not recwarn
    with pytest.warns(bl.CollapseWarning, match="All 2 members"):
        P.from_modules([nn.Linear(6, 3)] * 2)(blobs[0])


def test_a_function_whose_members_are_not_fixed_warns_once(blobs, recwarn):
    P.from_function(lambda batch: batch.add_(1)[None])(blobs[0])
    assert not recwarn
    predictive = P.from_function(lambda batch: nn.functional.dropout(batch.expand(3, -1, -1)), batch_size=50)
    with pytest.warns(bl.ResultWarning, match="not fixed") as caught:
        predictive(blobs[0]), predictive(blobs[0])
    assert len(caught) == 1


def test_the_log_of_zero_is_floored_as_in_a_stack():
    probs = torch.tensor([[0.0, 0.25, 0.75], [0.5, 0.25, 0.25]])
    stack = P.from_function(lambda batch: batch.log()[None])(probs)
    assert stack.logits.isfinite().all() and torch.equal(stack.logits, bl.MemberStack.from_logits(probs.log()).logits)


def test_the_module_leaves_out_a_dicts_labels(blobs):
    module, x = P.from_modules([nn.Linear(6, 3)]).as_module(), blobs[0]
    assert torch.equal(module({"input": x, "label": list(blobs[1])}), module(x))
