"""The settings of a job. Relative paths become absolute as they are read."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from glob import glob
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from flows.engine.watchdog import DEADLINE
from flows.settings.levels import parse_levels
from flows.settings.ready_maps import for_any_dataset, names_of
from saliency_tasks.arrays import long_side, parse_resolution
from saliency_tasks.boxes import parse_ratio
from saliency_tasks.lighting import Light
from saliency_tasks.models.devices import Device
from saliency_tasks.pictures.style import KINDS, Style, listed
from saliency_tasks.registry import (
    DEFAULT_METHOD,
    method_label,
    parse_method,
    with_paths_from,
)
from saliency_tasks.registry.text import label_with_folder, redact_params
from storage.datasets import Columns, Source
from storage.folder import absolute
from storage.folder.locations import is_url

READY_MAPS = "maps"  # the method whose maps are files in a folder
# Those of a data set that a job of only one may have as its own.
DATASET_KEYS = ("images", "masks", "image_column", "mask_column", "id_column")
PATH_HINT = "write paths with / or in 'single quotes'"


def _base(info: ValidationInfo, kind: str = "base") -> str:
    context = info.context or {}
    return context.get(kind) or context.get("base") or absolute(".")


def _location(value: object, info: ValidationInfo, kind: str = "base") -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("the path is empty")
    if not isinstance(value, str | os.PathLike):
        return value
    return absolute(_as_meant(os.fspath(value), info), _base(info, kind))


def _as_meant(path: str, info: ValidationInfo) -> str:
    """Job files written on Windows part folders with backslashes."""
    if not (info.context or {}).get("from_file"):
        return path
    if re.search(r"[\0-\x1f]", path):
        raise ValueError(f"the backslashes in {path!r} are TOML escapes: {PATH_HINT}")
    return path.replace("\\", "/")


def _plain_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\0-\x1f]", name):
        raise ValueError(f"{name!r} cannot name a folder: leave out slashes")
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Mapping | os.PathLike) or callable(value) else value


def parse_ratios(value: object) -> list[str]:
    texts = value.split(",") if isinstance(value, str) else value
    if not isinstance(texts, Iterable):
        raise ValueError('give aspect ratios such as ["1:1", "16:9"]')
    ratios = list(dict.fromkeys(str(text).replace(" ", "") for text in texts))
    for ratio in ratios:
        parse_ratio(ratio)
    return ratios


def _kinds(value: object) -> tuple[str, ...]:
    for kind in listed(value):
        if kind not in (*KINDS, "boxes"):
            raise ValueError(f"unknown kind {kind!r}: use {', '.join(KINDS)} or boxes")
    return listed(value)


def parse_metrics(value: object) -> list[str]:
    from saliency_tasks.metrics.extras import metric_names

    if not isinstance(value, Iterable):
        raise ValueError('give metrics such as ["s_measure", "hce"]')
    return metric_names(value)


Location = Annotated[str, BeforeValidator(lambda value, info: _location(value, info))]
DataLocation = Annotated[str, BeforeValidator(lambda value, info: _location(value, info, "data"))]
Name = Annotated[str, AfterValidator(_plain_name)]
Levels = Annotated[list[float], BeforeValidator(parse_levels)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                keys = [*cls.model_fields, *(DATASET_KEYS if cls is Job else ())]
                close = get_close_matches(key.lower(), keys, 1, 0.5)
                hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(keys)}"
                raise ValueError(f"unknown key {key!r}: {hint}")
        return given


class DatasetSpec(Settings):
    images: DataLocation
    masks: DataLocation | None = None
    name: Name | None = None  # by default, that of its folder
    part: tuple[NonNegativeInt, PositiveInt] | None = None  # start and stop, in name order
    image_column: str | None = None
    mask_column: str | None = None
    id_column: str | None = None

    @property
    def columns(self) -> Columns:
        return Columns(self.image_column, self.mask_column, self.id_column)


class MethodSpec(Settings):
    name: Name
    method: Any  # a name, a model's file, or a callable
    params: dict[str, Any] = Field({}, repr=False)  # they may hold credentials

    @property
    def shared_params(self) -> dict[str, Any]:
        """For a job file or a report. A folder of ready maps is a location like a data set's."""
        return self.params if self.method == READY_MAPS else redact_params(self.params)


def _dataset_names(info: ValidationInfo) -> list[str]:
    return [spec.name or Source(spec.images).name for spec in info.data.get("datasets", ())]


