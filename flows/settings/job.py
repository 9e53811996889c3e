"""The settings of a job. Relative paths become absolute as they are read."""

# Pydantic copies a mutable default.
# ruff: noqa: RUF012

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from flows.engine.watchdog import DEADLINE
from flows.settings.clusters import Scheduler, Slurm, Tls
from flows.settings.methods import Methods
from flows.settings.values import (
    DataLocation,
    Levels,
    Location,
    Name,
    Settings,
    one_or_more,
    refuse_unknown_keys,
)
from saliency_tasks.arrays import long_side, parse_resolution
from saliency_tasks.lighting import Light
from saliency_tasks.models.devices import Device
from saliency_tasks.pictures.style import KINDS, Style, listed
from saliency_tasks.registry import DEFAULT_METHOD
from storage.datasets import Columns

# Those of a data set that a job of only one may have as its own.
DATASET_KEYS = ("images", "masks", "image_column", "mask_column", "id_column")
STYLE_KEYS = tuple(field.name for field in fields(Style))


def _ratios(value: object) -> tuple[str, ...]:
    if not isinstance(value, Iterable):
        raise ValueError('crop: give aspect ratios such as ["1:1", "16:9"]')
    return listed(value)


def _kinds(value: object) -> tuple[str, ...]:
    for kind in listed(value):
        if kind not in (*KINDS, "boxes"):
            raise ValueError(f"unknown kind {kind!r}: use {', '.join(KINDS)} or boxes")
    return listed(value)


def _metrics(value: object) -> list[str]:
    from saliency_tasks.metrics.extras import metric_names

    if not isinstance(value, Iterable):
        raise ValueError('give metrics such as ["s_measure", "hce"]')
    return metric_names(value)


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


def _dataset(given: Any) -> Any:
    return {"images": given} if isinstance(given, str | os.PathLike) else given


class Job(Settings):
    datasets: Annotated[
        list[Annotated[DatasetSpec, BeforeValidator(_dataset)]],
        BeforeValidator(one_or_more),
        Field(min_length=1),
    ]
    methods: Methods = [DEFAULT_METHOD]  # type: ignore[list-item]
    light: Levels = [1.0]
    lighting: dict[str, Levels] = {}
    limit: PositiveInt | None = None
    resolution: Annotated[int | str, BeforeValidator(parse_resolution)] | None = None
    stretch: bool = True
    metrics: Annotated[list[str], BeforeValidator(_metrics)] = []
    breakdown: bool = False

    out: Location
    store: Location
    keep: Literal["scores", "stages", "pixels"] = "stages"
    save_maps: bool = False
    boxes: bool = False
    prune: bool = False
    export: Annotated[list[str], BeforeValidator(_kinds)] = []
    style: Style = Style()  # whose fields are keys of the job itself

    device: Device = "auto"
    workers: PositiveInt | None = None
    scheduler: Scheduler = None
    tls: Tls | None = None
    slurm: Slurm | None = None
    dashboard: bool = False
    deadline: PositiveFloat = DEADLINE
    batch_megabytes: PositiveFloat | None = None

    _keeps_job_file: bool = False  # it was read from the job file in its own output folder
    _has_default_out: bool = False

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        own = [key for key in cls.model_fields if key != "style"]
        refuse_unknown_keys(given, [*own, *DATASET_KEYS, *STYLE_KEYS])
        style = {key: given[key] for key in STYLE_KEYS if key in given}
        style |= {"crop": _ratios(given.get("crop", ())), "size": listed(given.get("size", ()))}
        return {key: given[key] for key in own if key in given} | {"style": style}

    @property
    def lights(self) -> list[Light]:
        kinds = [("gain", self.light), *self.lighting.items()]
        return list(dict.fromkeys(Light(kind, level) for kind, all in kinds for level in all))

    @property
    def long_side(self) -> int | None:
        """The most that built-in methods see, or None for no limit."""
        return long_side(self.resolution)

    @property
    def crop(self) -> list[str]:
        return list(self.style.crop)

    @property
    def exported(self) -> list[str]:
        """The kinds of picture to write. A size that no kind uses asks for thumbnails."""
        is_implied = bool(self.style.size) and not {"crops", "thumbnails"} & {*self.export}
        return [kind for kind in self.export if kind != "boxes"] + ["thumbnails"] * is_implied

    @property
    def has_boxes(self) -> bool:
        """Its table also says which pictures to distrust, and which were left out."""
        asking = {"boxes", "cutouts", "crops", "thumbnails"} & {*self.export}
        return bool(self.boxes or self.crop or self.style.size or asking)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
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
