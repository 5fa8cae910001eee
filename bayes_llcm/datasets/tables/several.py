"""What several tables say by where they are: each one's own folder of photos, its split, or its BIIGLE volume."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm.datasets.finding import Finder
from bayes_llcm.datasets.folders import SPLIT_NAMES
from bayes_llcm.datasets.tables.cells import Frame

_ABSOLUTE = re.compile(r"[/\\]|\w+:")


def folder_splits(paths: Sequence[Path]) -> dict[Path, str]:
    """Those of tables such as train/metadata.csv and test/metadata.csv. One such folder alone says nothing."""
    splits = {path: SPLIT_NAMES.get(path.absolute().parent.name.lower(), "") for path in paths}
    return splits if len(set(splits.values()) - {""}) > 1 else dict.fromkeys(paths, "")


def add_own_folders(frames: Sequence[Frame], paths: Sequence[Path], images: Path | None, rename: bool) -> None:
    """Adds `folder`: that of the row's table if its photo belongs there, and otherwise "".

    A name that repeats among such folders is a different photo in each. With `rename` it gets its folder's path,
    from the one that holds all the tables.
    """
    folders, splits = [path.absolute().parent.resolve() for path in paths], folder_splits(paths)
    if len(set(folders)) < 2:
        return
    finders = {each: Finder(each) for each in set(folders) if images is None or each.is_relative_to(images.resolve())}
    names = [pd.factorize(frame["image"]) for frame in frames]
    found = [
        {name for name in distinct if folder in finders and finders[folder].has(name)}
        for folder, (_, distinct) in zip(folders, names, strict=True)
    ]
    apart = [number for number, path in enumerate(paths) if found[number] or splits[path]]
    uses = Counter(name for _, name in {(folders[number], name) for number in apart for name in names[number][1]})
    shared = sum(all(each.is_relative_to(above) for each in folders) for above in (folders[0], *folders[0].parents))
    for number in apart:
        frame, folder, (codes, distinct) = frames[number], folders[number], names[number]
        repeats = np.array([uses[name] > 1 and not _ABSOLUTE.match(name) for name in distinct])
        is_own = np.array([name in found[number] for name in distinct]) | (repeats & (folder in finders))
        frame["folder"] = np.array(["", str(folder)], dtype=object)[is_own.astype(int)][codes]
        if rename:
            prefix = "".join(f"{part}/" for part in folder.parts[shared:])
            frame["image"] = np.where(repeats, prefix + distinct, distinct)[codes]


def add_volumes(frames: Sequence[Frame], names: Sequence[str]) -> None:
    """Makes each BIIGLE volume a group, if there are several. `names` are those of their files, such as 12-dive.csv.

    A report may have a file for each user or label tree, so files that share an image are one volume.
    """
    from scipy.cluster.hierarchy import DisjointSet  # Loading it takes 25 MB.

    volumes, first_with = DisjointSet(range(len(frames))), dict[str, int]()
    for number, frame in enumerate(frames):
        for image in set(frame.get("id image id", frame["image"])) - {""}:
            volumes.merge(first_with.setdefault(image, number), number)
    stems = Counter(Path(name).stem for name in names)
    for volume in volumes.subsets() if volumes.n_subsets > 1 else ():
        file = Path(names[min(volume)])
        # As two levels, so that a folder of photos which has only the volume's name is matched too.
        name = f"{file.parent.stem}/" * (stems[file.stem] > 1) + re.sub(r"^(\d+)-", r"\1/", file.stem)
        for number in volume:
            frames[number]["group"] = np.broadcast_to(np.array(name, dtype=object), len(frames[number]["line"]))
