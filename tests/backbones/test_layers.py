import sqlite3
import threading

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.backbones import layers
from bayes_llcm.backbones.loading import load_unchecked
from bayes_llcm.backbones.preprocessing import without_crop
from bayes_llcm.inputs.patches import WHOLE, patch_at
from bayes_llcm.members import dropout as dropout_sampling

HALF = {"rtol": 1e-3, "atol": 1e-4}  # A pass rounds these features to 16 bits.


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """Four blocks of width 16, which take 32 px as 8 × 8 tokens and crop the centre of an image."""
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, patch_size=4, initializer_range=0.2, **sizes)
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32).save_pretrained(folder)
    return folder


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 90, 3), dtype=np.uint8)).save(tmp_path / "a.png")
    return bl.ImageFile(tmp_path / "a.png")


def standardised(values):
    return (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + 1e-6)


def by_hand(final, grids):
    """The manual's recipe in NumPy, for one item. Each grid is (rows, columns, channels)."""
    parts = [0.5 * standardised(final.detach().double().numpy())]
    for grid, window in zip(grids, (0.2, 0.15, 0.1), strict=True):
        tokens = standardised(grid.detach().double().numpy())
        rows, columns = (np.indices(tokens.shape[:2]) - (len(tokens) - 1) / 2) / len(tokens)
        weights = np.exp(-(rows**2 + columns**2) / (2 * window**2)).ravel()
        tokens = tokens.reshape(len(weights), -1)
        variance = np.diag(np.cov(tokens.T, aweights=weights, ddof=0))
        parts += [np.average(tokens, 0, weights), 2 * np.sqrt(variance + 1e-6)]
    return torch.tensor(np.concatenate(parts), dtype=torch.float32)


def sides_seen(backbone, items):
    sides = []
    with backbone.module.embeddings.register_forward_pre_hook(lambda _, x: sides.extend([x[0].shape[-1]] * len(x[0]))):
        bl.extract_features(backbone, items)
    return sides


@pytest.mark.parametrize("side", [32, 20])
def test_a_vit_gives_the_recipe_of_its_hidden_states(vit, side):
    x = torch.randn(9, 3, side, side)
    network = transformers.ViTModel.from_pretrained(vit, add_pooling_layer=False)
    output = network(x[:1], output_hidden_states=True, interpolate_pos_encoding=True)
    states = [*output.hidden_states[2:4], None]
    with network.layernorm.register_forward_pre_hook(lambda _, inputs: states.__setitem__(2, inputs[0])):
        network(x[:1], interpolate_pos_encoding=True)
    expected = by_hand(output.last_hidden_state[0, 0], [each[0, 1:].view(side // 4, side // 4, 16) for each in states])
    torch.testing.assert_close(bl.extract_features(bl.load_backbone(vit, features="layers"), x)[0], expected, **HALF)


def test_a_torchvision_cnn_gives_the_recipe_of_its_maps(monkeypatch):
    network = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1]).eval()
    monkeypatch.setattr(torchvision.models, "get_model", lambda *_, **__: network)
    backbone, x = bl.load_backbone("torchvision/resnet18", features="layers"), torch.randn(8, 3, 96, 96)
    maps = [torch.nn.Sequential(*list(network.children())[:end])(x[:1])[0] for end in (6, 7, 8)]
    expected = by_hand(maps[2].mean((1, 2)), [each.permute(1, 2, 0) for each in maps])
    early, last = expected.split([512 + 2 * 128 + 2 * 256, 2 * 512])
    halves = last.view(2, 2, 256)  # The last block's 512 channels are folded in two.
    expected = torch.cat([early, (halves[:, 0] - halves[:, 1]).flatten()])
    torch.testing.assert_close(bl.extract_features(backbone, x)[0], expected, **HALF)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("vit_small_patch14_reg4_dinov2", {"embed_dim": 12, "depth": 4, "num_heads": 2}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 6, "depths": (1, 1, 1, 1), "num_heads": (1, 1, 1, 1)}),
        ("convnext_atto", {"dims": (4, 6, 8, 10), "depths": (1, 1, 1, 1)}),
    ],
)
def test_timm_networks_give_the_recipe_of_their_intermediates(name, sizes, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **sizes, **more))
    backbone = bl.load_backbone(f"timm/{name}", features="layers")
    assert backbone.layers.side_for([100]) == 112
    x = torch.randn(1, 3, 112, 112)
    maps = backbone.module.forward_intermediates(x, indices=3, intermediates_only=True)
    expected = by_hand(backbone.module(x)[0], [each[0].permute(1, 2, 0) for each in maps])
    torch.testing.assert_close(bl.extract_features(backbone, x)[0], expected, **HALF)


