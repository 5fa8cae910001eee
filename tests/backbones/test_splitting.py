import copy

import pytest
import torch
from torch import nn

import bayes_llcm as bl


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
