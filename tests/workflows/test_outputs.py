"""Nothing that we write costs anyone their work."""

import json
import os
import shutil
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

import bayes_llcm as bl
from bayes_llcm.comparison import stacks
from bayes_llcm.datasets.download import download
from bayes_llcm.datasets.fetching import Fetcher
from bayes_llcm.inference.sgd.checkpoint import Checkpoint, TrainingState
from bayes_llcm.survey import predict as predicting

posix = pytest.mark.skipif(os.name != "posix", reason="It needs pipes, symlinks and owners.")
FORMATS = [["csv"], ["label-studio"], ["coralnet", "--machine-labels", "all"]]
STACK = bl.MemberStack.from_logits(torch.arange(12.0).reshape(2, 3, 2))


@pytest.fixture(scope="module")
def features(blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    np.savez(folder / "f.npz", features=blobs[0], labels=blobs[1])
    bl.fit_survey(folder / "f.npz", members=3, out=folder / "model")
    return folder


@pytest.fixture
def predict(cli, features):
    return lambda out, *flags, **status: cli(
        "predict", features / "model", features / "f.npz", "--out", out, *flags, **status
    )


@pytest.fixture
def meanwhile(monkeypatch):
    """Has a function called while `predict` is at work."""
    columns = predicting.predicted_columns
    return lambda act: monkeypatch.setattr(predicting, "predicted_columns", lambda *given: (act(), columns(*given))[1])


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form[0])
def test_only_our_unedited_file_is_replaced(cli, reef, reef_model, tmp_path, meanwhile, form):
    out = tmp_path / "out"
    arguments = ["predict", reef_model, reef / "images", "--sample", 2, "--out", out, "--format", *form]
    cli(*arguments, "--points", 1)
    cli(*arguments, "--points", 2)
    ours = out.read_bytes()
    out.write_bytes(ours.replace(b"dive", b"Dive", 1))
    cli(*arguments, "--points", 2, "--overwrite")
    assert out.read_bytes() == ours
    meanwhile(pytest.fail)
    for edited in (ours.replace(b"sand", b"rock", 1), ours.replace(b"\n", b",note\n"), b"my notes"):
        assert edited != ours
        out.write_bytes(edited)
        assert "--overwrite" in cli(*arguments, status=2).stderr
        assert out.read_bytes() == edited


def test_a_file_without_a_checksum_is_not_replaced(predict, tmp_path):
    predict(tmp_path / "a.csv")
    shutil.copy(tmp_path / "a.csv", tmp_path / "copy.csv")
    assert "--overwrite" in predict(tmp_path / "copy.csv", status=2).stderr


@pytest.mark.parametrize("existed", [False, True])
def test_an_edit_during_the_run_and_the_new_rows_are_both_kept(predict, tmp_path, meanwhile, existed):
    predict(tmp_path / ("p.csv" if existed else "other.csv"))
    meanwhile(lambda: (tmp_path / "p.csv").write_text("mine"))
    assert "p.new.csv" in predict(tmp_path / "p.csv", status=2).stderr
    assert (tmp_path / "p.csv").read_text() == "mine"
    assert len((tmp_path / "p.new.csv").read_bytes().splitlines()) == 151


@posix
def test_a_symlink_and_a_files_permissions_stay(predict, features, tmp_path):
    for name in ("p.csv", "stack", "model"):
        (tmp_path / name).symlink_to(tmp_path / "drive" / name)
    predict(tmp_path / "p.csv")
    (tmp_path / "drive/p.csv").chmod(0o600)
    predict(tmp_path / "drive/p.csv", "--k", 50)
    predict(tmp_path / "p.csv", "--k", 0)
    STACK.save(tmp_path / "stack")
    bl.load(features / "model").save(tmp_path / "model")
    assert all((tmp_path / name).is_symlink() for name in ("p.csv", "stack", "model"))
    assert stat.S_IMODE((tmp_path / "drive/p.csv").stat().st_mode) == 0o600
    assert b"review" not in (tmp_path / "drive/p.csv").read_bytes()
    assert len(bl.MemberStack.load(tmp_path / "drive/stack")) == 3
    assert (tmp_path / "drive/model/model.json").is_file()


