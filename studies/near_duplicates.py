"""Whether `fit` is honest about the frames of a video, and leaves data without near-duplicates alone."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from common import plots, study
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.datasets.duplicates import scenes_of

Labelled = tuple[np.ndarray, np.ndarray]
# Each frame's side and its shifts across and down, as shares of the image's side, and its noise in grey levels.
FRAMES = (
    (0.9, 0, 0, 0),
    (0.9, 0.045, 0, 0),
    (0.9, -0.04, 0.045, 0),
    (1, 0, 0, 0),
    (0.78, 0, 0, 0),
    (0.9, 0, 0, 3),
    (0.9, 0, 0, 8),
)


@dataclass(frozen=True)
class Settings:
    classes: Annotated[int, "In the video, drawn at random."] = 12
    clips: Annotated[int, "Images of each class, which become seven frames each."] = 5
    members: Annotated[int, "Heads in the committee."] = 100
    max_error: Annotated[float, "The budget."] = 0.05
    backbone: Annotated[str, "For images."] = "facebook/dinov2-small"
    features: Annotated[Literal["layers", "final"], "The backbone's kind of features."] = "layers"
    others: Annotated[tuple[Path, ...], "More data sets to search for pictures of one scene."] = ()


BUDGETS = {
    "paper": Settings(),
    "laptop": Settings(classes=8),
    "smoke": Settings(3, 4, 3, 0.3, "two-block-cnn", "final"),
}
SEEDS = {"paper": 10}


def frames_of(picture: bl.ImageFile, picker: np.random.Generator) -> list[Image.Image]:
    image, frames = picture.decode(picture.read()).convert("RGB"), []
    for side, across, down, noise in FRAMES:
        corners = 0.5 + np.array([across, down] * 2) + side / 2 * np.array([-1, -1, 1, 1])
        pixels = np.asarray(image.resize(image.size, box=tuple(corners * (image.size * 2))))
        frames.append(Image.fromarray((pixels + picker.normal(0, noise, pixels.shape)).clip(0, 255).astype(np.uint8)))
    return frames


def write_video(run: study.Run[Settings], train: bl.Items) -> bl.Items:
    picker, (classes, sizes) = np.random.default_rng(run.seed), np.unique(train.labels, return_counts=True)
    for label in picker.permutation(classes[sizes >= run.settings.clips])[: run.settings.classes]:
        (folder := run.scratch / f"video-{run.seed}" / label).mkdir(parents=True)
        for row in picker.choice(np.flatnonzero(train.labels == label), run.settings.clips, replace=False):
            for place, frame in enumerate(frames_of(train.items[row], picker)):
                frame.save(folder / f"{row}-{place}.png")
    return bl.load_dataset(run.scratch / f"video-{run.seed}")


def outcome(run: study.Run[Settings], video: Any, others: Labelled) -> Result:
    """What `fit` says of the video, and what its model then does on other images of the same classes."""
    fitted = bl.fit_survey(video, max_error=run.settings.max_error, members=run.settings.members, **run.fitting)
    decision, threshold = fitted.predictive.decide(fitted.predictive(others[0])), fitted.predictive.threshold
    wrong, across = decision.label != others[1], fitted.scores.get("cross-validation across clumps")
    assert threshold is not None
    return {
        "said": fitted.scores["cross-validation"].accuracy,
        "across": across and across.accuracy.value,
        "accuracy": 1 - wrong.mean(),
        "accepted": decision.accepted.mean(),
        "wrong": wrong[decision.accepted].mean() if decision.accepted.any() else None,
    }


def counts(scenes: np.ndarray, clips: np.ndarray | None = None) -> Result:
    """Where the true `clips` are known, it also counts the joins that were missed, and those that are false."""
    sizes = np.bincount(scenes)
    found = {"pictures": len(scenes), "scenes": len(sizes), "largest": sizes.max()}
    if clips is None:
        return found
    pieces = len(set(zip(clips, scenes, strict=True)))
    return found | {"missed": pieces - len(set(clips)), "false": pieces - len(sizes)}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore")
    settings, data = run.settings, run.dataset("images")
    video = write_video(run, data.part("train"))
    clips, scenes = np.array([name.rpartition("-")[0] for name in video.names]), scenes_of(video.photos)
    order = np.random.default_rng(run.seed).permutation(len(video))
    found = {
        "The video": counts(scenes, clips),
        "The video, shuffled": counts(scenes_of([video.photos[row] for row in order]), clips[order]),
        Path(data.source).name: counts(scenes_of(data.photos)),
    }
    for path in settings.others:
        other = bl.load_dataset(path)
        photos = [other.photos[number] for number in np.unique(other.photo_of)]
        found[path.parent.name if other.provenance.kind == "tables" else path.stem] = counts(scenes_of(photos))
    tested = data[(data.splits == "test") & np.isin(data.labels, video.labels)]
    frames, x = (run.features(each, settings.backbone, features=settings.features).numpy() for each in (video, tested))
    # For pictures, `fit` takes the scenes as groups. Passing them saves a second pass of the backbone.
    inputs = {"Grouped by scene": (frames, video.labels, scenes), "Features alone": (frames, video.labels)}
    fits = {name: outcome(run, each, (x, tested.labels)) for name, each in inputs.items()}
    sizes = {"frames": len(video), "clips": len(video) // len(FRAMES), "others": len(tested)}
    return sizes | {"fits": fits, "found": found}


def tables(record: Result) -> dict[str, str]:
    header = ["Frames", "Accuracy, it says", "Across clumps", "Accuracy on others", "Accepted", "Wrong among accepted"]
    fits = [
        [name, number(row["said"]["value"], ".0%")]
        + [number(row[key], ".0%") for key in ("across", "accuracy", "accepted", "wrong")]
        for name, row in record["fits"].items()
    ]
    found = [
        [name, *(number(row.get(key), ",") for key in ("pictures", "scenes", "largest", "missed", "false"))]
        for name, row in record["found"].items()
    ]
    return {
        "Video": table(header, fits),
        "Found": table(["Data", "Pictures", "Scenes", "Largest scene", "Missed", "False"], found),
        "Settings": provenance(record),
    }


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(6.5, 1.2 + 0.45 * len(record["fits"])))
    axes, fits = figure.add_subplot(xlabel="Accuracy", xlim=(0, 1.02)), record["fits"]
    plots.dots(axes, {name: row["said"] for name, row in fits.items()}, -0.12, label="What it says")
    plots.dots(axes, {name: row["accuracy"] for name, row in fits.items()}, 0.12, label="On other images", marker="D")
    figure.legend(loc="outside upper center", ncols=2)
    return {"accuracy": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, seeds=SEEDS, data="Class folders of distinct images.")
