"""Maps for a few files, in this process."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from os import cpu_count
from pathlib import Path, PurePosixPath

from flows.engine.failures import describe
from flows.errors import BadSettings
from flows.pictures import working_image
from saliency_tasks.arrays import resize
from saliency_tasks.detection import IMAGE
from saliency_tasks.registry import build_method
from saliency_tasks.stage import compute
from storage.decoding import encode_png, is_signed_png, picture_size
from storage.folder import Folder, absolute, read_file


def detect_files(images: Sequence[str], out: str, method: str) -> dict[str, str]:
    """Write `<out>/<stem>.png` for each image. Returns the reasons of those that failed."""
    folder = Folder(out)
    names = _map_names(list(dict.fromkeys(map(absolute, images))), folder)
    _refuse_to_replace(folder, names.values())
    try:
        stage = build_method(method, IMAGE)
    except ValueError as error:
        raise BadSettings(str(error)) from error

    def detect_one(url: str) -> str | None:
        try:
            data = read_file(url)
            size = picture_size(data)
            saliency = resize(compute(stage, {IMAGE: working_image(data, size)}), size)
        except Exception as error:
            return describe(error)
        folder.write(names[url], encode_png(saliency, signed=True))
        return None

    pool = ThreadPoolExecutor(min(cpu_count() or 1, 8))
    try:
        reasons = zip(names, pool.map(detect_one, names), strict=True)
        return {url: reason for url, reason in reasons if reason}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _refuse_to_replace(out: Folder, names: Iterable[str]) -> None:
    """Earlier maps are known by their signature. Anything else may be a mask or a photograph."""
    if Path(out.url).is_file():
        raise BadSettings(f"{out.url} is a file: give a folder for --out")
    for name in names:
        with suppress(FileNotFoundError):
            if not is_signed_png(out.read(name)):
                raise BadSettings(
                    f"a map would replace your {out.url}/{name}: move it, or use another --out"
                )


def _map_names(urls: Sequence[str], out: Folder) -> dict[str, str]:
    """An image's extension stays where two maps would otherwise collide."""
    paths = {url: PurePosixPath(url) for url in urls}
    stems = Counter(path.stem.casefold() for path in paths.values())
    names = {
        url: f"{path.name if stems[path.stem.casefold()] > 1 else path.stem}.png"
        for url, path in paths.items()
    }
    taken: dict[str, str] = {}
    inputs = {Path(url).resolve() for url in urls}
    for url, name in names.items():
        if Path(url).is_dir():
            raise BadSettings(f"{url} is a folder: use `saliency run {url} --save-maps`")
        if "://" not in url and ".zip!/" not in url.lower() and not Path(url).exists():
            raise BadSettings(f"there is no file {url}")
        if Path(out.url, name).resolve() in inputs:
            raise BadSettings(f"a map would replace the image {out.url}/{name}: use another --out")
        if (other := taken.setdefault(name.casefold(), url)) != url:
            raise BadSettings(
                f"{other} and {url} would both become {name}: use `saliency run --save-maps`, "
                "which keeps subfolders apart"
            )
    return names
