"""Jobs from arguments and TOML files, and back."""

import inspect
import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from posixpath import dirname
from typing import Any

import tomli_w
from pydantic import ValidationError

from flows.errors import BadSettings
from flows.results.layout import JOB_FILE, TABLE
from flows.results.origins import is_own, origins_of
from flows.settings.job import DATASET_KEYS, Job
from flows.settings.methods import MethodSpec
from flows.settings.values import PATH_HINT
from flows.settings.withheld import restore, withhold
from storage.datasets.data_files import without_pattern
from storage.datasets.tables import PARTS, is_table, write_catalogue
from storage.folder import Folder, absolute, read_file
from storage.folder.locations import is_url, without_query
from storage.folder.redaction import short_hash, without_secrets

HEADER = "# The resolved settings of a saliency run."

_WHERE_TO_COMPUTE = {"workers", "scheduler", "slurm"}


def make_job(source: Any, /, *, data: Any = None, **settings: Any) -> Job:
    """A job from images, or from a job or job file whose settings those given here override.

    `data` is where a job file's relative paths to data sets start, if not at the file.
    """
    settings = {key: value for key, value in settings.items() if value is not None}
    if isinstance(source, Job):
        return _overridden(source, settings, store_follows=source.store == f"{source.out}/store")
    if isinstance(source, str | os.PathLike) and _is_job_file(str(source)):
        return load_job(source, data=data, **settings)
    if is_table(source):
        return _job_of_table(source, settings)
    key = "images" if isinstance(source, str | os.PathLike) else "datasets"
    if not isinstance(source, str | os.PathLike | Mapping | Sequence):
        raise BadSettings("give the path of a folder of images; for an array, use `detect`")
    job = _validate({key: source, **settings}, {"data": data and absolute(data)})
    return job if "out" in settings else _apart(job, store_follows="store" not in settings)


def _job_of_table(table: Any, settings: dict[str, Any]) -> Job:
    """The table becomes a catalogue in the output folder, since workers and reruns need a file."""
    folder = Folder(settings.setdefault("out", "runs/table")) / TABLE
    job = _validate({"images": f"{folder.url}/{PARTS}", **settings}, {})
    write_catalogue(table, job.datasets[0].columns, folder)
    return job


def _is_job_file(location: str) -> bool:
    return without_query(location).lower().endswith(".toml")


def load_job(location: str | os.PathLike[str], /, *, data: Any = None, **overrides: Any) -> Job:
    url = absolute(os.fspath(location))
    written = restore(_parse(read_job_file(url), url), without_secrets(url), strictly=True)
    context = {"base": dirname(without_query(url)), "data": data and absolute(data)}
    job = _validate(written, {**context, "from_file": True}, file=without_secrets(url))
    job = _overridden(job, overrides, store_follows="store" not in written)
    if data and "out" not in written | overrides:  # one job file serves several data sets
        job = _apart(job, store_follows="store" not in written | overrides)
    job._keeps_job_file = _real(url) == _real(f"{job.out}/{JOB_FILE}")
    return job


def recorded_job(text: str, url: str) -> Job:
    """A finished run's settings, from `dump_job`. Reading its results needs no secret."""
    return _validate(restore(_parse(text, url), url, strictly=False), {}, file=url)


