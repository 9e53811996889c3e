"""Maps for a list of files, with no store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np

from flows.engine.failures import NearlyAllFailed, describe, is_hopeless
from flows.engine.watchdog import DEADLINE, WorkerDied, end_worker, fatal_reason, watched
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

MOST_WORKERS = 8  # each may hold a whole photograph
BATCH = 32  # files at most

File = tuple[str, str]  # an image's URL, and its map's name


def detect_files(images: Sequence[str], out: str, method: str) -> dict[str, str]:
    """Write `<out>/<stem>.png` for each image. Returns the reasons of those that failed."""
    folder = Folder(out)
    names = _map_names(list(dict.fromkeys(map(absolute, images))))
    _refuse_to_replace(folder, names)
    _stage_of.cache_clear()  # a model's file may have changed since an earlier call
    _stage_of(method)
    files = list(names.items())
    if len(files) == 1:  # without workers, whose import would take a tenth of a second
        reasons = {0: _detect_batch(method, folder, files, deadline=None)[0]}
    else:
        reasons = _detect_on_workers(method, folder, files)
    return {without_secrets(files[row][0]): why for row, why in sorted(reasons.items()) if why}


def _detect_on_workers(method: str, out: Folder, files: Sequence[File]) -> dict[int, str | None]:
    from dask.task_spec import Task

    from flows.clusters.choice import workers_here
    from flows.engine.dispatch import dispatch
    from flows.engine.workers import Graph, Threads

    # A user's model may crash on one image, which must not cost the others.
    risky = parse_method(method)[0] not in METHODS
    workers = workers_here(len(files), seconds_each=0.005, risky=risky, most=MOST_WORKERS)
    deadline = None if isinstance(workers, Threads) else DEADLINE

    def graph_of(rows: np.ndarray, token: str) -> Graph:
        key, batch = ("detect", token), [files[row] for row in rows]
        return Graph({key: Task(key, partial(_detect_batch, method, out, batch, deadline))}, key)

    size = min(BATCH, len(files) // BATCH + 1)
    batches = np.split(np.arange(len(files)), range(size, len(files), size))
    reasons: dict[int, str | None] = {}
    fatal, deaths = fatal_reason(DEADLINE), 0
    with closing(workers):
        for rows, result in dispatch(workers, batches, graph_of, lambda *_: None):
            if isinstance(result, WorkerDied):
                result, deaths = [fatal], deaths + 1
            reasons.update(zip(rows.tolist(), result, strict=True))
            if is_hopeless(failed=deaths, out_of=len(reasons)):
                raise NearlyAllFailed(f"{deaths} of {len(reasons)} images failed alike: {fatal}")
    return reasons


@cache
def _stage_of(method: str) -> Stage:
    try:
        return build_method(method, IMAGE)
    except ValueError as error:
        raise BadSettings(str(error)) from error


def _detect_batch(
    method: str, out: Folder, files: Sequence[File], deadline: float | None
) -> list[str | None]:
    """Why each file failed, or None. Only a worker process, which may be ended, has a deadline."""
    stage = _stage_of(method)
    reasons: list[str | None] = []
    with watched(deadline) as renew:
        for url, name in files:
            renew()
            try:
                data = read_input(url)
                size = picture_size(data)
                saliency = full_size_map(working_image(data, size), stage, size)
            except (Exception, SystemExit) as error:  # a model may call sys.exit
                if deadline and isinstance(error, MemoryError):
                    end_worker()
                reasons.append(describe(error))
            else:
                out.write(name, encode_png(saliency, signed=True))
                reasons.append(None)
    return reasons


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