def test_a_network_of_one_size_sees_points_enlarged(monkeypatch, photo):
    network = torchvision.models.VisionTransformer(224, 16, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8)
    monkeypatch.setattr(torchvision.models, "get_model", lambda *_, **__: network)
    backbone = bl.load_backbone("torchvision/vit_b_16", features="layers")
    assert backbone.layers.sides == (224,)
    assert bl.extract_features(backbone, [patch_at(photo, (40, 30, 0, 0), (112,))]).shape == (1, 5 * 8)


def test_benthicnets_wide_blocks_are_folded(benthicnet_checkpoint, photo):
    backbone = bl.load_backbone(benthicnet_checkpoint, features="layers", cache=False)
    features = bl.extract_features(backbone, [patch_at(photo, (40, 30, 0, 0), (112,))])
    assert features.shape == (1, 2048 + 6 * 342)
    assert features.isfinite().all()


def test_the_edges_of_an_image_are_seen(vit, photo):
    image = photo.decode()
    marked = image.copy()
    marked.paste("red", (0, 0, 10, 60))
    final, pooled = (
        bl.extract_features(bl.load_backbone(vit, features=each), [image, marked]) for each in ("final", "layers")
    )
    torch.testing.assert_close(final[0], final[1])
    assert (pooled[0] - pooled[1]).abs().max() > 0.01


def test_a_point_is_seen_at_its_own_size_and_all_else_in_full(vit, photo):
    backbone, point = bl.load_backbone(vit, features="layers", cache=False), (40, 30, 0, 0)
    points = [patch_at(photo, point, (size,)) for size in (20, 25, 4, 50)]
    others = [patch_at(photo, (40, 30, 20, 20), (20,)), photo]
    assert sides_seen(backbone, points + others) == [20, 24, 16, 32, 32, 32]
    assert sides_seen(backbone, [patch_at(photo, place, (10, 40)) for place in (point, WHOLE)]) == [20, 20, 32, 32]
    assert sides_seen(bl.load_backbone(vit, cache=False), points) == [32] * 4
    mixed = [points[0], others[0], points[1], others[1], points[0]]
    alone = torch.cat([bl.extract_features(backbone, [item]) for item in mixed])
    torch.testing.assert_close(bl.extract_features(backbone, mixed), alone, **HALF)
    with pytest.raises(bl.InputError, match="cannot be trained on both"):
        bl.LLCM(backbone, 2, train_backbone=True, epochs=1).fit(mixed, [0, 1, 0, 1, 0])


def test_the_cache_keeps_recipes_and_sizes_apart_in_16_bits(tiny_hub_model, photo, cache):
    same_box = [patch_at(photo, (40, 30, extent, extent), (8,)) for extent in (0, 8)]
    for features in ("final", "layers"):
        expected = bl.extract_features(bl.load_backbone(tiny_hub_model, features=features, cache=False), same_box)
        backbone = bl.load_backbone(tiny_hub_model, features=features)
        assert torch.equal(bl.extract_features(backbone, same_box), expected)
        backbone.module.forward = None
        assert torch.equal(bl.extract_features(backbone, same_box), expected)
    sizes = []
    for path in (cache / "features").glob("*.sqlite"):
        database = sqlite3.connect(path)
        sizes += [size for (size,) in database.execute("SELECT length(vector) FROM features")]
        database.close()
    assert sorted(sizes) == [4 * 16, 2 * 80, 2 * 80]


def test_a_saved_model_keeps_its_recipe(vit, photo, tmp_path, monkeypatch):
    x, y = [patch_at(photo, (9 * row, 30, 0, 0), (20,)) for row in range(8)], [0, 1] * 4
    expected = {}
    for features in ("final", "layers"):
        predictive = bl.PosteriorPredictive(
            bl.SingleHead(bl.load_backbone(vit, features=features), prior_scale=1).fit(x, y)
        )
        predictive.save(tmp_path / features)
        expected[features] = predictive(x).probs
    monkeypatch.setattr(layers, "_WINDOWS", {1: 0.3})
    for features, probs in expected.items():
        for given in (None, bl.load_backbone(vit), bl.load_backbone(vit, features="layers")):
            torch.testing.assert_close(bl.load(tmp_path / features, given)(x).probs, probs)
    assert given.layers.windows == (0.3,)
    with pytest.raises(bl.InputError, match="pools the 4 blocks"):
        bl.load(tmp_path / "layers", given.module)


def test_dropout_late_in_the_network_still_pools_the_blocks_before_it(vit, monkeypatch):
    backbone, x = bl.load_backbone(vit, features="layers"), torch.randn(6, 3, 16, 16)
    last = layers.find_blocks(backbone.module)[-1]
    method = bl.MCDropout(backbone, 3, at=[last], epochs=1).fit(x, [0, 1] * 3)
    replayed = bl.PosteriorPredictive(method)(x)
    monkeypatch.setattr(dropout_sampling._Prefix, "_call", lambda _, layer, run, /, *args, **named: run(*args, **named))
    torch.testing.assert_close(replayed.logits, bl.PosteriorPredictive(method)(x).logits)
    assert replayed.std().min() > 0


