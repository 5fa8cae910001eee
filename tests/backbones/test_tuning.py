"""Tuning changes the last blocks alone, survives a kill, and its items never judge what comes after."""

import copy
import csv
import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

import bayes_llcm as bl
from bayes_llcm.backbones import tokens
from bayes_llcm.backbones.blocks import find_blocks
from bayes_llcm.inference import examples
from bayes_llcm.inference.sgd import checkpoint, tuning
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.patches import WHOLE, patch_at
from bayes_llcm.survey import cross_fitting
from bayes_llcm.survey.model import SurveyModel

pytestmark = [pytest.mark.usefixtures("cache"), pytest.mark.filterwarnings("ignore:These classes")]


@pytest.fixture
def always_better(monkeypatch):
    """Tiny networks on tiny data win or lose by chance."""
    judged, scores = tuning._judged, iter(range(1000, 0, -1))
    monkeypatch.setattr(tuning, "_judged", lambda *given: (judged(*given)[0], next(scores)))


@pytest.fixture(autouse=True)
def _in_32_bits(monkeypatch):
    monkeypatch.setattr("bayes_llcm._common.half_precision.cpu_has_bfloat16", lambda: False)


def changed(before, after):
    theirs = before.state_dict()
    return [name for name, weight in after.state_dict().items() if not torch.equal(weight, theirs[name])]


def test_tuning_learns_what_the_frozen_features_lack_and_a_useless_one_is_dropped():
    x = torch.randn(600, 6)
    y = (x[:, 0] * x[:, 1] > 0).long()
    network = nn.Sequential(nn.Sequential(nn.Linear(6, 16)), nn.Sequential(nn.Linear(16, 8), nn.ReLU()))
    before = copy.deepcopy(network)
    tuned = bl.tune_backbone(network, x[:400], y[:400], blocks=1, epochs=10, learning_rate=0.03)
    frozen_score, tuned_score = (
        bl.evaluate(bl.PosteriorPredictive(bl.SingleHead(each).fit(x[:400], y[:400]))(x[400:]), y[400:])["accuracy"]
        for each in (network, tuned)
    )
    assert tuned_score > max(0.75, frozen_score + 0.1)
    assert (changed(before, network), changed(before, tuned.module)) == ([], ["1.0.weight", "1.0.bias"])
    assert not any(weight.requires_grad for weight in tuned.parameters())
    with pytest.warns(bl.ResultWarning, match="left as it was"):  # Steps this long wipe out what it has learnt.
        same = bl.tune_backbone(tuned, x, y, blocks=1, epochs=1, learning_rate=1000)
    assert (changed(tuned, same), len(same.trained_on)) == ([], 320)


@pytest.mark.parametrize("kind", ["vit", "swin", "convnext", "resnet", "densenet"])
def test_the_last_blocks_give_the_networks_features_and_gradients_from_kept_tokens(kind, monkeypatch):
    four = {"depths": (1, 1, 1, 1)}
    network = {
        "vit": lambda: timm.models.VisionTransformer(32, 8, embed_dim=8, depth=4, num_heads=1, num_classes=0),
        "swin": lambda: timm.models.SwinTransformer(32, 2, embed_dim=4, num_heads=(1,) * 4, num_classes=0, **four),
        "convnext": lambda: timm.models.ConvNeXt(dims=(4, 6, 8, 10), num_classes=0, **four),
        "resnet": lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], 5),
        "densenet": lambda: torchvision.models.DenseNet(2, (1, 1, 1, 1), 4, num_classes=5),
    }[kind]()
    backbone, x = bl.Backbone(network).eval(), torch.randn(3, 3, 32, 32)
    *frozen, block = (network.get_submodule(name) for name in find_blocks(network))
    last, weight = tokens.LastBlocks(backbone, frozen, x), list(block.parameters())[-1]
    assert last.suits(x)
    found, expected = last({name: each.float() for name, each in last.tokens(x).items()}), backbone(x)
    ours, theirs = (torch.autograd.grad(each[:, 0].sum(), weight)[0] for each in (found, expected))
    assert (found - expected).norm() < 0.02 * expected.norm()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_a_skip_connection_or_a_full_disk_makes_the_whole_network_run(
    pictures, small_cnn, always_better, monkeypatch, capsys
):
    class Skip(nn.Sequential):
        def forward(self, inputs):
            return torch.cat([super().forward(inputs), inputs.mean((2, 3))], 1)

    network, settings = small_cnn(), {"blocks": 1, "epochs": 2, "augment": False, "progress": True}
    kept = bl.tune_backbone(network, *pictures, **settings)
    assert "cannot be kept" not in capsys.readouterr().err
    bl.tune_backbone(Skip(*network), *pictures, **settings)
    assert "cannot be kept" in capsys.readouterr().err
    monkeypatch.setattr(tokens, "MOST_BYTES", 1000)
    whole = bl.tune_backbone(network, *pictures, **settings)
    assert "cannot be kept" in capsys.readouterr().err
    assert changed(network, whole.module) == ["1.0.weight", "1.0.bias", "1.1.weight", "1.1.bias"]
    steps = [(each.module[1][0].weight - network[1][0].weight).flatten() for each in (kept, whole)]
    assert torch.cosine_similarity(*steps, dim=0) > 0.9