def _method(given: Any, info: ValidationInfo) -> Any:
    """From `"ocltp:superpixels=50"`, a callable, or `{method, name, **params}`."""
    if isinstance(given, MethodSpec):
        return given
    params = dict(given) if isinstance(given, Mapping) else {"method": given}
    if "method" not in params:
        raise ValueError('a method\'s table needs a key such as method = "ocltp"')
    method, name = params.pop("method"), params.pop("name", None)
    if isinstance(method, os.PathLike):
        method = os.fspath(method)
    if isinstance(method, str):
        method = _as_meant(method, info)
    if isinstance(params.get("weights"), str):
        params["weights"] = _as_meant(params["weights"], info)
    if isinstance(method, str) and method.startswith(f"{READY_MAPS}:"):
        method, params["folder"] = method.split(":", 1)
    if method == READY_MAPS:
        if list(params) != ["folder"]:
            raise ValueError("ready maps take one setting, their folder: maps:PATH")
        datasets = _dataset_names(info)
        folder = for_any_dataset(str(_location(params["folder"], info, "data")), datasets)
        name = name or names_of([folder], datasets)[0]
        return {"name": name, "method": method, "params": {"folder": folder}}
    if isinstance(method, str):
        method, inline = parse_method(method)
        params = {**inline, **params}
    elif not callable(method):
        raise ValueError(f"{method!r} is neither a method's name nor a callable")
    method, params = with_paths_from(_base(info), method, params)
    return {"name": name or method_label(method, params), "method": method, "params": params}


def _one_for_each_checkpoint(specs: list[MethodSpec]) -> list[MethodSpec]:
    """`weights=ckpt/*.pth` stands for a method for each file, with epoch 2 before epoch 10."""
    expanded = []
    for spec in specs:
        pattern = spec.params.get("weights")
        if not (isinstance(pattern, str) and re.search(r"[*?]", pattern)) or Path(pattern).exists():
            expanded.append(spec)
            continue
        if not (files := glob(pattern.replace("[", "[[]"), recursive=True)):  # noqa: PTH207
            raise ValueError(f"no file matches weights={pattern}")
        is_named = spec.name != method_label(spec.method, spec.params)
        stems = [Path(file).stem for file in files]
        for file in sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file)):
            params, path = {**spec.params, "weights": file}, Path(file)
            stem = path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}-{path.stem}"
            label = method_label(spec.method, {**params, "weights": stem + path.suffix})
            name = f"{spec.name}-{stem}" if is_named else label
            expanded.append(MethodSpec(name=name, method=spec.method, params=params))
    return expanded


def _told_apart(specs: list[MethodSpec]) -> list[MethodSpec]:
    """Models whose files have one name, as all of `fit`'s do, take their folders' names too."""
    counts = Counter(spec.name.casefold() for spec in specs)
    return [
        spec.model_copy(update={"name": label_with_folder(spec.method, spec.params)})
        if counts[spec.name.casefold()] > 1 and spec.name == method_label(spec.method, spec.params)
        else spec
        for spec in specs
    ]


def _maps_told_apart(specs: list[MethodSpec], info: ValidationInfo) -> list[MethodSpec]:
    """`HS/ECSSD` and `HS/DUTS-TE` are one method, and `HS/maps` and `RC/maps` are two."""
    specs = [s for at, s in enumerate(specs) if s.method != READY_MAPS or s not in specs[:at]]
    datasets, namesakes = _dataset_names(info), dict[str, dict[int, str]]()
    for at, spec in enumerate(specs):
        if spec.method == READY_MAPS and [spec.name] == names_of([spec.params["folder"]], datasets):
            namesakes.setdefault(spec.name.casefold(), {})[at] = spec.params["folder"]
    for folders in namesakes.values():
        for at, name in zip(folders, names_of(list(folders.values()), datasets), strict=True):
            specs[at] = specs[at].model_copy(update={"name": name})
    return specs


def _dataset(given: Any) -> Any:
    return {"images": given} if isinstance(given, str | os.PathLike) else given


class ClientAddress(str):
    """The scheduler's address of a user's Dask client. A job file or a copy has only the text."""

    client: Any

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _address(given: Any, as_text: Callable[[Any], str | None]) -> str | None:
    if not hasattr(given, "scheduler_info") or not hasattr(given, "submit"):
        return given if isinstance(given, ClientAddress) else as_text(given)
    if given.status != "running" or given.asynchronous:
        raise ValueError("the client is closed or asynchronous: give a running, plain one")
    address = ClientAddress(given.scheduler.address)
    address.client = given
    return address


class Tls(Settings):
    ca: Location
    cert: Location
    key: Location


def _memory(text: str) -> str:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT])(i?B)?", text.strip(), re.I)):
        raise ValueError(f'give a size with its unit, such as "8GB", not {text!r}')
    return f"{size[1]}{size[2].upper()}iB"  # SLURM's units are binary, however they are written


def _on_disk(location: str) -> str:
    if is_url(location):
        raise ValueError("give a folder that the nodes share with this machine, not a URL")
    return location


