"""Maps, cut-outs and other pictures for files and folders, with no store."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain
from pathlib import Path
from posixpath import splitext
from typing import Any, NamedTuple

import numpy as np

from flows.engine.failures import NearlyAllFailed, describe, is_hopeless
from flows.engine.watchdog import DEADLINE, WorkerDied, end_worker, fatal_reason, watched
from flows.errors import BadSettings
from flows.graph.exports import Export, Original, restyled
from flows.graph.working_image import working_image
from saliency_tasks.arrays import fitted_shape, long_side
from saliency_tasks.detection import map_of, matte_side, method_on, side_for
from saliency_tasks.models.devices import gpu_resources, on_gpu, uses_gpu
from saliency_tasks.pictures.crops import resampled
from saliency_tasks.pictures.style import Style
from saliency_tasks.registry import is_built_in
from saliency_tasks.stage import Stage
from storage.decoding import picture_size
from storage.decoding.encode import is_unchanged
from storage.folder import Folder, absolute
from storage.folder.inputs import read_input
from storage.folder.locations import file_name, is_url, split_name
from storage.folder.redaction import without_secrets

MOST_WORKERS = 8  # each may hold a whole photograph
BATCH = 32  # files at most
MOST_FILES = 100_000  # in a folder; a run resumes, and this does not

NO_OBJECT = "nothing stands out in it, so it has no cut-out"

File = tuple[str, str]  # an image's URL, and the stem of its pictures' names


class Wanted(NamedTuple):
    """What to make of each image, and where."""

    method: str
    out: Folder
    exports: Mapping[str, Export]  # by subfolder: "" or a kind with a slash
    resolution: int | str | None = None
    device: str = "cpu"

    @property
    def built(self) -> tuple[Stage, bool]:
        return _stage_of(self.method, self.resolution, self.device)

    def names(self, stem: str) -> list[str]:
        return [
            f"{subfolder}{stem}{'-' * bool(variety)}{variety}{export.extension}"
            for subfolder, export in self.exports.items()
            for variety in export.files()
        ]


def detect_files(
    images: Sequence[str],
    out: str | None,
    method: str,
    kinds: Sequence[str] = ("maps",),
    style: Mapping[str, Any] | None = None,
    *,
    resolution: int | str | None = None,
    device: str = "auto",
    note: Callable[[str], None] = lambda text: None,
) -> dict[str, str | None]:
    """Write the pictures of files and of folders' images. Returns why each failed, or None.

    One kind goes into `out` itself. Several kinds, or one with no `out`, get a folder each.
    """
    paths, unusable = _find(images, note)
    names = _stems(paths)
    _stage_of.cache_clear()  # a model's file may have changed since an earlier call
    stage, _ = _stage_of(method, resolution, device)
    look, side = restyled(Style(), style or {}), matte_side(method, stage)
    exports = {
        "" if out and len(set(kinds)) == 1 else f"{kind}/": Export.of(kind, look, matte_side=side)
        for kind in kinds
    }
    wanted = Wanted(method, Folder(out or "."), exports, resolution, device)
    files = list(names.items())
    _refuse_to_replace(wanted, names)
    if len(files) <= 1:  # without workers, whose import would take a tenth of a second
        reasons = dict(enumerate(_detect_batch(wanted, files, deadline=None)))
    else:
        reasons = _detect_on_workers(wanted, files)
    return unusable | {without_secrets(files[row][0]): why for row, why in sorted(reasons.items())}


def _detect_on_workers(wanted: Wanted, files: Sequence[File]) -> dict[int, str | None]:
    from dask.task_spec import Task

    from flows.clusters.choice import workers_here
    from flows.engine.dispatch import dispatch
    from flows.engine.workers import Graph, Threads, Workers

    # A user's model may crash on one image, which must not cost the others.
    risky = not is_built_in(wanted.method)
    stage, has_gpu = wanted.built
    if has_gpu and uses_gpu([stage], gpu_resources(1)):  # threads share the one loaded model
        workers: Workers = Threads(MOST_WORKERS)
    else:
        workers = workers_here(len(files), seconds_each=0.005, risky=risky, most=MOST_WORKERS)
    deadline = None if isinstance(workers, Threads) else DEADLINE

    def graph_of(rows: np.ndarray, token: str) -> Graph:
        key, batch = ("detect", token), [files[row] for row in rows]
        return Graph({key: Task(key, partial(_detect_batch, wanted, batch, deadline))}, key)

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
def _stage_of(method: str, resolution: int | str | None, device: str) -> tuple[Stage, bool]:
    try:
        long_side(resolution)
        return method_on(device, method, {})
    except ValueError as error:
        raise BadSettings(str(error)) from error


def _detect_batch(
    wanted: Wanted, files: Sequence[File], deadline: float | None
) -> list[str | None]:
    """Why each file failed, or None. Only a worker process, which may be ended, has a deadline."""
    reasons: list[str | None] = []
    with watched(deadline) as renew:
        for url, stem in files:
            renew()
            try:
                contents = pictures_of(read_input(url), wanted)
            except (Exception, SystemExit) as error:  # a model may call sys.exit
                if deadline and isinstance(error, MemoryError):
                    end_worker()
                reasons.append(describe(error))
            else:
                for name, content in zip(wanted.names(stem), contents, strict=True):
                    if content:
                        wanted.out.write(name, content)
                reasons.append(None if all(contents) else NO_OBJECT)
    return reasons


def pictures_of(data: bytes, wanted: Wanted) -> list[bytes]:
    original, exports = Original(lambda: data, picture_size(data)), wanted.exports.values()
    stage, has_gpu = wanted.built
    side = side_for(stage, wanted.resolution)
    if not side or max(original.size) <= side:
        image = original.photo().pixels
    elif max(original.size) <= 2 * side or not all(export.reads_original for export in exports):
        image = working_image(data, original.size, side)  # which gives the very map of a run
    else:  # one decoding serves the method and the pictures
        at_least = 2 * side if all(export.kind == "thumbnails" for export in exports) else None
        image = resampled(original.photo(at_least).pixels, fitted_shape(original.size, side))
    with on_gpu(has_gpu):
        saliency = map_of(stage, image, wanted.resolution)
    return [content for export in exports for content in export.draw(saliency, original)]


def _find(
    locations: Sequence[str], note: Callable[[str], None]
) -> tuple[dict[str, str], dict[str, str]]:
    """By their URLs: the images' names, and the problems that show in a listing already."""
    paths, problems = {}, {}
    for url in map(absolute, locations):
        is_on_disk = not is_url(url) and ".zip!/" not in url.lower()
        if is_on_disk and not Path(url).exists():
            raise BadSettings(f"there is no file or folder {url}")
        if not (is_on_disk and Path(url).is_dir()):
            paths[url] = file_name(*split_name(url))
            continue
        for row in _images_in(url, note):
            if row["image_problem"]:
                problems[f"{url}/{row['name']}"] = row["image_problem"]
            else:
                paths[row["image"]] = row["name"]
    return paths, problems


