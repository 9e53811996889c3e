"""Jobs from arguments and TOML files, and back."""

import inspect
import os
import re
import tomllib
from collections.abc import Mapping
from posixpath import dirname
from typing import Any

import tomli_w
from pydantic import ValidationError

from flows.errors import BadSettings
from flows.settings.job import Job, MethodSpec
from storage.folder import absolute, read_file

HEADER = "# The resolved settings of a saliency run. Each run writes this file again.\n"

_WHERE_TO_COMPUTE = {"workers", "scheduler", "slurm"}


def make_job(source: Any, /, *, data: Any = None, **settings: Any) -> Job:
    """A job from images, or from a job file whose settings those given here override.

    `data` is where a job file's relative paths to data sets start, if not at the file.
    """
    settings = {key: value for key, value in settings.items() if value is not None}
    if isinstance(source, str | os.PathLike) and str(source).lower().endswith(".toml"):
        return load_job(source, data=data, **settings)
    key = "images" if isinstance(source, str | os.PathLike) else "datasets"
    return _validate({key: source, **settings}, {"data": data and absolute(data)})


def load_job(location: str | os.PathLike[str], /, *, data: Any = None, **overrides: Any) -> Job:
    url = absolute(os.fspath(location))
    try:
        written = tomllib.loads(read_file(url).decode("utf-8-sig"))
    except FileNotFoundError:
        raise BadSettings(f"there is no job file at {url}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"{url} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        escapes = re.search(r"hex value|Unescaped|Illegal|scalar value", str(error))
        hint = ". Write paths with / or in 'single quotes'" if escapes else ""
        raise BadSettings(f"{url} is not valid TOML: {error}{hint}") from None
    written = {key.replace("-", "_"): value for key, value in written.items()}
    context = {"base": dirname(url), "data": data and absolute(data), "from_file": True}
    job = _validate(written, context, file=url)
    if not overrides:
        return job
    kept = {key: getattr(job, key) for key in job.model_fields_set}
    if "store" not in written:
        del kept["store"]  # it follows `out`
    if _WHERE_TO_COMPUTE & overrides.keys():
        kept = {key: value for key, value in kept.items() if key not in _WHERE_TO_COMPUTE}
        kept["tls"] = job.tls if "scheduler" in overrides else None
    if "masks" in overrides:
        if len(kept.pop("datasets")) > 1:
            raise BadSettings(f"{url} has several data sets: give each its masks there")
        kept["datasets"] = {**dict(job.datasets[0]), "masks": overrides.pop("masks")}
    return _validate({**kept, **overrides}, {})


def dump_job(job: Job) -> str:
    """TOML that reruns the job from anywhere."""
    settings = job.model_dump(exclude_none=True, exclude={"methods"})
    settings["methods"] = [_dump_method(spec) for spec in job.methods]
    return HEADER + tomli_w.dumps({key: value for key, value in settings.items() if value != {}})


def _dump_method(spec: MethodSpec) -> dict[str, Any]:
    params = {key: _plain(value) for key, value in spec.params.items() if value is not None}
    return {"name": spec.name, "method": _plain(spec.method), **params}


def _plain(value: Any) -> Any:
    """A callable is written as where it came from, which in a notebook cannot be found again."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if not callable(value):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    file = getattr(inspect.getmodule(value), "__file__", None)
    name = getattr(value, "__qualname__", type(value).__qualname__)
    home = file if file and value.__module__ != "__main__" else "notebook-or-script.py"
    return f"{home}:{name if name.isidentifier() else 'predict'}"


def _validate(settings: dict[str, Any], context: Mapping[str, Any], file: str = "") -> Job:
    where = f"{file}: " if file else ""
    if "images" in settings or "masks" in settings:
        if "datasets" in settings:
            raise BadSettings(f"{where}give images and masks inside each of the data sets")
        settings["datasets"] = {k: settings.pop(k) for k in ("images", "masks") if k in settings}
    settings.setdefault("out", f"runs/{_stem(file) if file else _first_name(settings)}")
    settings.setdefault("store", f"{str(settings['out']).rstrip('/')}/store")
    try:
        return Job.model_validate(settings, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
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
    return _stem(re.sub(r"/images/?$", "", absolute(str(images)))) if images else "job"


def _stem(url: str) -> str:
    name = url.rstrip("/").rpartition("/")[2]
    return re.sub(r"\.(toml|zip|csv|txt|parquet)$", "", name, flags=re.I) or "job"
