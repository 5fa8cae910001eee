import copy
from functools import partial

import pytest
import torch
from PIL import Image
from torch import nn

import bayes_llcm as bl
from bayes_llcm._common.runtime import module_digest


def torchvision_net():
    from torchvision.models import shufflenet_v2_x0_5

    return shufflenet_v2_x0_5(num_classes=3), torch.randn(2, 3, 32, 32)


def timm_net():
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(16, 8, num_classes=3, embed_dim=8, depth=1, num_heads=2), torch.randn(2, 3, 16, 16)


SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "num_labels": 3}


def hub_image_net():
    from transformers import ViTConfig, ViTForImageClassification

    return ViTForImageClassification(ViTConfig(image_size=16, patch_size=8, **SIZES)), torch.randn(2, 3, 16, 16)


def hub_text_net():
    from transformers import BatchEncoding, BertConfig, BertForSequenceClassification

    text = BatchEncoding({"input_ids": torch.randint(20, (6, 5)), "attention_mask": torch.ones(6, 5).tril(2).long()})
    return BertForSequenceClassification(BertConfig(vocab_size=20, **SIZES)), text


def sequential_net():
    """No usual image size fits it."""
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Sequential(nn.Linear(18, 3))), torch.randn(2, 1, 5, 5)


@pytest.mark.parametrize("make", [torchvision_net, timm_net, hub_image_net, hub_text_net, sequential_net])
def test_the_parts_give_the_networks_logits_and_leave_it_alone(make):
    net, x = make()
    layers, weights = repr(net), copy.deepcopy(net.state_dict())
    backbone, head = bl.split_classifier(net)
    assert net.training and repr(net) == layers
    torch.testing.assert_close(net.state_dict(), weights, atol=0, rtol=0)
    output = net.eval()(x) if torch.is_tensor(x) else net.eval()(**x)
    logits = getattr(output, "logits", output)
    torch.testing.assert_close(head(bl.extract_features(backbone, x)), logits)
    torch.testing.assert_close(bl.PosteriorPredictive.from_modules([net])(x).logits[0], logits)


def test_a_librarys_classifier_gets_no_image_without_its_transform(tmp_path):
    (net, x), images, predictive = timm_net(), [Image.new("RGB", (16, 16))], bl.PosteriorPredictive.from_modules
    predictive([net]).save(tmp_path / "model")
    mixed = predictive([nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), net])
    for call in (mixed, bl.load(tmp_path / "model", net), partial(bl.extract_features, bl.split_classifier(net)[0])):
        with pytest.raises(bl.InputError, match="preprocess="):
            call(images)
    torch.testing.assert_close(predictive([net], preprocess=lambda _: x[0])(images).logits[0], net.eval()(x[:1]))


def test_a_final_softmax_is_left_off():
    net, x = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3), nn.LogSoftmax(1)), torch.randn(2, 4)
    backbone, head = bl.split_classifier(net)
    torch.testing.assert_close(head(backbone(x)), net[:3](x))


