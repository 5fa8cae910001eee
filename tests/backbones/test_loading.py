import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import bayes_llcm as bl


@pytest.fixture
def photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 41, 3), dtype=np.uint8)).resize((333, 250))


def assert_same_features(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_torchvision_gives_its_own_features(photo, tmp_path, monkeypatch):
    weights, network = torchvision.models.ResNet18_Weights.DEFAULT, torchvision.models.resnet18().eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(network.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    network.fc = nn.Identity()
    ours = bl.extract_features(bl.load_backbone("torchvision/resnet18"), [photo])
    assert_same_features(ours, network(weights.transforms()(photo)[None]))


def test_timm_gives_its_own_features(photo, monkeypatch):
    network = timm.create_model("resnet18.a1_in1k", num_classes=0).eval()
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, num_classes: network if pretrained else None)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    ours = bl.extract_features(bl.load_backbone("timm/resnet18.a1_in1k"), [photo])
    assert_same_features(ours, network(transform(photo)[None]))


def test_a_hugging_face_vit_gives_its_class_token(photo, tiny_hub_model):
    inputs = transformers.AutoImageProcessor.from_pretrained(tiny_hub_model)(photo, return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(tiny_hub_model)(**inputs).last_hidden_state[:, 0]
    assert_same_features(bl.extract_features(bl.load_backbone(tiny_hub_model), [photo]), theirs)


def test_a_hugging_face_cnn_gives_its_pooled_maps(photo, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    network, processor = (
        transformers.ResNetModel(config).eval(),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 64}),
    )
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    theirs = network(**processor(photo, return_tensors="pt")).pooler_output.flatten(1)
    assert_same_features(bl.extract_features(bl.load_backbone(tmp_path), [photo]), theirs)


def test_missing_weights_are_never_filled_at_random(tiny_hub_model, tmp_path):
    for path in tiny_hub_model.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    weights = load_file(tiny_hub_model / "model.safetensors")
    del weights["embeddings.cls_token"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(bl.InputError, match="lacks 1 of its weights"):
        bl.load_backbone(tmp_path)


def test_a_failed_download_is_an_error(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(bl.InputError, match=r"Cannot load the weights .*no network"):
        bl.load_backbone("torchvision/resnet18")


@pytest.mark.parametrize("name", ["torchvision/resnet19", "timm/nothing-like-it", "resnet19", "a/b/c", ""])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(bl.InputError, match="Unknown backbone"):
        bl.load_backbone(name)


def test_the_papers_cnn_has_2048_features_and_warns_when_frozen(photo):
    backbone = bl.load_backbone("two-block-cnn")
    assert bl.extract_features(backbone, [photo]).shape == (1, 2048)
    with pytest.warns(bl.ResultWarning, match="untrained and frozen"):
        bl.SingleHead(backbone, prior_scale=1).fit(torch.rand(4, 1, 28, 28), [0, 1, 0, 1])