def test_a_tuning_that_is_cut_short_resumes_to_the_same_weights(tiny_hub_model, always_better, monkeypatch, cache):
    x, y, backbone = (
        torch.randn(50, 3, 16, 16),
        torch.arange(50) % 2,
        bl.load_backbone(tiny_hub_model, features="layers"),
    )
    store, put, stored, written = checkpoint.Checkpoint.store, tokens.KeptTokens.put, [], []

    def store_and_stop(*given):
        stored.append(store(*given))
        if len(stored) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "store", store_and_stop)
    monkeypatch.setattr(tokens.KeptTokens, "put", lambda *given: written.append(put(*given)))
    with pytest.raises(KeyboardInterrupt):
        bl.tune_backbone(backbone, x, y, blocks=1, epochs=3)
    resumed, again = (bl.tune_backbone(backbone, x, y, blocks=1, epochs=3) for _ in range(2))
    assert (len(stored), len(written)) == (3, 3 * 5)  # Each epoch once, and three views of 40 items once.
    assert [path.suffix for path in (cache / "tuning").iterdir()] == [".safetensors"]
    monkeypatch.setenv("BAYES_LLCM_CACHE", str(cache / "other"))
    unbroken = bl.tune_backbone(backbone, x, y, blocks=1, epochs=3)
    assert changed(unbroken, resumed) == changed(unbroken, again) == [] != changed(unbroken, backbone)


def test_a_saved_model_holds_only_the_tuned_weights_and_knows_their_items(tiny_hub_model, always_better, tmp_path):
    x, y, backbone = torch.randn(30, 3, 16, 16), torch.arange(30) % 2, bl.load_backbone(tiny_hub_model)
    tuned = bl.tune_backbone(backbone, x, y, blocks=1)
    predictive = expected = bl.PosteriorPredictive(bl.SingleHead(tuned).fit(x, y))
    for folder in (tmp_path / "first", tmp_path / "again"):
        predictive.save(folder)
        predictive = bl.load(folder)
        stored = safetensors.torch.load_file(next(folder.glob("weights-*")))
        assert 0 < sum(name.startswith("members/backbone/") for name in stored) == len(changed(backbone, tuned)) <= 16
        assert torch.equal(predictive(x).logits, expected(x).logits)
        assert predictive.method.backbone.trained_on.tolist() == tuned.trained_on.tolist()
    next(backbone.parameters()).data += 1
    with pytest.raises(bl.InputError, match="weights are not those"):
        bl.load(tmp_path / "first", backbone)


@pytest.mark.parametrize("method", [bl.SingleHead, bl.LLCM])
def test_items_that_tuned_and_their_groups_choose_no_setting(method, pictures, small_cnn, always_better, monkeypatch):
    (x, y), groups, folds, held = pictures, np.arange(48) // 4, examples.held_out_folds, []
    tuned = bl.tune_backbone(small_cnn(), x[:42], y[:42], blocks=1, validation=(x[42:], y[42:]))
    monkeypatch.setattr(examples, "held_out_folds", lambda *given: held.extend(folds(*given)) or held)
    fitted = method(tuned).fit(x, y, groups=groups)
    assert np.flatnonzero(np.any(held, 0)).tolist() == [44, 45, 46, 47]
    with pytest.raises(bl.InputError, match="12 of the validation items trained the backbone"):
        method(tuned).fit(x[:30], y[:30], validation=(x[30:], y[30:]))
    with pytest.raises(bl.InputError, match="12 of these items trained the backbone"):
        bl.PosteriorPredictive(fitted).calibrate(x[30:], y[30:])
    held.clear()
    with pytest.warns(bl.ResultWarning, match="No item can be held out that did not train the backbone"):
        method(tuned).fit(x[:42], y[:42])


def test_points_tune_beside_a_few_whole_images(tiny_hub_model, reef, always_better):
    photos = [bl.ImageFile(path) for path in sorted((reef / "images").iterdir())[:10]]
    x = [patch_at(photo, place, (8,)) for photo in photos for place in ((9, 9, 0, 0), (50, 9, 0, 0), WHOLE)]
    tuned = bl.tune_backbone(bl.load_backbone(tiny_hub_model, features="layers"), x, [0, 1, 1] * 10, blocks=1)
    assert len(tuned.trained_on) == 2 * 8  # Two photos are held out whole.


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"blocks": 0}, "blocks"),
        ({"epochs": 1.5}, "epochs"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"groups": [0] * 48}, "held out"),
    ],
)
def test_bad_settings_are_named(settings, words, pictures, small_cnn):
    with pytest.raises(bl.InputError, match=words):
        bl.tune_backbone(small_cnn(), *pictures, **settings)


def test_a_loader_is_refused(pictures, small_cnn):
    with pytest.raises(bl.InputError, match="a tensor, a list or a Dataset"):
        bl.tune_backbone(small_cnn(), torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*pictures)))


