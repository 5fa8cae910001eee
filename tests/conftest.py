import gc
import gzip
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

import bayes_llcm as bl
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The tests' tensors are small, and threads that compete with another job slow torch many times over.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# The libraries hold millions of objects, which each full collection would go through.
gc.set_threshold(100_000)

# A test is slow if it is marked so, lies in one of these files, or uses one of these fixtures.
SLOW_FILES = {"test_as_module.py", "test_certifying.py", "test_compare.py", "test_imports.py", "test_processes.py"}
SLOW_FIXTURES = {
    "browser",
    "from_wheel",
    "integrable",
    "marked_up",
    "nuts",
    "on_digits",
    "reef_model",
    "report",
    "site",
    "smoke",
    "torchrun",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in SLOW_FILES or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["BAYES_LLCM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYES_LLCM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def project():
    return Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def blobs():
    """Three overlapping classes in six features."""
    picker = np.random.default_rng(0)
    columns = np.arange(150) % 3
    x = 1.5 * np.eye(6)[columns] + picker.normal(size=(150, 6)) + 2
    return torch.tensor(x, dtype=torch.float32), np.array(["coral", "rock", "sand"])[columns]


@pytest.fixture(scope="session")
def pictures():
    """Images of 3 × 8 × 8, each brighter in the channel of its class."""
    y = torch.arange(48) % 3
    x = torch.rand(48, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    x[torch.arange(48), y] += 0.5
    return x, y


@pytest.fixture
def small_cnn():
    def block(inputs):
        return nn.Sequential(nn.Conv2d(inputs, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(inplace=True))

    return lambda: nn.Sequential(block(3), block(6), nn.AdaptiveAvgPool2d(2), nn.Flatten())


@pytest.fixture
def stack_and_labels():
    y = torch.randint(4, (300,))
    logits = 1.5 * nn.functional.one_hot(y) + torch.randn(300, 4) + 0.7 * torch.randn(9, 300, 4)
    return bl.MemberStack.from_logits(logits.double()), y.numpy()


@pytest.fixture(scope="session")
def class_folders():
    """Writes `count` noisy images for each class, each class in a colour of its own."""

    def write(root, classes=("coral", "sand"), count=10):
        picker = np.random.default_rng(list(root.name.encode()))
        for shade, label in enumerate(classes):
            (root / label).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                pixels = picker.integers(0, 120, (12, 12, 3)) + 130 * np.eye(3)[shade % 3]
                Image.fromarray(pixels.astype(np.uint8)).save(root / label / f"{number}.png")
        return root

    return write


@pytest.fixture(scope="session")
def tiny_hub_model(tmp_path_factory):
    """A Hugging Face ViT in a folder: the real loading path, with no download."""
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    folder = tmp_path_factory.mktemp("tiny-vit")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        ViTModel(ViTConfig(image_size=16, patch_size=8, **sizes), add_pooling_layer=False).save_pretrained(folder)
    ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def idx_folder(tmp_path_factory):
    """scikit-learn's digits in MNIST's four files."""
    folder, digits = tmp_path_factory.mktemp("idx"), load_digits()
    images = np.pad(digits.images.repeat(3, 1).repeat(3, 2) * 15, [(0, 0), (2, 2), (2, 2)])
    for prefix, rows in (("train", slice(300)), ("t10k", slice(300, 400))):
        for kind, values in (("images", images[rows]), ("labels", digits.target[rows])):
            header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
            content = gzip.compress(header + values.astype(np.uint8).tobytes())
            (folder / f"{prefix}-{kind}-idx{values.ndim}-ubyte.gz").write_bytes(content)
    return folder


@pytest.fixture(scope="session")
def benthicnet(tmp_path_factory):
    """A table in BenthicNet's layout: one data set unpacked, one in a tar under the downloader's names."""
    root, picker = tmp_path_factory.mktemp("benthicnet"), np.random.default_rng(0)
    lines = ["dataset,site,image,url,partition,substrate"]
    with tarfile.open(root / "Cte.tar", "w") as tar:
        for row in range(60):
            image = Image.fromarray((picker.integers(0, 120, (12, 12, 3)) + 130 * np.eye(3)[row % 2]).astype(np.uint8))
            if row < 30:
                dataset, site = "Bank", f"s{row // 6}"
                (root / dataset / site).mkdir(parents=True, exist_ok=True)
                image.save(root / dataset / site / f"{row}.v1.jpg")
            else:
                dataset, site = "Côte", f"dive:{row // 6}/é."
                image.save(root / "scratch.png")
                tar.add(root / "scratch.png", f"dive{row // 6}-/{row}.v1.png")
            lines.append(f"{dataset},{site},{row}.v1,,{'test' if row >= 48 else 'train'},[{row % 2}]")
    (root / "table.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return root / "table.csv"


@pytest.fixture(scope="session")
def benthicnet_checkpoint(tmp_path_factory):
    from torchvision.models import resnet50

    weights = {f"backbone.{name}": each for name, each in resnet50().state_dict().items() if not name.startswith("fc.")}
    others = {"momentum_backbone.conv1.weight": torch.zeros(64, 3, 7, 7), "projector.0.weight": torch.zeros(2, 2048)}
    path = tmp_path_factory.mktemp("checkpoint") / "rn50_epoch=599.ckpt"
    torch.save({"state_dict": weights | others, "epoch": 599}, path)
    return path


@pytest.fixture
def forbid_feature_pass(monkeypatch):
    """Once called, a backbone may see only the blank image with which loading checks its layers."""
    forward = Backbone.forward

    def blank_only(backbone, inputs):
        if inputs.any():
            pytest.fail("The backbone ran on the data.")
        return forward(backbone, inputs)

    return lambda: monkeypatch.setattr(Backbone, "forward", blank_only)


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def torchrun():
    """Runs a script or `-m module` as two processes on the loopback, and returns what they print."""

    def run(*arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
        loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
        environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
        command = [*launcher, *loopback, *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def reef(tmp_path_factory):
    """A CoralNet export: 4 dives of 5 photos of 10 points. Each photo is red on the left and green on the right."""
    root, picker = tmp_path_factory.mktemp("reef"), np.random.default_rng(0)
    (root / "images").mkdir()
    lines = ["Name,Row,Column,Label,Annotator"]
    for photo in range(20):
        name, pixels = f"dive{photo // 5}_{photo}.png", picker.integers(0, 120, (40, 60, 3))
        pixels[:, :30, 0] += 130
        pixels[:, 30:, 1] += 130
        Image.fromarray(pixels.astype(np.uint8)).save(root / "images" / name)
        for point in range(10):
            column = picker.integers(24) + 36 * (point % 2)
            label = "rare" if (photo, point) == (0, 0) else "=sand" if point % 2 else "éponge"
            lines.append(f"{name},{4 * point},{column},{label},Imported")
    (root / "annotations.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return root


@pytest.fixture(scope="session")
def reef_model(cli, reef, tiny_hub_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("reef-model") / "model"
    sizes = ["--patch-size", 4, "--patch-size", 8]
    cli("fit", reef / "annotations.csv", "--backbone", tiny_hub_model, *sizes, "--members", 20, "--out", out)
    return out


@pytest.fixture(params=["cuda", "mps"])
def accelerator(request):
    if not torch.get_device_module(request.param).is_available():
        pytest.skip(f"This machine has no {request.param} device.")
    return request.param