def read_job_file(url: str) -> str:
    try:
        return read_file(url).decode("utf-8-sig")
    except FileNotFoundError:
        raise BadSettings(f"there is no job file at {without_secrets(url)}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"{without_secrets(url)} is not UTF-8 text: save it as UTF-8") from None


def _parse(text: str, url: str) -> dict[str, Any]:
    try:
        return {key.replace("-", "_"): value for key, value in tomllib.loads(text).items()}
    except tomllib.TOMLDecodeError as error:
        message = f"{without_secrets(url)} is not valid TOML: {error}{_hint(text, error)}"
        raise BadSettings(message) from None


def _real(location: str) -> str:
    return location if is_url(location) else os.path.realpath(location)


def _apart(job: Job, *, store_follows: bool) -> Job:
    """The job with a default output folder that holds no results of other data."""
    images = [dataset.images for dataset in job.datasets]
    runs, _, name = job.out.rpartition("/")
    folders = [Folder(f"{runs}/{each}") for each in _folder_names(name, images)]
    own = (folder for folder in folders if is_own(folder, images))
    unused = (folder for folder in folders if not origins_of(folder))
    out = next(chain(own, unused), folders[-1]).url
    job = job.model_copy(
        update={"out": out, "store": f"{out}/store" if store_follows else job.store}
    )
    job._has_default_out = True
    return job


def _folder_names(name: str, images: Sequence[str]) -> list[str]:
    """The plainest first: `photos`, `clientB-photos`, and `photos` with a hash."""
    *_, above, last = ["", *without_query(images[0]).removesuffix("/images").split("/")]
    telling = re.sub(r"[^\w.-]", "", above if _stem(last) == name else last).lstrip(".")
    unique = short_hash(without_secrets(" ".join(images)))[1:9]
    return [name, f"{telling}-{name}", f"{name}-{unique}"]


def _hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    """The likely cause, from the line at which the parser stopped."""
    number = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    if re.search("[\u2018\u2019\u201c-\u201e]", line):
        return ': replace its curly quotes with plain ones (")'
    if "\\" in line:
        return f": {PATH_HINT}"
    if odd := re.search(r"[^\t\r -~\w]", line):
        return f": that line holds the character U+{ord(odd[0]):04X}"
    return ": text needs quotes, and true and false are lower case" if "value" in str(error) else ""


def _overridden(job: Job, overrides: dict[str, Any], *, store_follows: bool) -> Job:
    if not overrides:
        return job
    kept = {key: getattr(job, key) for key in job.model_fields_set}
    kept |= asdict(kept.pop("style"))
    if store_follows:
        del kept["store"]
    if "images" in overrides:
        raise BadSettings("a job's images cannot be overridden: change them in the job")
    if _WHERE_TO_COMPUTE & overrides.keys():
        kept = {key: value for key, value in kept.items() if key not in _WHERE_TO_COMPUTE}
        kept["tls"] = job.tls if "scheduler" in overrides else None
    if own := {key: overrides.pop(key) for key in DATASET_KEYS if key in overrides}:
        if len(kept.pop("datasets")) > 1:
            raise BadSettings(f"the job has several data sets: give each its {min(own)} there")
        kept["datasets"] = {**dict(job.datasets[0]), **own}
    changed = _validate({**kept, **overrides}, {})
    if changed.out == job.out:
        changed._keeps_job_file = job._keeps_job_file
        changed._has_default_out = job._has_default_out
    return changed


def dump_job(job: Job) -> str:
    """TOML that reruns the job from anywhere. It holds no secret, and never asks to delete."""
    settings = job.model_dump(exclude_none=True, exclude={"methods", "prune"})
    settings |= settings.pop("style")
    settings["methods"] = [_dump_method(spec) for spec in job.methods]
    shared = withhold({key: value for key, value in settings.items() if value != {}})
    return f"{HEADER}\n{tomli_w.dumps(shared)}"


def _dump_method(spec: MethodSpec) -> dict[str, Any]:
    params = {key: _plain(value) for key, value in spec.shared_params.items() if value is not None}
    method = _plain(spec.method)
    # A model's own parameters of these names would be read back as the table's keys.
    if written := [f"{key}={params.pop(key)}" for key in ("name", "method") if key in params]:
        method = f"{method}:{','.join(written)}"
    return {"name": spec.name, "method": method, **params}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if callable(value):
        return _origin(value)
    if hasattr(value, "tolist"):  # from NumPy
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _origin(model: Callable[..., Any]) -> str:
    """Where to find a callable again. One from a notebook, or a lambda, gets a placeholder."""
    module, name = inspect.getmodule(model), getattr(model, "__name__", "")
    file = getattr(module, "__file__", None)
    if file and model.__module__ != "__main__" and getattr(module, name, None) is model:
        return f"{file}:{name}"
    return "notebook-or-script.py:predict"


def _validate(settings: dict[str, Any], context: Mapping[str, Any], file: str = "") -> Job:
    where, settings = f"{file}: " if file else "", dict(settings)
    if own := {key: settings.pop(key) for key in DATASET_KEYS if key in settings}:
        if "datasets" in settings:
            what = "images and masks" if own.keys() & {"images", "masks"} else "the columns"
            raise BadSettings(f"{where}give {what} inside each of the data sets")
        settings["datasets"] = own
    settings.setdefault("out", f"runs/{_stem(file) if file else _first_name(settings)}")
    settings.setdefault("store", f"{str(settings['out']).rstrip('/')}/store")
    try:
        return Job.model_validate(settings, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str) and part != "style")
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            hint = 'images = "FOLDER"' if key.startswith("datasets") else "it"
            message = f"this is missing: add {hint}"
        elif first["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, not {first['input']!r}"
        raise BadSettings(f"{where}{key}: {message}" if key else where + message) from None


def _first_name(settings: Mapping[str, Any]) -> str:
    datasets = settings.get("datasets")
    images = datasets.get("images") if isinstance(datasets, Mapping) else None
    if not images:
        return "job"
    return _stem(re.sub(r"/images/?$", "", without_query(absolute(str(images)))))


def _stem(url: str) -> str:
    name = without_query(without_pattern(url)).rstrip("/").rpartition("/")[2]
    return re.sub(r"\.(toml|zip|csv|txt|parquet|jsonl|tar)$", "", name, flags=re.I) or "job"
