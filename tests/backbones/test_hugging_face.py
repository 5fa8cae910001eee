import json
import shutil
from unittest import mock

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file

import bayes_llcm as bl
from bayes_llcm._common.runtime import digest, seeded
from bayes_llcm.storage.folder import read_model, write_model

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 16, "patch_size": 4}


def saved(network, folder):
    network.eval().save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


@pytest.fixture
def items():
    return torch.randn(12, 3, 16, 16), torch.arange(12) % 2


@pytest.fixture
def classifier(tmp_path):
    return saved(transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)), tmp_path / "classifier")


def fit_and_save(method, items, folder):
    predictive = bl.PosteriorPredictive(method.fit(*items))
    predictive.save(folder)
    return predictive(items[0]).probs


def as_first_released(folder, weights=None, **changes):
    """Rewrites a model without the fields that the first release lacked."""
    model, tensors = read_model(folder)
    backbone = model["members"]["backbone"]
    del backbone["recipe"], backbone["revision"], backbone["holds_random_pooler"], backbone["pooler_seed"]
    backbone.update(changes)
    if weights is not None:
        tensors = {name: each for name, each in tensors.items() if not name.startswith("members/backbone/")}
        tensors |= {f"members/backbone/{name}": each for name, each in weights.items()}
    with mock.patch("bayes_llcm.storage.folder.FORMAT_VERSION", 1):
        write_model(folder, model, tensors, None)


def test_a_classifiers_checkpoint_fitted_with_any_seed_loads_again(classifier, items, tmp_path):
    head = bl.SingleHead(bl.load_backbone(classifier, seed=1), prior_scale=1)
    expected = fit_and_save(head, items, tmp_path / "model")
    torch.testing.assert_close(bl.load(tmp_path / "model")(items[0]).probs, expected)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_released_model_whose_hash_covers_a_random_pooler_loads(classifier, items, tmp_path, seed):
    expected = fit_and_save(
        bl.SingleHead(bl.load_backbone(classifier), prior_scale=1, seed=seed), items, tmp_path / "a"
    )
    with seeded(seed):
        with_pooler = transformers.AutoModel.from_pretrained(classifier)
    as_first_released(tmp_path / "a", weights_sha256=digest(*sorted(map(digest, with_pooler.state_dict().values()))))
    bl.load(tmp_path / "a").save(tmp_path / "b")
    given = bl.load_backbone(classifier)
    for model in (bl.load(tmp_path / "a"), bl.load(tmp_path / "b"), bl.load(tmp_path / "a", given)):
        torch.testing.assert_close(model(items[0]).probs, expected)
    assert given.module.pooler is None
    saved(transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)), classifier)
    with pytest.raises(bl.InputError, match="weights are not those"):
        bl.load(tmp_path / "a")