@pytest.mark.slow
def test_in_fit_and_review_the_tuned_items_back_nothing(
    cli, reef, tiny_hub_model, always_better, monkeypatch, tmp_path
):
    folds, held = examples.held_out_folds, []
    monkeypatch.setattr(
        examples, "held_out_folds", lambda *given: held.append((given[4], folds(*given))) or held[-1][1]
    )
    settings = {"backbone": str(tiny_hub_model), "patch_size": (4, 8), "members": 10, "out": tmp_path / "model"}
    fitted = bl.fit_survey(reef / "annotations.csv", max_error=0.5, tune=True, epochs=1, **settings)
    model = bl.load(tmp_path / "model")
    items = SurveyModel(model).labelled_items()
    free = (items.splits == "train") & ~items.tuned
    assert items.tuned.sum() == len(model.method.backbone.trained_on) == 120
    assert set(items.splits[items.tuned]) == {"train"}
    assert not set(items.images[items.tuned]) & set(items.images[~items.tuned])
    assert (fitted.scores["cross-validation"].items, (items.splits == "calibration").sum()) == (free.sum(), 50)
    refitted = cross_fitting.cross_fit(model.method, items, None, id, refit=True).items
    for each in (items, refitted):  # A review doubts only the labels that have a held-out prediction.
        assert np.array_equal(~np.isnan(each.held_out_probs[:, 0]), free)
    assert held
    assert all(tuned.sum() == 120 and masks and not (tuned & np.any(masks, 0)).any() for tuned, masks in held)
    cli("predict", tmp_path / "model", reef / "images", "--points", 2, "--out", tmp_path / "p.csv")
    assert all(row["novelty"] for row in csv.DictReader((tmp_path / "p.csv").read_text("utf-8-sig").splitlines()))


@pytest.mark.slow
def test_compare_tunes_on_the_training_split_and_refuses_a_backbone_that_saw_more(pictures, small_cnn, always_better):
    x, y = pictures
    comparison = bl.compare((x, y), ["single-head"], backbone=small_cnn(), tune=True)
    assert comparison.data.tuned.tolist() == (comparison.data.splits == "train").tolist()
    with pytest.raises(bl.InputError, match=r"trained on .* of the validation or test items"):
        bl.compare((x, y), ["single-head"], backbone=bl.tune_backbone(small_cnn(), x, y, blocks=1))


@pytest.mark.slow
def test_two_processes_tune_as_one_does(cli, torchrun, reef, tmp_path, monkeypatch, cache):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 7, "num_attention_heads": 1}
    ViTModel(ViTConfig(image_size=16, patch_size=8, **sizes), add_pooling_layer=False).save_pretrained(tmp_path / "vit")
    ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path / "vit")
    monkeypatch.undo()  # Both in the precision that this machine has.
    flags = [
        "fit",
        reef / "annotations.csv",
        "--backbone",
        tmp_path / "vit",
        "--patch-size",
        8,
        "--method",
        "single-head",
    ]
    steps, start = [], bl.load_backbone(tmp_path / "vit").state_dict()
    for name, run in (("one", cli), ("two", lambda *given: torchrun("-m", "bayes_llcm", *given))):
        monkeypatch.setenv("BAYES_LLCM_CACHE", str(cache / name))
        run(*flags, "--tune", "--out", tmp_path / name)
        assert json.loads((tmp_path / name / "model.json").read_text())["model"]["about"]["scores"]
        (weights,) = map(safetensors.torch.load_file, (cache / name / "tuning").iterdir())
        steps.append(torch.cat([(weights[key] - start[key]).flatten() for key in sorted(weights)]))
    assert torch.cosine_similarity(*steps, dim=0) > 0.5  # Each process draws its own views.


def test_items_that_tuned_are_known_at_any_patch_size_and_for_any_method(always_better, tmp_path):
    (tmp_path / "a.png").write_bytes(b"any")
    patches = [
        patch_at(bl.ImageFile(tmp_path / "a.png"), (x, 9, 0, 0), (size,)) for x, size in [(9, 8), (9, 11), (7, 8)]
    ]
    first, resized, moved = fingerprints(patches)
    assert first == resized != moved
    x, y, network = torch.randn(90, 4), torch.arange(90) % 2, nn.Sequential(nn.Sequential(nn.Linear(4, 4)))
    tuned = bl.tune_backbone(network, x[:20], y[:20], epochs=1)
    assert changed(network, tuned.module)  # One step is enough to change it.
    splits = {"train": (x[30:60], y[30:60]), "validation": (x[60:], y[60:]), "test": (x[:30], y[:30])}
    with pytest.raises(bl.InputError, match="trained on 16 of the validation or test"):
        bl.compare(splits, {"frozen": bl.SingleHead(network), "tuned": bl.SingleHead(tuned)})
    with pytest.raises(bl.InputError, match="validation items trained the backbone"):
        bl.LLCM(tuned, train_backbone=True).fit(*splits["train"], validation=splits["test"])

    class Augmented(list):
        def __getitem__(self, row):
            return x[row] + torch.randn(4), y[row]

    with pytest.raises(bl.InputError, match="random augmentation"):
        bl.tune_backbone(network, torch.utils.data.Subset(Augmented(range(90)), range(90)))