class Slurm(Settings):
    jobs: PositiveInt = 1
    cores: PositiveInt = 1  # per job, each with a worker process
    gpus: NonNegativeInt = 0  # per job, each of which takes one of those workers
    memory: Annotated[str, AfterValidator(_memory)] = "2GiB"  # per job
    walltime: Annotated[str, BeforeValidator(str)] = "01:00:00"  # TOML has bare times and minutes
    queue: str | None = None
    account: str | None = None
    interface: str | None = None  # on which the scheduler listens
    worker_interface: str | None = None
    directives: Annotated[list[str], BeforeValidator(_listed)] = []
    prologue: Annotated[list[str], BeforeValidator(_listed)] = []
    logs: Annotated[Location, AfterValidator(_on_disk), Field(validate_default=True)] = "slurm-logs"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.gpus > self.cores:
            raise ValueError("each GPU takes a core, and more to feed it: raise the cores")
        return self


class Job(Settings):
    datasets: Annotated[
        list[Annotated[DatasetSpec, BeforeValidator(_dataset)]],
        BeforeValidator(_listed),
        Field(min_length=1),
    ]
    methods: Annotated[
        list[Annotated[MethodSpec, BeforeValidator(_method)]],
        BeforeValidator(_listed),
        Field(min_length=1, validate_default=True),
        AfterValidator(_one_for_each_checkpoint),
        AfterValidator(_maps_told_apart),
        AfterValidator(_told_apart),
    ] = [DEFAULT_METHOD]  # type: ignore[list-item]
    light: Levels = [1.0]
    lighting: dict[str, Levels] = {}
    limit: PositiveInt | None = None
    resolution: Annotated[int | str, BeforeValidator(parse_resolution)] | None = None
    stretch: bool = True
    metrics: Annotated[list[str], BeforeValidator(parse_metrics)] = []
    breakdown: bool = False

    out: Location
    store: Location
    keep: Literal["scores", "stages", "pixels"] = "stages"
    save_maps: bool = False
    boxes: bool = False
    crop: Annotated[list[str], BeforeValidator(parse_ratios)] = []
    prune: bool = False
    export: Annotated[list[str], BeforeValidator(_kinds)] = []
    size: Annotated[list[str], BeforeValidator(listed)] = []
    picture_format: str | None = None
    quality: int | None = None
    background: str | None = None
    trim: bool = False
    zoom: bool = False
    pad: bool = False
    margin: float = Style.margin

    device: Device = "auto"
    workers: PositiveInt | None = None
    scheduler: Annotated[str | None, WrapValidator(_address)] = None
    tls: Tls | None = None
    slurm: Slurm | None = None
    dashboard: bool = False
    deadline: PositiveFloat = DEADLINE
    batch_megabytes: PositiveFloat | None = None

    _keeps_job_file: bool = False  # it was read from the job file in its own output folder
    _has_default_out: bool = False

    @property
    def lights(self) -> list[Light]:
        kinds = [("gain", self.light), *self.lighting.items()]
        return list(dict.fromkeys(Light(kind, level) for kind, all in kinds for level in all))

    @property
    def long_side(self) -> int | None:
        """The most that built-in methods see, or None for no limit."""
        return long_side(self.resolution)

    @property
    def style(self) -> Style:
        settings = {each.name: getattr(self, each.name) for each in fields(Style)}
        settings["crop"], settings["size"] = tuple(self.crop), tuple(self.size)
        return Style(**settings)

    @property
    def exported(self) -> list[str]:
        """The kinds of picture to write. A size that no kind uses asks for thumbnails."""
        is_implied = bool(self.size) and not {"crops", "thumbnails"} & {*self.export}
        return [kind for kind in self.export if kind != "boxes"] + ["thumbnails"] * is_implied

    @property
    def has_boxes(self) -> bool:
        """Its table also says which pictures to distrust, and which were left out."""
        asking = {"boxes", "cutouts", "crops", "thumbnails"} & {*self.export}
        return bool(self.boxes or self.crop or self.size or asking)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        _ = self.style  # which checks itself
        if not self.lights:
            raise ValueError("there is no light: give at least one level, such as light = 1")
        for key in ("out", "store"):
            if any(map(Path.is_file, (path := Path(getattr(self, key)), *path.parents))):
                raise ValueError(f"{key}: {path} is a file, or lies in one: give a folder")
        places = [key for key in ("workers", "scheduler", "slurm") if getattr(self, key)]
        if len(places) > 1:
            raise ValueError(f"{' and '.join(places)} each say where to compute: give one")
        if self.tls and not self.scheduler:
            raise ValueError("TLS files are for a running cluster: give its scheduler too")
        for name, count in Counter(spec.name.casefold() for spec in self.methods).items():
            if count > 1:
                raise ValueError(f"two methods are called {name!r}: drop one, or give it a name")
        return self
