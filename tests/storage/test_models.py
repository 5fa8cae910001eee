import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import bayes_llcm as bl
from bayes_llcm.storage import folder as storage

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
METHODS = {
    "llcm": partial(bl.LLCM, epochs=1, logit_norm=0.2, class_weights={1: 2.0}),
    "llcm-trained": partial(bl.LLCM, epochs=1, train_backbone=True),
    "anchored": partial(bl.AnchoredLLCM, prior_scale=1),
    "svi": partial(bl.LastLayerBNN, steps=5, prior_scale=1),
    "nuts": partial(bl.LastLayerBNN, inference="nuts", chains=2, warmup=10, draws=3, prior_scale=1),
    "dropout": partial(bl.MCDropout, epochs=1),
    "dropout-inside": partial(bl.MCDropout, epochs=1, at="blocks", noise="both"),
    "single": lambda backbone, members: bl.SingleHead(backbone, prior_scale=1),
    "full-bnn": partial(bl.FullBNN, epochs=1, svi_epochs=1),
    "ensemble": partial(bl.DeepEnsemble, epochs=1),
    "mmcd": partial(bl.MCDropoutEnsemble, networks=2, epochs=1, at="blocks"),
}


@pytest.fixture(scope="module")
def saved(blobs, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    bl.PosteriorPredictive(bl.SingleHead().fit(*blobs), temperature=1.5).save(path)
    return path


@pytest.mark.slow
def test_every_method_gives_the_same_stack_in_a_new_process(tiny_hub_model, tmp_path):
    x, y, expected = torch.randn(12, 3, 16, 16), torch.arange(12) % 3, {}
    torch.save(x, tmp_path / "x.pt")
    for name, make in METHODS.items():
        method = make(bl.load_backbone(tiny_hub_model), 4).fit(x, y, classes=[2, 0, 1])
        predictive = bl.PosteriorPredictive(method, "logits", 1.7)
        predictive.save(tmp_path / name)
        expected[name] = predictive(x)
    script = (
        "import sys, torch, bayes_llcm as bl\n"
        "for name in sys.argv[1:]: bl.load(name)(torch.load('x.pt')).save(name + '.stack')"
    )
    subprocess.run([sys.executable, "-c", script, *METHODS], cwd=tmp_path, check=True, capture_output=True)
    for name, stack in expected.items():
        loaded = bl.MemberStack.load(tmp_path / f"{name}.stack")
        assert (loaded.classes, loaded.average, loaded.temperature) == ((2, 0, 1), "logits", 1.7)
        torch.testing.assert_close(loaded.probs, stack.probs, atol=1e-5, rtol=0)
    assert {path.suffix for path in tmp_path.glob("*/[!.]*")} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", METHODS)
def test_a_backbone_of_ones_own_is_passed_again_and_the_model_saves_again(name, pictures, small_cnn, tmp_path):
    backbone = small_cnn()
    predictive = bl.PosteriorPredictive(METHODS[name](backbone, 4).fit(*pictures))
    predictive.save(tmp_path / "first")
    before = [each.clone() for each in backbone.state_dict().values()]
    bl.load(tmp_path / "first", backbone).save(tmp_path / "second")
    loaded = bl.load(tmp_path / "second", backbone)
    assert repr(loaded.method) == repr(predictive.method)
    assert torch.equal(loaded(pictures[0]).logits, predictive(pictures[0]).logits)
    assert all(map(torch.equal, before, backbone.state_dict().values()))


@pytest.mark.parametrize("name", ["single", "ensemble"])
def test_a_project_moves_with_its_backbone_and_holds_no_absolute_path(name, tiny_hub_model, tmp_path):
    backbone = bl.load_backbone(shutil.copytree(tiny_hub_model, tmp_path / "here/vit"))
    x, y = torch.randn(12, 3, 16, 16), torch.arange(12) % 3
    predictive = bl.PosteriorPredictive(METHODS[name](backbone, 2).fit(x, y))
    predictive.save(tmp_path / "here/model")
    assert tmp_path.name not in (tmp_path / "here/model/model.json").read_text()
    (tmp_path / "here").rename(tmp_path / "there")
    torch.testing.assert_close(bl.load(tmp_path / "there/model")(x).logits, predictive(x).logits)


def test_a_stored_model_finds_its_backbone_by_a_relative_path(project):
    """Its one head gives the first two features."""
    folder, x = project / "tests/stored/model-2", [project / "tests/stored/model-2/photo.png"]
    features = bl.extract_features(bl.load_backbone(folder / "backbone"), x)
    torch.testing.assert_close(bl.load(folder / "relative")(x).logits[0], features[:, :2])


def test_the_wrong_backbone_is_refused(pictures, small_cnn, tmp_path):
    backbone = small_cnn()
    bl.PosteriorPredictive(
        bl.SingleHead(bl.Backbone(backbone, lambda image: image), prior_scale=1).fit(*pictures)
    ).save(tmp_path / "m")
    for other, cause in (
        (None, "backbone=module"),
        (small_cnn(), "weights are not"),
        (nn.Sequential(*backbone, nn.GELU()), "layers"),
        (backbone, "transform"),
    ):
        with pytest.raises(bl.InputError, match=cause):
            bl.load(tmp_path / "m", other)


def test_a_loaded_committee_refits_and_loaded_chains_export(blobs, tmp_path):
    x, y = blobs
    committee, chains = bl.AnchoredLLCM().fit(x[:120], y[:120]), METHODS["nuts"](None, 4).fit(x, y)
    for name, method in (("committee", committee), ("chains", chains)):
        bl.PosteriorPredictive(method).save(tmp_path / name)
    refits = (
        bl.PosteriorPredictive(each.refit(x, y))(x).logits
        for each in (committee, bl.load(tmp_path / "committee").method)
    )
    assert torch.equal(*refits)
    original, loaded = (bl.to_arviz(each, x, y) for each in (chains, bl.load(tmp_path / "chains")))
    assert original.posterior["weight"].equals(loaded.posterior["weight"])
    assert original.sample_stats["lp"].equals(loaded.sample_stats["lp"])


@pytest.mark.parametrize("failing_write", [0, 1])
def test_a_failed_save_leaves_the_previous_model_whole(saved, blobs, tmp_path, monkeypatch, failing_write):
    path, writes, fsync = shutil.copytree(saved, tmp_path / "model"), iter(range(9)), os.fsync
    new = bl.PosteriorPredictive(bl.SingleHead(prior_scale=0.1).fit(*blobs))

    def full_disk(descriptor):
        if next(writes) == failing_write:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(bl.InputError, match="No space"):
        new.save(path)
    assert torch.equal(bl.load(path)(blobs[0]).mean(), bl.load(saved)(blobs[0]).mean())
    new.save(path)
    assert (bl.load(path).temperature, len(list(path.glob("*.safetensors"))), list(path.glob("*.partial"))) == (
        1,
        1,
        [],
    )


def test_a_folder_that_we_did_not_make_is_never_overwritten(saved, tmp_path):
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(bl.InputError, match="new or empty folder"):
        bl.load(saved).save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_newer_model_says_to_upgrade(saved, tmp_path):
    manifest = shutil.copytree(saved, tmp_path / "model") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": storage.FORMAT_VERSION + 1}))
    with pytest.raises(bl.InputError, match="Upgrade"):
        bl.load(manifest.parent)


@given(
    st.sampled_from(["*.json", "*.safetensors"]),
    st.floats(0, 1),
    st.integers(0, 50),
    st.binary(max_size=3) | st.just(b"7"),
)
def test_any_damage_gives_the_same_model_or_our_error(saved, blobs, pattern, place, length, noise):
    copy = shutil.copytree(saved, saved.with_name("damaged"), dirs_exist_ok=True)
    (path,) = copy.glob(pattern)
    content = path.read_bytes()
    start = int(place * len(content))
    path.write_bytes(content[:start] + noise + content[start + length :])
    try:
        loaded = bl.load(copy)
    except bl.InputError as error:
        assert str(copy) in str(error)
    else:
        assert torch.equal(loaded(blobs[0]).mean(), bl.load(saved)(blobs[0]).mean())
