"""Members as an nn.Module: gradients, devices, and the three ways to a graph."""

import copy
import dataclasses

import pytest
import torch
from torch import nn

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
KINDS = ["last layer", "joined", "drawn", "dropout inside", "modules", "function", "dict"]


def cnn():
    return nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(3, 4, 3, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())


class WithSite(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn, self.sites = cnn(), nn.Embedding(2, 16)

    def forward(self, image, site):
        return self.cnn(image) + self.sites(site)


def inputs_for(kind, x):
    return {"image": x, "site": torch.arange(len(x)) % 2} if kind == "dict" else x


@pytest.fixture(scope="module", params=KINDS)
def case(request, pictures):
    """A predictive, and two batches of different sizes."""
    torch.manual_seed(0)
    kind, (x, y), weight = request.param, pictures, torch.randn(2, 192, 3)
    P = bl.PosteriorPredictive
    make = {
        "last layer": lambda: P(bl.LLCM(cnn(), 2, epochs=2, logit_norm=0.5).fit(x, y)),
        "joined": lambda: P(bl.DeepEnsemble(cnn, 2, epochs=1).fit(x, y)),
        "drawn": lambda: P(bl.FullBNN(cnn(), 2, epochs=1, svi_epochs=1).fit(x, y)),
        "dropout inside": lambda: P(bl.MCDropout(cnn(), 2, p=0.4, at=["1", "3"], epochs=1).fit(x, y)),
        "modules": lambda: P.from_modules([nn.Sequential(cnn(), nn.Linear(16, 3)) for _ in range(2)]),
        "function": lambda: P.from_function(lambda batch: batch.flatten(1) @ weight),
        "dict": lambda: P(bl.LLCM(WithSite(), 2, epochs=2).fit(inputs_for(kind, x), y)),
    }
    return make[kind](), inputs_for(kind, x[:4] - 0.3), inputs_for(kind, x[4:11] - 0.3)


def test_it_gives_the_predictives_logits_and_their_gradient(case):
    predictive, batch, _ = case
    batch = copy.deepcopy(batch)
    image = batch["image"] if isinstance(batch, dict) else batch
    before, module = image.clone(), predictive.as_module().train()
    image.requires_grad_()
    torch.testing.assert_close(module(batch), predictive(batch).logits)
    assert torch.equal(image, before)
    (gradient,) = torch.autograd.grad(module(batch)[..., 0].sum(), image)
    step, ends = 1e-3 * gradient / gradient.norm(), []
    for sign in (1, -1):
        image.data = before + sign * step
        ends.append(predictive(batch).logits[..., 0].sum())
    assert float(ends[0] - ends[1]) == pytest.approx(2e-3 * float(gradient.norm()), rel=0.05)


def test_it_compiles_whole(case):
    predictive, *batches = case
    torch.compiler.reset()
    # The cheapest backend that does the tracing which the default one does.
    compiled = torch.compile(predictive.as_module(), fullgraph=True, backend="aot_eager")
    for batch in batches:
        torch.testing.assert_close(compiled(batch), predictive(batch).logits)


def test_it_exports_with_a_dynamic_batch_and_onnx_runtime_agrees(case, tmp_path):
    predictive, batch, other = case
    items = {0: torch.export.Dim("items")}
    shapes = (dict.fromkeys(batch, items) if isinstance(batch, dict) else items,)
    program = torch.export.export(predictive.as_module(), (batch,), dynamic_shapes=shapes)
    expected = predictive(other).logits
    torch.testing.assert_close(program.module()(other), expected)

    onnxruntime = pytest.importorskip("onnxruntime")
    torch.onnx.export(program, (batch,), tmp_path / "members.onnx", dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "members.onnx", providers=["CPUExecutionProvider"])
    values = other.values() if isinstance(other, dict) else [other]
    (logits,) = session.run(None, {each.name: x.numpy() for each, x in zip(session.get_inputs(), values, strict=True)})
    torch.testing.assert_close(torch.from_numpy(logits), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("at", ["last", "relu"])
def test_moving_it_leaves_the_predictive_and_the_users_backbone_alone(pictures, at):
    (x, y), backbone = pictures, cnn()
    predictive = bl.PosteriorPredictive(bl.MCDropout(backbone, 2, at=at, epochs=1).fit(x, y))
    before, module = predictive(x).logits, predictive.as_module()
    torch.testing.assert_close(module.double()(x), before.double(), atol=1e-5, rtol=0)
    assert module.to("meta")(x.to("meta")).shape == (2, 48, 3)
    assert torch.equal(predictive(x).logits, before)
    assert backbone.training and all(each.requires_grad and each.is_cpu for each in backbone.parameters())
    with pytest.raises(bl.InputError, match="call the predictive itself"):
        module(x.numpy())


@pytest.mark.parametrize("average", ["probs", "logits"])
@pytest.mark.parametrize("ranking", [None, "confidence", "critical_k"])
def test_a_deciding_module_exports_and_agrees_with_decide(average, ranking):
    torch.manual_seed(0)
    x, weight = torch.randn(300, 4), 4 * torch.randn(1, 3, 4) + torch.randn(8, 3, 4)
    predictive = bl.PosteriorPredictive.from_heads(
        weight, None, classes=list("abc"), average=average, temperature=0.7, rare_classes=["c"]
    )
    if ranking is not None:
        stack = predictive(x)
        threshold = bl.fit_threshold(stack, predictive.decide(stack).label, guarantee=False)
        predictive = dataclasses.replace(
            predictive, threshold=dataclasses.replace(threshold, ranking=ranking, value=0.8)
        )
    module = torch.export.export(
        predictive.as_module(decide=True), (x[:5],), dynamic_shapes=({0: torch.export.Dim("n")},)
    ).module()
    (label, accepted, probs), expected = module(x), predictive.decide(predictive(x))
    assert [predictive.classes[each] for each in label] == expected.label.tolist()
    assert accepted.tolist() == expected.accepted.tolist() and 0.1 < expected.accepted.mean() < 0.9
    torch.testing.assert_close(probs, predictive(x).mean())


@pytest.mark.slow
def test_an_overconfident_models_threshold_holds_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = torch.linspace(0.05, 30, 100)[:, None]
    predictive = bl.PosteriorPredictive.from_heads(torch.tensor([[[0.0], [1.0]]]), None)
    threshold = bl.fit_threshold(predictive(x), (x[:, 0] > 22).long(), guarantee=False)
    predictive = dataclasses.replace(predictive, threshold=threshold)
    torch.onnx.export(predictive.as_module(decide=True), (x,), tmp_path / "m.onnx", input_names=["x"], dynamo=True)
    _, accepted, _ = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})
    assert accepted.tolist() == predictive.decide(predictive(x)).accepted.tolist() and 20 < accepted.sum() < 30
