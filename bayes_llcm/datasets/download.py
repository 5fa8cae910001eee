"""`download`: the images that a table gives as URLs. Nothing else in the package fetches them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from bayes_llcm._common.files import check_writable_folder, followed, write_bytes
from bayes_llcm._common.progress import progress_bar
from bayes_llcm.datasets.fetching import THREADS, Fetcher, FetchError
from bayes_llcm.datasets.finding import as_saved, name_parts
from bayes_llcm.datasets.reader import ReadOptions
from bayes_llcm.datasets.tables.layouts.benthicnet_files import as_downloaded, benthicnet_parts
from bayes_llcm.datasets.tables.placing import find_files
from bayes_llcm.datasets.tables.reading import read_tables
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.images import EXTENSIONS, ImageFile, UnreadableImage


@dataclass(frozen=True)
class Downloads:
    fetched: int
    present: int  # These were there already, and were skipped.
    failures: list[str]


def download(paths: Sequence[Path], images: Path, options: ReadOptions) -> Downloads:
    rows = read_tables(paths, {**options, "images": images}, labelled=False, carry=False).rows
    # Where the images are named by their addresses, a column url is that of web pages.
    rows["url"] = rows["image"].where(rows["image"].str.match("https?://", case=False), rows["url"])
    if not (rows["url"] != "").any():
        raise InputError(f"{paths[0]} has no URLs. Export it with point.media.path_best, or add a column named url.")
    rows = rows.drop_duplicates(["image", "group", "url"]).sort_values("url", ascending=False)
    is_repeat = rows.duplicated(["image", "group"])
    if (others := rows["image"][is_repeat & (rows["url"] != "")].unique()).size:
        warn(
            f"Images with several URLs, of which one is fetched: {len(others):,}, such as {others[0]}. "
            "If those are different photos, give them different names in the table."
        )
    rows = rows[~is_repeat].sort_index()
    if not images.is_dir():
        check_writable_folder(images)
        followed(images).mkdir(parents=True, exist_ok=True)
    photo_of, files = find_files(rows, images)
    wanted: dict[Path, str] = {}
    for row, photo in zip(rows.to_dict("records"), photo_of, strict=True):
        if isinstance(files[photo], str) and wanted.setdefault(target := images / _name(row), row["url"]) != row["url"]:
            raise InputError(
                f"Two URLs would both be saved as {target}. Give their images different names in the table."
            )
    for folder in {target.parent for target in wanted}:
        check_writable_folder(folder)
    failures, pool, fetcher = [], ThreadPoolExecutor(THREADS), Fetcher()
    try:
        with progress_bar("Downloading", len(wanted), "images", True) as bar:
            for failure in pool.map(partial(_save, fetcher), wanted.values(), wanted):
                failures += [failure] if failure else []
                bar.update()
    finally:
        fetcher.stopped.set()
        pool.shutdown(cancel_futures=True)
    present = sum(not isinstance(file, str) for file in files)
    return Downloads(len(wanted) - len(failures), present, failures)


def _name(row: dict[Any, Any]) -> PurePosixPath:
    """Where the finder will look. No part of it can lead out of the folder."""
    if row.get("dataset"):
        parts = [as_downloaded(part) for part in benthicnet_parts(row)]
    else:
        parts = [row["group"], *name_parts(row["image"])]
    safe = list(map(as_saved, parts))
    name, extension = (
        PurePosixPath(*filter(None, safe[:-1]), safe[-1] or "image"),
        PurePosixPath(name_parts(row["url"])[-1]).suffix,
    )
    if name.suffix.lower() in EXTENSIONS:
        return name
    return name.with_name(name.name + (extension if extension.lower() in EXTENSIONS else ".jpg"))


def _save(fetcher: Fetcher, url: str, target: Path) -> str:
    """Returns why it failed, or ""."""
    if not url.lower().startswith(("http://", "https://")):
        return f"{target.name}: {url!r} is not an http or https address"
    try:
        content = fetcher.fetch(url)
        ImageFile(url).decode(content, least_side=1)  # An error page or half an image must not pass for done.
    except UnreadableImage as fault:
        return f"{url}: {fault.cause}"
    except FetchError as error:
        return f"{url}: {error}"
    if target.exists() and not (target.is_file() and target.read_bytes() == content):
        return f"{url}: another file is at {target}, and is left as it is"
    write_bytes(target, content, tidy=False)
    return ""