@pytest.mark.parametrize("features", ["final", "layers"])
def test_a_masked_autoencoder_sees_every_patch_in_its_place(items, tmp_path, features):
    """Against the same weights in a plain ViT, which never masks or shuffles."""
    decoder = {f"decoder_{name}": size for name, size in SIZES.items()}
    mae = transformers.ViTMAEForPreTraining(transformers.ViTMAEConfig(**VISION, **decoder))
    plain = transformers.ViTModel(transformers.ViTConfig(**VISION), add_pooling_layer=False)
    plain.load_state_dict(mae.vit.state_dict())
    ours, expected = (
        bl.extract_features(bl.load_backbone(saved(network, tmp_path / name), features=features), items[0])
        for name, network in (("mae", mae), ("plain", plain))
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_classifier_of_an_image_and_text_model_needs_no_text_weights(family, items, tmp_path):
    text = SIZES | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
    config = getattr(transformers, f"{family}Config")(vision_config=VISION, text_config=text)
    network = getattr(transformers, f"{family}ForImageClassification")(config)
    folder = saved(network, tmp_path / "network")
    ours = bl.extract_features(bl.load_backbone(folder), items[0])
    torch.testing.assert_close(ours, network.vision_model(items[0]).pooler_output)

    tuned = bl.LLCM(bl.load_backbone(folder, features="layers"), 2, train_backbone=True, epochs=1)
    expected = fit_and_save(tuned, items, tmp_path / "model")
    torch.testing.assert_close(bl.load(tmp_path / "model")(items[0]).probs, expected)

    weights = load_file(folder / "model.safetensors")
    del weights[next(name for name in weights if name.endswith("post_layernorm.bias"))]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(bl.InputError, match=r"lacks 1 of its weights, such as post_layernorm\.bias"):
        bl.load_backbone(folder)


def test_a_tuned_backbone_is_stored_and_read_under_the_names_of_any_version(tiny_hub_model, items, tmp_path):
    method = bl.LLCM(bl.load_backbone(tiny_hub_model), 2, train_backbone=True, epochs=1, backbone_learning_rate=0.1)
    expected = fit_and_save(method, items, tmp_path)
    stored = {
        name.removeprefix("members/backbone/"): each
        for name, each in read_model(tmp_path)[1].items()
        if name.startswith("members/backbone/")
    }
    assert stored.keys() == load_file(tiny_hub_model / "model.safetensors").keys()
    assert "encoder.layer.0.attention.attention.query.weight" in stored  # Its name in transformers 4.
    torch.testing.assert_close(bl.load(tmp_path)(items[0]).probs, expected)

    # The first release stored the installed version's names, and the pooler.
    pooler = {"pooler.dense.weight": torch.zeros(16, 16), "pooler.dense.bias": torch.zeros(16)}
    as_first_released(tmp_path, method.trained_backbone.module.state_dict() | pooler)
    torch.testing.assert_close(bl.load(tmp_path)(items[0]).probs, expected)
    bl.load(tmp_path).save(tmp_path)
    del stored["layernorm.weight"]
    as_first_released(tmp_path, stored | pooler)
    with pytest.raises(bl.InputError, match="weights do not fit"):
        bl.load(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The hub client's cache, offline. Each call publishes new weights as the latest commit of reef/vit."""
    root = tmp_path / "hub/models--reef--vit"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(root.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(root.parent), raising=False)  # Version 4's.

    def publish(commit):
        saved(transformers.ViTModel(transformers.ViTConfig(**VISION)), root / "snapshots" / commit)
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs/main").write_text(commit)
        return root / "snapshots" / commit

    return publish


def test_a_model_keeps_the_hubs_revision_that_it_was_fitted_on(hub, items, tmp_path):
    first = hub("a" * 40)
    expected = fit_and_save(bl.SingleHead(bl.load_backbone("reef/vit"), prior_scale=1), items, tmp_path / "model")
    assert (
        json.loads((tmp_path / "model/model.json").read_text())["model"]["members"]["backbone"]["revision"] == "a" * 40
    )
    hub("b" * 40)
    torch.testing.assert_close(bl.load(tmp_path / "model")(items[0]).probs, expected)
    bl.load(tmp_path / "model", bl.load_backbone("reef/vit", revision="a" * 40))
    with pytest.raises(bl.InputError, match="weights are not those"):
        bl.load(tmp_path / "model", bl.load_backbone("reef/vit"))
    shutil.rmtree(first)
    with pytest.raises(bl.InputError, match="The model needs it"):
        bl.load(tmp_path / "model")


def test_only_the_hub_has_revisions(tiny_hub_model):
    for name in (tiny_hub_model, "timm/resnet18.a1_in1k", "two-block-cnn"):
        with pytest.raises(bl.InputError, match="Leave out revision"):
            bl.load_backbone(name, revision="main")


@pytest.mark.parametrize("gated", ["every file", "the weights"])
def test_a_gated_model_says_how_to_get_access(hub, monkeypatch, gated):
    refusal = GatedRepoError.__new__(GatedRepoError)  # Its arguments differ between versions of the client.

    def refuse(*args, **kwargs):
        if gated == "every file":
            raise refusal
        raise OSError("transformers wraps the client's error") from refusal

    hub("a" * 40)
    target = (
        (huggingface_hub, "hf_hub_download") if gated == "every file" else (transformers.AutoModel, "from_pretrained")
    )
    monkeypatch.setattr(*target, refuse)
    with pytest.raises(bl.InputError, match=r"reef/vit is a gated model\. Ask for access .* HF_TOKEN"):
        bl.load_backbone("reef/vit")
