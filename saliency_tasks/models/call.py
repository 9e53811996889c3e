"""How a user's callable is called: its parameters, the files that they name, and its errors."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import Parameter, signature
from itertools import islice
from pathlib import Path
from traceback import extract_tb
from typing import Any

from saliency_tasks.arrays import Image
from saliency_tasks.credentials import is_credential, raise_if_revealing, with_credentials
from saliency_tasks.models.imports import is_users
from saliency_tasks.models.model import Predictor
from saliency_tasks.models.snapshot import SIZE_LIMIT, absolute
from saliency_tasks.registry.parameters import from_text, unknown_parameter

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

    def bind(self, target: Any, paths: Mapping[str, str]) -> Predictor:
        """A function of the image alone. A class takes the parameters, its instance the image.

        `paths` has the new place of each path among the parameters that lies elsewhere here.
        """
        if not callable(target):
            raise ValueError(
                f"the model {self.name} is not callable: it is {type(target).__name__}"
            )
        declared = signature(target).parameters if self.params else {}
        if all(option.kind != option.VAR_KEYWORD for option in declared.values()):
            known = list(declared)[0 if isinstance(target, type) else 1 :]  # after the image
            for key in self.params.keys() - known:
                raise unknown_parameter(self.name, key, known)
        given = self.params | ({"weights": str(self.weights)} if self.weights else {})
        arguments = {
            key: _read(_relocated(value, paths), declared.get(key)) for key, value in given.items()
        }
        with self.loading():
            predict = (
                target(**arguments) if isinstance(target, type) else partial(target, **arguments)
            )
        return partial(_predict_discreetly, predict, arguments)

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


def files_in(path: Path, most: int | None = None) -> list[Path]:
    """A file itself, or a folder's visible files (so no `.env`). Empty if it has over `most`."""
    found = list(islice(path.rglob("*"), most and most + 1)) if path.is_dir() else [path]
    return sorted(
        file
        for file in (() if most and len(found) > most else found)
        if file.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts)
    )


def _predict_discreetly(
    predict: Callable[..., Any], arguments: dict[str, Any], image: Image
) -> Any:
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