def test_two_threads_can_share_a_backbone(vit):
    backbone, (x, other) = bl.load_backbone(vit, features="layers"), torch.randn(2, 1, 3, 16, 16)
    expected = backbone(x)

    def interrupt(*_):
        hook.remove()
        thread = threading.Thread(target=backbone, args=(other,))
        thread.start()
        thread.join()

    hook = backbone.module.layernorm.register_forward_hook(interrupt)
    torch.testing.assert_close(backbone(x), expected)


def test_a_librarys_own_transform_is_copied_only_if_it_just_scales_colours():
    steps = torchvision.transforms
    theirs = steps.Compose([steps.CenterCrop(24), steps.ToTensor(), steps.Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7))])
    ours = without_crop(theirs)
    assert (ours.resize, ours.crop, ours.mean, ours.std) == ((24, 24), None, (0.1, 0.2, 0.3), (0.5, 0.6, 0.7))
    assert without_crop(lambda image: theirs(image).flip(0)) is None


def test_what_cannot_be_pooled_is_refused_with_the_fix(vit, monkeypatch):
    with pytest.raises(bl.InputError, match="features must be"):
        bl.load_backbone(vit, features="all")
    with pytest.raises(bl.InputError, match="square images"):
        bl.extract_features(bl.load_backbone(vit, features="layers"), torch.randn(1, 3, 16, 32))
    plain = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
    monkeypatch.setattr(torchvision.models, "get_model", lambda *_, **__: plain)
    with pytest.raises(bl.InputError, match=r'no blocks that we can recognise\. Use features="final"'):
        bl.load_backbone("torchvision/resnet18", features="layers")


def test_pooled_layers_export_with_a_dynamic_batch(tiny_hub_model):
    x, other = torch.randn(6, 3, 16, 16), torch.randn(3, 3, 16, 16)
    backbone = bl.load_backbone(tiny_hub_model, features="layers")
    predictive = bl.PosteriorPredictive(bl.SingleHead(backbone, prior_scale=1).fit(x, [0, 1] * 3))
    exported = torch.export.export(predictive.as_module(), (x,), dynamic_shapes=({0: torch.export.Dim("items")},))
    torch.testing.assert_close(exported.module()(other), predictive(other).logits, rtol=0, atol=2e-3)


def test_hugging_faces_swin_is_not_changed_by_the_trial_of_its_layers(tmp_path):
    sizes = {"embed_dim": 4, "depths": [2, 2], "num_heads": [1, 1], "initializer_range": 0.5}
    transformers.SwinModel(transformers.SwinConfig(image_size=32, window_size=4, **sizes)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    backbone, x = bl.load_backbone(tmp_path, features="layers"), torch.randn(2, 3, 32, 32)
    expected = transformers.SwinModel.from_pretrained(tmp_path)(x).pooler_output
    torch.testing.assert_close(backbone.module(x).pooler_output, expected)
    assert backbone.layers.sides == (32,)


@pytest.mark.parametrize("kind", ["Yolos", "Hiera"])
def test_tokens_that_are_no_grid_are_refused_by_name_but_an_old_model_still_opens(kind, tmp_path):
    sizes = {
        "Yolos": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1},
        "Hiera": {"embed_dim": 4, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]},
    }
    config = getattr(transformers, f"{kind}Config")(image_size=[64, 64], **sizes[kind])
    getattr(transformers, f"{kind}Model")(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    with pytest.raises(bl.InputError, match=f'tokens of a {kind}Model.*Use features="final"'):
        bl.load_backbone(tmp_path, features="layers")
    x, old = torch.randn(4, 3, 64, 64), load_unchecked(tmp_path, features="layers", revision=None)
    predictive = bl.PosteriorPredictive(bl.SingleHead(old, prior_scale=1).fit(x, [0, 1, 0, 1]))
    predictive.save(tmp_path / "model")
    torch.testing.assert_close(bl.load(tmp_path / "model")(x).probs, predictive(x).probs)


def test_naflex_and_open_clip_are_refused_by_name(tmp_path):
    (tmp_path / "open_clip_config.json").write_text("{}")
    with pytest.raises(bl.InputError, match="folder of open_clip"):
        bl.load_backbone(tmp_path)
    if hasattr(transformers, "Siglip2Config"):
        transformers.Siglip2Config().save_pretrained(tmp_path)
        with pytest.raises(bl.InputError, match="NaFlex"):
            bl.load_backbone(tmp_path)
