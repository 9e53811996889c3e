"""How a user's callable is called: its parameters, the files that they name, and its errors."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from inspect import Parameter, isfunction, signature
from itertools import islice
from pathlib import Path
from traceback import extract_tb
from typing import Any, NamedTuple, cast

from saliency_tasks.arrays import Image, Map
from saliency_tasks.credentials import is_credential, raise_if_revealing, with_credentials
from saliency_tasks.models.devices import current_device
from saliency_tasks.models.framing import Framing, framing_from
from saliency_tasks.models.imports import is_users
from saliency_tasks.models.model import NETWORK_BATCH, Batches, Predictor, checked_map
from saliency_tasks.models.snapshot import SIZE_LIMIT, absolute
from saliency_tasks.registry.parameters import checked, defaults_of, from_text, refuse_unknown

BATCH = 16  # for `predict_batch`, unless its object has a `batch_size`
_FRAMING = list(defaults_of(framing_from))
_MOST_FILES = 256  # a larger folder holds data or results, rather than a model


class Call:
    """A model's name and parameters. `weights` is the one parameter that is known to be a path.

    Attributes:
        text: The parameters as a command line holds them, where 3 and "3" are the same.
    """

    def __init__(self, name: str, params: Mapping[str, Any]) -> None:
        params = with_credentials(name, params)
        self.name, self.weights = name, None
        if isinstance(params.get("weights"), str | Path):
            self.weights = absolute(params.pop("weights"))
            if not self.weights.exists():
                raise ValueError(f"the weights of the model {name} do not exist: {self.weights}")
        self.params = {key: str(v) if isinstance(v, Path) else v for key, v in params.items()}
        dump = partial(json.dumps, sort_keys=True)
        try:
            written = {key: v if isinstance(v, str) else dump(v) for key, v in self.params.items()}
        except TypeError as error:
            raise ValueError(f"the model {name} takes only JSON values: {error}") from None
        self.text = dump([written, self.weights is not None])

    def named_files(self) -> dict[str, list[Path]]:
        """The files of each other value that is a path. What is too large is left to the probes."""
        named, room = {}, SIZE_LIMIT // 2  # the rest is for the model's other files
        for text in _texts_in([v for key, v in self.params.items() if not is_credential(key, v)]):
            if os.path.exists(path := absolute(text)) and not Path.cwd().is_relative_to(path):  # noqa: PTH110
                files = files_in(path, _MOST_FILES)
                if files and (size := sum(file.stat().st_size for file in files)) <= room:
                    named[text], room = files, room - size
        return named

    def framing(self) -> Framing:
        """For a PyTorch module."""
        given = {key: value for key, value in self.params.items() if key in _FRAMING}
        return framing_from(**checked(self.name, framing_from, given))

    def bind(self, target: Any, paths: Mapping[str, str]) -> "Bound":
        """A class takes the parameters, and its instance the images. A function takes both.

        `paths` has the new place of each path among the parameters that lies elsewhere here.
        """
        is_class, has_batches = isinstance(target, type), hasattr(target, "predict_batch")
        if not (callable(target) or has_batches):
            raise ValueError(
                f"the model {self.name} is not callable: it is {type(target).__name__}"
            )
        given = self.params | ({"weights": str(self.weights)} if self.weights else {})
        if is_module(target) and not is_class:
            return self._bind_module(lambda: target, given, paths)
        if is_module(target) or makes_a_module(target, given):
            return self._bind_module(target, given, paths)
        owner = target
        if has_batches and not is_class:
            target = owner.predict_batch
        declared = _parameters(target)
        names = list(declared)
        self._refuse_unknown(given, declared, names if is_class else names[1:])  # after the image
        arguments = _arguments(given, declared, paths)
        with self.loading():
            if is_class:
                owner = target(**arguments)
                predict = owner.predict_batch if has_batches else owner
            else:
                predict = partial(target, **arguments)
        discreet = partial(_predict_discreetly, predict, arguments)
        if not has_batches:
            return Bound(partial(_map_of, discreet, self.name), None, _takes_device(declared))
        batch = max(1, int(getattr(owner, "batch_size", BATCH)))
        return Bound(Batches(partial(_maps_of, discreet, self.name), batch), batch, wants_gpu=True)

    def _bind_module(
        self, make: Callable[..., Any], given: Mapping[str, Any], paths: Mapping[str, str]
    ) -> "Bound":
        """What makes the module gets the parameters that it names, and any that are not ours."""
        from torch.nn import Module

        from saliency_tasks.models.pytorch import module_predictor

        declared, ours = _parameters(make), [*_FRAMING, "weights"]
        self._refuse_unknown(given, declared, [*declared, *ours])
        arguments, framing = _arguments(given, declared, paths), self.framing()
        own = {key: value for key, value in arguments.items() if key in declared or key not in ours}
        with self.loading():
            if not isinstance(module := make(**own), Module):
                raise TypeError("it takes no image, and returns no torch.nn.Module")
            weights = None if "weights" in own else arguments.get("weights")
            predict = module_predictor(module, weights, framing)
        return Bound(predict, NETWORK_BATCH, wants_gpu=True, is_module=True)

    def _refuse_unknown(
        self, given: Iterable[str], declared: Mapping[str, Parameter], known: Sequence[str]
    ) -> None:
        """Unless the callable takes any keyword."""
        if all(option.kind != option.VAR_KEYWORD for option in declared.values()):
            refuse_unknown(self.name, given, known)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn whatever the user's code raises into one line that says where."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = [
                frame for frame in extract_tb(error.__traceback__) if is_users(frame.filename)
            ]
            where = "".join(f" at {Path(f.filename).name}, line {f.lineno}" for f in frames[-1:])
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            refusal = ValueError(f"the model {self.name} did not load{where}: {cause}")
            raise_if_revealing(refusal, self.params)
            raise refusal from error


class Bound(NamedTuple):
    """A model that is ready for images. With a `batch`, it takes lists of at most that many."""

    predict: Predictor
    batch: int | None
    wants_gpu: bool
    is_module: bool = False  # whose images need the call's framing


def is_module(target: Any) -> bool:
    """Whether it is a PyTorch module, or its class, with no way of its own to take an image."""
    if not (torch := sys.modules.get("torch")):
        return False
    if isinstance(target, torch.nn.Module):
        target = getattr(target, "_orig_mod", target)  # inside the wrapper of `torch.compile`
    kind = target if isinstance(target, type) else type(target)
    if not issubclass(kind, torch.nn.Module) or hasattr(kind, "predict_batch"):
        return False
    return kind.__call__ is torch.nn.Module.__call__


def makes_a_module(target: Any, given: Mapping[str, Any]) -> bool:
    """Whether it is a function whose first parameter, if it has one, is no place for an image."""
    if not isfunction(target):
        return False
    first = next(iter(_parameters(target).values()), None)
    if first is None or first.kind == first.VAR_KEYWORD or first.name in given:
        return True
    return first.default not in (None, first.empty)


def _parameters(target: Any) -> Mapping[str, Parameter]:
    try:
        return signature(target).parameters
    except ValueError:  # compiled code
        return {}


def _takes_device(declared: Mapping[str, Parameter]) -> bool:
    """Any other default, such as "mps", is the model's own choice."""
    if not (option := declared.get("device")):
        return False
    return option.default in (None, option.empty) or str(option.default).startswith(("cpu", "cuda"))