def _images_in(folder: str, note: Callable[[str], None]) -> list[dict[str, Any]]:
    """The same as a run finds there, under the same names."""
    from storage.datasets import Source, TooManyFiles  # which load Arrow

    try:
        found = Source(folder).scan(MOST_FILES)
    except TooManyFiles:
        raise BadSettings(f"{folder} is too large for detect: use `saliency run`") from None
    for text in found.findings.notes():
        note(text)
    return found.table.select(["name", "image", "image_problem"]).to_pylist()


def _stems(paths: Mapping[str, str]) -> dict[str, str]:
    """An image's extension stays where two names would otherwise collide."""
    stems = {url: splitext(path)[0] for url, path in paths.items()}
    uses = Counter(map(str.casefold, stems.values()))
    names = {url: paths[url] if uses[stem.casefold()] > 1 else stem for url, stem in stems.items()}
    taken: dict[str, str] = {}
    for url, name in names.items():
        if (other := taken.setdefault(name.casefold(), url)) != url:
            raise BadSettings(
                f"{without_secrets(other)} and {without_secrets(url)} would both become {name}.*: "
                "use `saliency run --save-maps` on a folder that holds both"
            )
    return names


def _refuse_to_replace(wanted: Wanted, stems: Mapping[str, str]) -> None:
    """Earlier pictures are known by their signature. Anything else may be the user's own work."""
    if Path((out := wanted.out).url).is_file():
        raise BadSettings(f"{out.url} is a file: give a folder for --out")
    inputs = cache(lambda: {Path(url).resolve() for url in stems})
    for name in chain.from_iterable(map(wanted.names, stems.values())):
        try:
            earlier = out.read(name)
        except FileNotFoundError:
            continue
        if Path(out.url, name).resolve() in inputs():
            raise BadSettings(
                f"a result would replace the image {out.url}/{name}: use another --out"
            )
        if not is_unchanged(earlier):
            raise BadSettings(
                f"a result would replace your {out.url}/{name}: move it, or use another --out"
            )