@posix
def test_a_link_to_an_input_is_refused_even_with_overwrite(predict, features, tmp_path):
    for target in (features / "f.npz", features / "model/model.json"):
        (link := tmp_path / f"{target.stem}.csv").symlink_to(target)
        assert "one of the inputs" in predict(link, "--overwrite", status=2).stderr


@posix
def test_a_named_pipe_gets_the_content_and_stays_a_pipe(predict, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for number, write in enumerate((predict, STACK.save)):
        write(file := tmp_path / f"file{number}")
        with ThreadPoolExecutor() as pool:
            received = pool.submit(pipe.read_bytes)
            try:
                write(pipe)
            except BaseException:
                pipe.write_bytes(b"")  # Frees the reader.
                raise
        assert (received.result(), pipe.is_fifo()) == (file.read_bytes(), True)


@posix
def test_standard_output_gets_the_rows_alone_and_keeps_what_it_held(predict, tmp_path, capfdbinary):
    predict(tmp_path / "p.csv")
    (tmp_path / "stdout").symlink_to("/dev/stdout")
    os.write(1, b"before\n")
    result = predict(tmp_path / "stdout")
    assert capfdbinary.readouterr().out == b"before\n" + (tmp_path / "p.csv").read_bytes()
    assert (result.stdout, "Wrote" in result.stderr) == ("", True)


@contextmanager
def not_root():
    """Root may write anywhere."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@posix
def test_an_unwritable_place_is_found_before_the_work(blobs, features, meanwhile, monkeypatch):
    model, (x, y) = bl.load(features / "model"), blobs
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter pytest's own folder.
        (folder := Path(name)).chmod(0o777)
        bl.predict_survey(model, x, out=folder / "locked/ours.csv")
        bl.predict_survey(model, x, out=folder / "read-only.csv")
        model.save(folder / "model")
        bl.compare(blobs, ["single-head"], out=folder / "comparison")
        (folder / "urls.csv").write_text("image,url\na.png,http://127.0.0.1/a.png")
        bl.inspect_dataset(folder / "urls.csv", columns={"label": "url"})  # Another user may be unable to import.
        monkeypatch.setattr(Fetcher, "fetch", lambda *_: pytest.fail("It started to download."))
        for path in ("locked", "read-only.csv", "model", "comparison"):
            (folder / path).chmod(0o555)
        meanwhile(pytest.fail)
        monkeypatch.setattr(bl.SingleHead, "fit", lambda *_, **__: pytest.fail("It started to fit."))
        with not_root():
            for out in ("locked/ours.csv", "locked/new/p.csv", "read-only.csv", "read-only.csv/p.csv", "x" * 300, "."):
                with pytest.raises(bl.InputError, match="Cannot write"):
                    bl.predict_survey(model, x, out=folder / out, overwrite=True)
            for out in ("locked", "locked/new"):
                with pytest.raises(bl.InputError, match="Cannot write"):
                    download([folder / "urls.csv"], folder / out, {})
            for out in ("locked/new", "model"):
                with pytest.raises(bl.InputError, match="Cannot write"):
                    bl.fit_survey((x, y), "single-head", out=folder / out)
            for out in ("locked/new", "comparison"):
                with pytest.raises(bl.InputError, match="Cannot write"):
                    bl.compare(blobs, ["single-head"], out=folder / out)


def test_saving_keeps_a_copy_of_an_edited_manifest_and_of_a_file_that_is_no_stack(features, tmp_path, recwarn):
    model, folder = bl.load(features / "model"), tmp_path / "model"
    for _ in range(2):
        model.save(folder)
        STACK.save(tmp_path / "stack")
    assert not recwarn.list
    noted = json.dumps(json.loads((folder / "model.json").read_text()) | {"note": "mine"})
    for path, save in ((folder / "model.json", lambda _: model.save(folder)), (tmp_path / "notes.json", STACK.save)):
        path.write_text(noted)
        with pytest.warns(bl.ResultWarning, match="kept as"):
            save(path)
        assert path.with_suffix(".kept.json").read_text() == noted


@pytest.mark.parametrize("setting", [{"drop_labels": ["sand"]}, {"level": 1}])
def test_predict_refuses_what_was_settled_by_the_fit(features, setting):
    with pytest.raises(bl.InputError, match=f"{min(setting)} is settled"):
        bl.predict_survey(features / "model", features / "f.npz", **setting)


def test_an_extension_that_belies_the_content_is_mentioned(cli, features, tmp_path):
    for name, is_said in (("p.xlsx", True), ("p.JSON", True), ("p.csv", False), ("p.txt", False)):
        said = cli("predict", features / "model", features / "f.npz", "--out", tmp_path / name).stderr
        assert ("will hold CSV" in said) == is_said


def test_clearing_the_cache_spares_the_users_own_checkpoints(cli, cache):
    for name in ("mine", "0f" * 16):
        STACK.save(cache / f"checkpoints/{name}.safetensors")
    cli("cache", "--clear")
    assert [path.stem for path in cache.glob("*/*")] == ["mine"]


def test_a_comparison_keeps_a_copy_of_each_edited_file(blobs, tmp_path):
    bl.compare(blobs, ["single-head"], out=tmp_path)
    comparison = bl.compare(blobs, ["single-head"], out=tmp_path)
    assert not list(tmp_path.glob("*.kept*"))
    names = ["metrics.json", "posterior.nc", "report.html", "splits.csv"]
    for name in names:
        (tmp_path / name).write_text(name)
    own = {split: comparison.stacks("single-head", split) for split in ("validation", "test")}
    with pytest.warns(bl.ResultWarning, match="kept as"):
        comparison.add("mine", **own)
    comparison.remove("mine")
    assert [path.read_text() for path in sorted(tmp_path.glob("*.kept*"))] == names


@pytest.mark.parametrize("flag", [["--url-prefix", "/photos/"], ["--seed", 3]], ids=lambda flag: flag[0])
def test_a_flag_that_changes_nothing_is_refused(predict, tmp_path, flag):
    assert "Warning" not in predict(tmp_path / "p.csv", "--seed", 3, "--sample", 5).stderr
    assert f"{flag[0]} changes nothing" in predict(tmp_path / "p.csv", *flag, status=2).stderr


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="It reads Linux's list of mapped files.")
def test_nothing_that_we_hand_out_maps_a_file_that_we_may_replace(blobs, features, tmp_path, monkeypatch):
    def mapped():
        return [line for line in Path("/proc/self/maps").read_text().splitlines() if str(tmp_path) in line]

    network = torch.nn.Linear(3, 2)
    optimizer, checkpoint = torch.optim.Adam(network.parameters()), Checkpoint(tmp_path, "a")
    network(torch.ones(3)).sum().backward()
    optimizer.step()
    checkpoint.store(network, optimizer, TrainingState(1, 1, 0.5, network.state_dict()))
    STACK.save(tmp_path / "stack")
    monkeypatch.setattr(stacks, "LARGE_BYTES", 0)
    comparison = bl.compare(blobs, ["single-head"], out=tmp_path / "comparison")
    held = [
        checkpoint.restore(network, optimizer).best_weights,
        bl.MemberStack.load(tmp_path / "stack"),
        bl.load(shutil.copytree(features / "model", tmp_path / "model")).classes,
        comparison.stacks("single-head"),
    ]
    assert all(map(len, held))
    assert mapped() == []
    held.append(stacks.KeptStack.in_file(tmp_path / "stack", "").load())
    assert mapped()  # The check does see a mapping.