def _arguments(
    given: Mapping[str, Any], declared: Mapping[str, Parameter], paths: Mapping[str, str]
) -> dict[str, Any]:
    device = {"device": current_device()} if _takes_device(declared) else {}
    return device | {k: _read(_relocated(v, paths), declared.get(k)) for k, v in given.items()}


def _map_of(predict: Predictor, name: str, image: Image) -> Map:
    # A copy, since the other methods read the same pixels.
    return checked_map(predict(image.copy()), image.shape[:2], name)


def _maps_of(predict: Predictor, name: str, images: list[Image]) -> list[Map]:
    maps = predict([image.copy() for image in images])
    if not isinstance(maps, Sized) or len(maps) != len(images):
        raise ValueError(f"predict_batch of the model {name} must give one map for each image")
    pairs = zip(cast(Sequence[Any], maps), images, strict=True)
    return [checked_map(each, image.shape[:2], name) for each, image in pairs]


def files_in(path: Path, most: int | None = None) -> list[Path]:
    """A file itself, or a folder's visible files (so no `.env`). Empty if it has over `most`."""
    found = list(islice(path.rglob("*"), most and most + 1)) if path.is_dir() else [path]
    return sorted(
        file
        for file in (() if most and len(found) > most else found)
        if file.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts)
    )


def _predict_discreetly(predict: Predictor, arguments: dict[str, Any], given: Any) -> Any:
    try:
        return predict(given)
    except (Exception, SystemExit) as error:
        # The caller may have bound a credential with `partial`.
        raise_if_revealing(error, getattr(predict, "keywords", arguments))
        raise


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)


def _relocated(value: Any, paths: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _relocated(item, paths) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_relocated(item, paths) for item in value)
    return paths.get(value, value) if isinstance(value, str) else value


def _read(value: Any, option: Parameter | None) -> Any:
    """Text as a number or boolean, unless the parameter wants text."""
    wants_text = option and (option.annotation in (str, "str") or type(option.default) is str)
    return from_text(value) if isinstance(value, str) and not wants_text else value
