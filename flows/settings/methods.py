"""A job's methods, and the names that they get in tables and folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from glob import glob
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from flows.settings.ready_maps import for_any_dataset, names_of
from flows.settings.values import Name, Settings, base_folder, location, one_or_more, with_slashes
from saliency_tasks.registry import method_label, parse_method, with_paths_from
from saliency_tasks.registry.text import label_with_folder, redact_params
from storage.datasets import Source

READY_MAPS = "maps"  # the method whose maps are files in a folder
# Names a method in its text. A model may have a parameter `name`, but none can have this one.
AS = "as"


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
    if isinstance(method, str | os.PathLike):
        method = with_slashes(os.fspath(method), info)
    elif not callable(method):
        raise ValueError(f"{method!r} is neither a method's name nor a callable")
    if isinstance(params.get("weights"), str):
        params["weights"] = with_slashes(params["weights"], info)
    if isinstance(method, str) and method.partition(":")[0] == READY_MAPS:
        return _ready_maps(method, name, params, info)
    method, written = parse_method(method)
    params = written | params
    written_name = params.pop(AS, None)
    method, params = with_paths_from(base_folder(info), method, params)
    name = name or written_name or method_label(method, params)
    return {"name": name, "method": method, "params": params}


def _ready_maps(
    text: str, name: str | None, params: dict[str, Any], info: ValidationInfo
) -> dict[str, Any]:
    """From `maps:FOLDER`, or from a table with a `folder`."""
    text, _, written_name = text.partition(f":{AS}=")
    if text != READY_MAPS:
        params["folder"] = text.partition(":")[2]
    if list(params) != ["folder"]:
        raise ValueError("ready maps take one setting, their folder: maps:PATH")
    datasets = _dataset_names(info)
    folder = for_any_dataset(str(location(params["folder"], info, "data")), datasets)
    name = name or written_name or names_of([folder], datasets)[0]
    return {"name": name, "method": READY_MAPS, "params": {"folder": folder}}


def _has_default_name(spec: MethodSpec) -> bool:
    return spec.name == method_label(spec.method, spec.params)


def _one_for_each_checkpoint(specs: list[MethodSpec]) -> list[MethodSpec]:
    return [each for spec in specs for each in _checkpoints(spec)]


def _checkpoints(spec: MethodSpec) -> list[MethodSpec]:
    """`weights=ckpt/*.pth` stands for a method for each file, with epoch 2 before epoch 10."""
    pattern = spec.params.get("weights")
    if not (isinstance(pattern, str) and re.search(r"[*?]", pattern)) or Path(pattern).exists():
        return [spec]
    if not (files := glob(pattern.replace("[", "[[]"), recursive=True)):  # noqa: PTH207
        raise ValueError(f"no file matches weights={pattern}")
    stems, specs = Counter(Path(file).stem for file in files), []
    for file in sorted(files, key=_with_padded_numbers):
        params, path = {**spec.params, "weights": file}, Path(file)
        stem = path.stem if stems[path.stem] == 1 else f"{path.parent.name}-{path.stem}"
        label = method_label(spec.method, {**params, "weights": stem + path.suffix})
        name = label if _has_default_name(spec) else f"{spec.name}-{stem}"
        specs.append(MethodSpec(name=name, method=spec.method, params=params))
    return specs


def _with_padded_numbers(text: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), text)


def _maps_told_apart(specs: list[MethodSpec], info: ValidationInfo) -> list[MethodSpec]:
    """`HS/ECSSD` and `HS/DUTS-TE` are one method, and `HS/maps` and `RC/maps` are two."""
    specs = [s for at, s in enumerate(specs) if s.method != READY_MAPS or s not in specs[:at]]
    datasets = _dataset_names(info)
    namesakes: dict[str, dict[int, str]] = defaultdict(dict)  # their folders, by place in the list
    for at, spec in enumerate(specs):
        if spec.method == READY_MAPS and [spec.name] == names_of([spec.params["folder"]], datasets):
            namesakes[spec.name.casefold()][at] = spec.params["folder"]
    for folders in namesakes.values():
        for at, name in zip(folders, names_of(list(folders.values()), datasets), strict=True):
            specs[at] = specs[at].model_copy(update={"name": name})
    return specs


def _models_told_apart(specs: list[MethodSpec]) -> list[MethodSpec]:
    """Models whose files have one name, as all of `fit`'s do, take their folders' names too."""
    counts = Counter(spec.name.casefold() for spec in specs)
    return [
        spec.model_copy(update={"name": label_with_folder(spec.method, spec.params)})
        if counts[spec.name.casefold()] > 1 and _has_default_name(spec)
        else spec
        for spec in specs
    ]


Methods = Annotated[
    list[Annotated[MethodSpec, BeforeValidator(_method)]],
    BeforeValidator(one_or_more),
    Field(min_length=1, validate_default=True),
    AfterValidator(_one_for_each_checkpoint),
    AfterValidator(_maps_told_apart),
    AfterValidator(_models_told_apart),
]
