import csv
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from bayes_llcm.survey.review.app import create_app
from bayes_llcm.survey.review.flow import open_review


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def exported(tmp_path):
    return lambda name="labels.csv": rows_of(max((tmp_path / "review/exports").iterdir()) / name)


@pytest.fixture(scope="session")
def survey(cli, tmp_path_factory):
    """A model with a guarantee, whose first three labels are flipped, and 1,500 new items with their true labels."""
    root, picker = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    columns = np.r_[[0, 0, 0], picker.integers(3, size=2997)]
    features = 2.2 * np.eye(6)[columns] + picker.normal(size=(3000, 6))
    features[:3, 0] += 3
    labels = np.array(["coral", "rock", "sand"])[np.r_[[1, 1, 1], columns[3:]]]
    splits = np.where(np.arange(1500) < 900, "train", "validation")
    np.savez(root / "labelled.npz", features=features[:1500], labels=labels[:1500], splits=splits)
    np.savez(root / "new.npz", features=features[1500:], names=[f"dive{row % 2}-{row}" for row in range(1500)])
    cli("fit", root / "labelled.npz", "--members", 5, "--max-error", 0.05, "--out", root / "model")
    return SimpleNamespace(root=root, features=features[1500:], truth=labels[1500:].tolist())


@pytest.fixture
def review(cli, survey, tmp_path, monkeypatch):
    """Opens a review as the command line does, and talks to it with no server."""
    plans, refitters = [], []
    monkeypatch.setattr(
        sys.modules["bayes_llcm.cli.review"], "serve", lambda settings, *_: plans.append(open_review(settings))
    )

    def opened(*flags, model=survey.root / "model", data=survey.root / "new.npz", seeded=True):
        cli("review", model, data, "--out", tmp_path / "review", *flags, *("--seed", 0) * seeded)
        client = (app := create_app(plans[-1], "token")).test_client()
        plan = plans[-1]
        refitters.append(refitter := app.extensions["refitter"])

        def call(action, status=200, **body):
            reply = client.post(f"/token/api/{action}", json={"queue": "review", "skipped": []} | body)
            assert reply.status_code == status, reply.text
            return reply.json

        def answer(items, label, **more):
            """As the Answer view would, from a tab that knows of no answer yet."""
            more = {"blind": any(plan.blind[item] for item in items)} | more
            return call("answer", items=[[int(item), None] for item in items], label=label, **more)

        def correct(items, label, **more):
            """As Browse would."""
            seen = [[int(item), getattr(plan.session.answers.get(item), "id", None)] for item in items]
            return call("answer", items=seen, label=label, new=True, **more)

        def browse(source=None, label=None, search="", page=0):
            return call("browse", source=source, label=label, search=search, page=page)

        def answer_all(items, truth=survey.truth):
            for label in {truth[item] for item in items}:
                answer([item for item in items if truth[item] == label], label, new=True)

        def settle():
            """The state once every refit that is due has ended."""
            while (state := call("state"))["refitting"]:
                refitter.wait()
            return state

        tools = {"call": call, "answer": answer, "answer_all": answer_all, "settle": settle}
        tools |= {"correct": correct, "browse": browse}
        return SimpleNamespace(plan=plan, session=plan.session, app=app, client=client, refitter=refitter, **tools)

    yield opened
    for plan, refitter in zip(plans, refitters, strict=True):
        refitter.wait()
        plan.session.store.close()


@pytest.fixture(scope="session")
def marked_up(cli, tiny_hub_model, tmp_path_factory):
    """A model of points whose classes look like markup and a formula, and new photos whose names do."""
    root, picker = tmp_path_factory.mktemp("marked-up"), np.random.default_rng(0)
    classes, lines = ["<img src=x onerror=alert(1)>", "=1+1"], ["Name,Row,Column,Label"]
    for folder in ("old", "new"):
        (root / folder).mkdir()
        for photo in range(6):
            pixels = picker.integers(0, 120, (40, 60, 3))
            pixels[:, :30, 0] += 130
            Image.fromarray(pixels.astype(np.uint8)).save(root / folder / f"=&amp;{photo}.png")
    for photo, row, side in np.ndindex(6, 5, 2):
        lines.append(f"=&amp;{photo}.png,{8 * row},{10 + 40 * side},{classes[side]}")
    (root / "old/points.csv").write_text("\n".join(lines) + "\n")
    flags = ["--backbone", tiny_hub_model, "--patch-size", 8, "--members", 10]
    cli("fit", root / "old/points.csv", *flags, "--out", root / "model")
    return SimpleNamespace(model=root / "model", photos=root / "new", table=root / "old/points.csv", classes=classes)


@pytest.fixture(scope="session")
def crowded(cli, tiny_hub_model, tmp_path_factory):
    """A model of 33 classes with names of very different lengths, and 160 new photos from two dives."""
    root, picker = tmp_path_factory.mktemp("crowded"), np.random.default_rng(0)
    classes = ["crab", *(f"{number:02} " + "branching erect sponge " * (number % 5) + "bed" for number in range(32))]
    colours = picker.integers(30, 200, (33, 3))
    old = [(f"old/{label}/{number}.png", column) for column, label in enumerate(classes) for number in range(4)]
    for name, column in old + [(f"new/dive{number % 2}/{number}.png", number % 33) for number in range(160)]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((colours[column] + picker.integers(0, 50, (12, 12, 3))).astype(np.uint8)).save(root / name)
    cli("fit", root / "old", "--backbone", tiny_hub_model, "--members", 4, "--out", root / "model")
    return {"model": root / "model", "data": root / "new"}


@pytest.fixture
def server(marked_up, tmp_path):
    """Starts the real command."""
    processes = []

    def start(*flags):
        flags = ["--out", tmp_path / "review", "--no-browser", *flags]
        arguments = [sys.executable, "-m", "bayes_llcm", "review", marked_up.model, marked_up.photos, *flags]
        processes.append(process := subprocess.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, text=True))
        return process, next(line.split()[1] for line in process.stdout if line.startswith("Open "))

    yield start
    for process in processes:
        process.kill()
        process.communicate()