class Scaled(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.fc, self.body, self.change = nn.Linear(5, 3), nn.Linear(4, 5), change

    def forward(self, x):
        return self.change(self.fc(self.body(x)))


@pytest.mark.parametrize(
    ("net", "options", "cause"),
    [
        ("resnet18", {}, "nn.Module"),
        (nn.Sequential(nn.Conv2d(3, 3, 1)), {}, "no nn.Linear"),
        (nn.Sequential(nn.Linear(4, 3), nn.ReLU()), {}, "does not end in"),
        (Scaled(torch.tanh), {}, "example="),
        (Scaled(torch.tanh), {"example": torch.ones(2, 4)}, "not just that of its last layer, fc"),
        (Scaled(torch.tanh), {"example": torch.ones(2, 9)}, "cannot take a batch"),
    ],
)
def test_what_cannot_be_split_is_refused(net, options, cause):
    with pytest.raises(bl.InputError, match=cause):
        bl.split_classifier(net, **options)


def test_mc_dropout_samples_a_given_head_and_trains_nothing(blobs, tmp_path):
    net = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
    (backbone, head), x = bl.split_classifier(net), blobs[0][:4]
    predictive = bl.PosteriorPredictive(bl.MCDropout(backbone, 2000, head=head).fit(x, [0, 1, 1, 0]))
    assert (predictive.classes, predictive.rare_classes) == ((0, 1, 2), ())
    torch.testing.assert_close(predictive(x).logits.mean(0), net(x), atol=0.02, rtol=0)
    predictive.save(tmp_path / "model")
    assert torch.equal(bl.load(tmp_path / "model", bl.split_classifier(net)[0])(x).logits, predictive(x).logits)
    with pytest.raises(bl.InputError, match="epochs has no effect"):
        bl.MCDropout(backbone, head=head, epochs=3)


def test_a_whole_classifier_as_the_backbone_warns(blobs, recwarn):
    bl.SingleHead(nn.Sequential(nn.Linear(6, 5)), prior_scale=1).fit(*blobs)
    assert not recwarn
    with pytest.warns(bl.ResultWarning, match="look like class logits"):
        bl.SingleHead(nn.Sequential(nn.Linear(6, 3)), prior_scale=1).fit(*blobs)


@pytest.mark.parametrize("text", ["CUDA error: an illegal instruction", "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"])
def test_a_devices_own_error_comes_through_as_itself(text):
    def fail(logits):
        raise RuntimeError(text)

    with pytest.raises(RuntimeError, match=f"^{text}$"):
        bl.extract_features(Scaled(fail), torch.ones(2, 4))


@pytest.mark.parametrize("last", [nn.Identity(), nn.Dropout(), nn.Flatten(), nn.Sequential()])
def test_a_layer_that_changes_no_value_does_not_hide_a_whole_classifier(blobs, last):
    with pytest.warns(bl.ResultWarning, match="look like class logits"):
        bl.SingleHead(nn.Sequential(nn.Linear(6, 3), last), prior_scale=1).fit(*blobs)


@pytest.mark.parametrize("norm", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm, lambda last: last])
def test_a_normalised_last_layer_is_split_also_before_an_empty_block(norm):
    net = nn.Sequential(nn.Conv1d(2, 2, 2), nn.Flatten(), norm(nn.Linear(4, 3)), nn.Sequential()).eval()
    logits = net(x := torch.randn(2, 2, 3))
    backbone, head = bl.split_classifier(net)
    torch.testing.assert_close(head(backbone(x)), logits)


@pytest.mark.parametrize("softmax", [torch.log_softmax, torch.softmax])
def test_a_softmax_that_is_called_in_a_compiled_forward_is_left_off(softmax):
    net, x = Scaled(lambda logits: softmax(logits, 1)), torch.randn(4, 4)
    backbone, head = bl.split_classifier(torch.compile(net, backend="eager"), example=x)
    torch.testing.assert_close(head(backbone({"x": x})), net.fc(net.body(x)))
    torch.testing.assert_close(torch.export.export(backbone, (x,)).module()(x), net.body(x))
    torch.testing.assert_close(torch.compile(backbone, fullgraph=True, backend="eager")(x), net.body(x))


@pytest.mark.parametrize("kind", [bl.LastLayerLaplace, bl.MCDropout])
def test_a_head_is_checked_against_the_labels_and_is_missed_after_loading(kind, tmp_path, recwarn):
    head, x = nn.Linear(6, 3, bias=False), torch.randn(60, 6)
    y = head(x).argmax(1)
    bl.PosteriorPredictive(kind(members=3, head=head).fit(x, y)).save(tmp_path / "model")
    assert not recwarn
    with pytest.raises(bl.InputError, match="right for 0% of these items"):
        kind(members=3, head=head).fit(x, (y + 1) % 3)
    bl.load(tmp_path / "model").save(tmp_path / "again")
    with pytest.raises(bl.InputError, match="head was your own"):
        bl.load(tmp_path / "again").method.fit(x, y)


def test_a_backbones_repr_is_short_but_its_digest_sees_every_layer(monkeypatch):
    network = nn.Sequential(bl.Backbone(nn.Sequential(nn.Linear(2, 2), nn.ReLU())))
    found = module_digest(network)
    assert repr(network[0]) == "Backbone(Sequential)"
    monkeypatch.delattr(bl.Backbone, "__repr__")
    assert module_digest(network) == found
