"""Maps for a list of files, with no store."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath

from flows.clusters.pools import failures_of, pool_for
from flows.engine.failures import describe
from flows.errors import BadSettings
from flows.graph.working_image import working_image
from saliency_tasks.detection import IMAGE, full_size_map
from saliency_tasks.registry import METHODS, build_method, parse_method
from saliency_tasks.stage import Stage
from storage.decoding import encode_png, picture_size
from storage.decoding.encode import is_unchanged_png
from storage.folder import Folder, absolute
from storage.folder.inputs import read_input
from storage.folder.locations import file_name, split_name
from storage.folder.redaction import without_secrets

MOST_CORES = 8  # each may hold a whole photograph


def detect_files(images: Sequence[str], out: str, method: str) -> dict[str, str]:
    """Write `<out>/<stem>.png` for each image. Returns the reasons of those that failed."""
    folder = Folder(out)
    names = _map_names(list(dict.fromkeys(map(absolute, images))))
    _refuse_to_replace(folder, names)
    _stage_of.cache_clear()  # a model's file may have changed since an earlier call
    _stage_of(method)
    cores = min(os.cpu_count() or 1, MOST_CORES)
    # A user's model may crash on one image, which must not cost the others.
    risky = len(names) > 1 and parse_method(method)[0] not in METHODS
    with pool_for(len(names), cores, seconds_each=0.005, risky=risky) as pool:
        calls = list(names.items())
        failed = failures_of(pool, partial(_detect_file, method, folder), calls)
    return {without_secrets(calls[place][0]): reason for place, reason in failed.items()}


@cache
def _stage_of(method: str) -> Stage:
    try:
        return build_method(method, IMAGE)
    except ValueError as error:
        raise BadSettings(str(error)) from error


def _detect_file(method: str, out: Folder, url: str, name: str) -> str | None:
    stage = _stage_of(method)
    try:
        data = read_input(url)
        size = picture_size(data)
        saliency = full_size_map(working_image(data, size), stage, size)
    except MemoryError:
        raise  # the pool replaces the worker
    except Exception as error:
        return describe(error)
    out.write(name, encode_png(saliency, signed=True))
    return None


def _map_names(urls: Sequence[str]) -> dict[str, str]:
    """An image's extension stays where two maps would otherwise collide."""
    paths = {url: PurePosixPath(file_name(*split_name(url))) for url in urls}
    stems = Counter(path.stem.casefold() for path in paths.values())
    names = {
        url: f"{path.name if stems[path.stem.casefold()] > 1 else path.stem}.png"
        for url, path in paths.items()
    }
    taken: dict[str, str] = {}
    for url, name in names.items():
        _refuse_unless_a_file(url)
        if (other := taken.setdefault(name.casefold(), url)) != url:
            raise BadSettings(
                f"{without_secrets(other)} and {without_secrets(url)} would both become {name}: "
                "use `saliency run --save-maps`, which keeps subfolders apart"
            )
    return names


def _refuse_unless_a_file(url: str) -> None:
    if "://" in url or ".zip!/" in url.lower() or (path := Path(url)).is_file():
        return
    if path.is_dir():
        raise BadSettings(f"{url} is a folder: use `saliency run {url} --save-maps`")
    if not path.exists():
        raise BadSettings(f"there is no file {url}")


def _refuse_to_replace(out: Folder, names: Mapping[str, str]) -> None:
    """Earlier maps are known by their signature. Anything else may be the user's own work."""
    if Path(out.url).is_file():
        raise BadSettings(f"{out.url} is a file: give a folder for --out")
    inputs = cache(lambda: {Path(url).resolve() for url in names})
    for name in names.values():
        try:
            earlier = out.read(name)
        except FileNotFoundError:
            continue
        if Path(out.url, name).resolve() in inputs():
            raise BadSettings(f"a map would replace the image {out.url}/{name}: use another --out")
        if not is_unchanged_png(earlier):
            raise BadSettings(
                f"a map would replace your {out.url}/{name}: move it, or use another --out"
            )
