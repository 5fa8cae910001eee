"""No setting of the caller's torch changes a result, and each is as it was afterwards."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from torch import nn

import bayes_llcm as bl
from bayes_llcm._common.runtime import convolutions, standard_torch

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@contextmanager
def setting(change, value, default):
    change(value)
    try:
        yield
    finally:
        change(default)


STATES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "float64": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "default device": lambda: setting(torch.set_default_device, "meta", None),
    "device block": lambda: torch.device("meta"),
    "inference mode": torch.inference_mode,
    "no gradients": torch.no_grad,
    "matmul": lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
}


def state():
    probe = torch.empty(0)
    modes = torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return probe.dtype, probe.device, torch.get_float32_matmul_precision(), *modes


def results(x, y, backbone, folder):
    x, found = x.clone(), []  # The copy is made under the caller's settings, as their data would be.
    for method in (bl.LLCM(members=3, epochs=2), bl.MCDropout(backbone, 2, at="relu", train_backbone=True, epochs=1)):
        bl.PosteriorPredictive(method.fit(x, y)).calibrate(x + 0.1, y).save(folder)
        loaded = bl.load(folder, method.backbone)
        found += [next(loaded.batches(x)).logits, loaded.temperature, loaded.decide(loaded(x)).critical_k]
    return [*found, bl.extract_features(backbone, x)]


@pytest.mark.parametrize("name", STATES)
def test_fitting_predicting_loading_and_extracting(blobs, tmp_path, name):
    backbone = nn.Sequential(nn.Linear(6, 8), nn.ReLU())
    expected = results(*blobs, backbone, tmp_path / "model")
    with STATES[name]():
        before = state()
        found = results(*blobs, backbone, tmp_path / "model")
        assert state() == before
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize("name", STATES)
def test_members_see_the_defaults_and_the_caller_their_own_between_batches(blobs, name):
    default, seen = state(), []
    predictive = bl.PosteriorPredictive.from_function(lambda x: seen.append(state()) or x[None], batch_size=100)
    with STATES[name]():
        own = state()
        assert [state() for _ in predictive.batches(blobs[0])] == [own, own]
    assert seen == [(*default[:4], False, False)] * 3  # The first batch runs twice.


@pytest.mark.parametrize("name", ["autocast", "float64", "default device", "inference mode"])
def test_the_workflows(blobs, name):
    def run():
        predictive = bl.fit_survey((blobs[0] + 0.1, blobs[1]), bl.SingleHead(prior_scale=1)).predictive
        comparison = bl.compare(blobs, {"again": predictive})
        return bl.predict_survey(predictive, blobs[0])["confidence"].tolist(), comparison.table()["nll"].tolist()

    expected = run()
    with STATES[name]():
        assert run() == expected


def test_a_gpus_convolutions_are_exact_and_repeatable_only_during_a_call(monkeypatch):
    def rounds():
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cudnn, "benchmark", True)
    with standard_torch():
        assert (rounds(), cudnn.benchmark, cudnn.deterministic) == (False, False, True)
        with convolutions(tf32=True):
            assert rounds()
        assert not rounds()
    assert (cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic) == (True, True, False)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="This torch has one setting only.")
def test_convolutions_still_follow_torchs_general_precision_after_a_call():
    """In a new process, since a setting that was pinned once stays so."""
    program = """
import torch
from bayes_llcm._common.runtime import standard_torch
torch.cuda.is_available = lambda: True
torch.backends.fp32_precision = "ieee"
expected = torch.backends.cudnn.conv.fp32_precision
torch.backends.fp32_precision = "none"
with standard_torch():
    pass
torch.backends.fp32_precision = "ieee"
assert expected != "ieee" or torch.backends.cudnn.conv.fp32_precision == "ieee"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
