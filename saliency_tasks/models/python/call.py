"""How a user's callable is called: its parameters, and the errors of getting that far."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, signature
from itertools import islice
from pathlib import Path
from traceback import extract_tb
from typing import Any, TypeAlias

from saliency_tasks.arrays import Image
from saliency_tasks.credentials import is_credential, raise_if_revealing, with_credentials
from saliency_tasks.models.files import SIZE_LIMIT, absolute, is_users
from saliency_tasks.models.model import Predictor
from saliency_tasks.registry.parameters import from_text, unknown_parameter

Locate: TypeAlias = Callable[[Path], Path]
"""Says where one of the user's paths lies in this process: in place, or in a copy."""

_MOST_FILES = 256  # a larger folder holds data or results, rather than a model


@dataclass(frozen=True)
class Call:
    """A model's name and parameters. `weights` is the one parameter that is known to be a path."""

    name: str
    params: Mapping[str, Any]
    weights: Path | None

    @classmethod
    def of(cls, name: str, params: Mapping[str, Any]) -> "Call":
        params, weights = with_credentials(name, params), None
        if isinstance(params.get("weights"), str | Path):
            weights = absolute(Path(params.pop("weights")).expanduser())
            if not weights.exists():
                raise ValueError(f"the weights of the model {name} do not exist: {weights}")
        params = {key: str(v) if isinstance(v, Path) else v for key, v in params.items()}
        try:
            json.dumps(params)
        except TypeError as error:
            raise ValueError(f"the model {name} takes only JSON values: {error}") from None
        return cls(name, params, weights)

    def as_text(self) -> str:
        """The parameters as a command line holds them, where 3 and "3" are the same."""
        written = {
            key: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
            for key, value in self.params.items()
        }
        return json.dumps([written, self.weights is not None], sort_keys=True)

    def named_files(self) -> dict[str, list[Path]]:
        """The files of each parameter's value that is a path, such as a `checkpoint`.

        What is too large to be sent to the workers is left to the probes.
        """
        shared = [value for key, value in self.params.items() if not is_credential(key, value)]
        named, room = {}, SIZE_LIMIT // 2  # the rest is for the model's other files
        for text in _texts_in(shared):
            files = _files_at(text)
            if files and (size := sum(file.stat().st_size for file in files)) <= room:
                named[text], room = files, room - size
        return named

    def _arguments_for(self, target: Callable[..., Any]) -> dict[str, Any]:
        """The parameters, with text read as a number or boolean unless `target` wants text."""
        if not self.params:
            return {}
        declared = signature(target).parameters
        if all(option.kind != option.VAR_KEYWORD for option in declared.values()):
            # A function's first parameter is the image.
            known = list(declared) if isinstance(target, type) else list(declared)[1:]
            for key in self.params.keys() - known:
                raise unknown_parameter(self.name, key, known)
        return {
            key: from_text(value)
            if isinstance(value, str) and not _wants_text(declared.get(key))
            else value
            for key, value in self.params.items()
        }

    def bind(self, target: Any, locate: Locate = Path) -> Predictor:
        """A function of the image alone. A class takes the parameters, its instance the image."""
        if not callable(target):
            raise ValueError(
                f"the model {self.name} is not callable: it is {type(target).__name__}"
            )
        arguments = self._arguments_for(target)
        if self.weights:
            arguments["weights"] = str(locate(self.weights))
        if not isinstance(target, type):
            return partial(_predict_discreetly, partial(target, **arguments), arguments)
        with self.loading():
            return partial(_predict_discreetly, target(**arguments), arguments)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn whatever the user's code raises into one line that says where."""
        try:
            yield
        except (Exception, SystemExit) as error:
            places = [
                f" at {Path(frame.filename).name}, line {frame.lineno}"
                for frame in extract_tb(error.__traceback__)
                if frame.filename.endswith(".py") and is_users(frame.filename)
            ]
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            where = places[-1] if places else ""
            refusal = ValueError(f"the model {self.name} did not load{where}: {cause}")
            raise_if_revealing(refusal, self.params)
            raise refusal from error


def _predict_discreetly(predict: Predictor, arguments: Mapping[str, Any], image: Image) -> Any:
    try:
        return predict(image)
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


def _files_at(text: str) -> list[Path]:
    """A file itself, or the files of a small folder. Any other text names none."""
    # Unlike those of `Path`, these functions take any text.
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if os.path.isfile(path):  # noqa: PTH113
        return [path]
    if not os.path.isdir(path) or Path.cwd().is_relative_to(absolute(path)):  # noqa: PTH112
        return []
    found = list(islice(path.rglob("*"), _MOST_FILES + 1))
    files = (file for file in found if file.is_file() and "__pycache__" not in file.parts)
    return sorted(files) if len(found) <= _MOST_FILES else []


def _wants_text(option: Parameter | None) -> bool:
    return option is not None and (option.annotation in (str, "str") or type(option.default) is str)
