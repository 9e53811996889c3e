"""A Python callable as a method: from a file, from a module, or a live object."""

import json
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any
from uuid import uuid4

from xxhash import xxh3_128_hexdigest

from saliency_tasks.arrays import Image, Map
from saliency_tasks.method_text import Method, python_file
from saliency_tasks.models.bundle import Bundle, Opener, bundle
from saliency_tasks.models.call import Call
from saliency_tasks.models.files import digest_of, files_of, is_users_code
from saliency_tasks.models.model import Model, Predictor, checked_map
from saliency_tasks.models.pickling import pickled
from saliency_tasks.models.survey import Survey
from saliency_tasks.models.workspace import TURN
from saliency_tasks.parameters import suggestion
from saliency_tasks.stage import Stage

_FILE_MODULE = "__model__"  # not the file's own name, which may be a library's
_KEPT = 8
_recent: dict[tuple[Any, ...], Bundle] = {}


def build(image: Stage, model: Method, name: str, params: dict[str, Any]) -> Stage:
    """The stage of `file.py:function`, `package.module:function` or a callable."""
    call = Call.of(name, params)
    if isinstance(model, str):
        file = python_file(model)
        return (_from_file(*file, call) if file else _from_module(model, call)).stage(image)
    if isinstance(model, type):
        return _from_object(model, call).stage(image)
    predict = call.bind(model)
    try:
        copy = _from_object(model, call)
    except Exception as error:  # an object that refuses pickling may raise anything
        return Stage(name, _Live(predict, name, error), (image,), fingerprint=uuid4().hex)
    return replace(copy.stage(image), function=_Live(predict, name, copy))


def _from_file(file: str, attribute: str, call: Call) -> Model:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"the model's file does not exist: {path}")
    opener = partial(_open_file, path, attribute, call)
    return _model(call, attribute, _bundled(attribute, call, lambda: opener, [path.parent], [path]))


def _from_module(text: str, call: Call) -> Model:
    files = _bundled(text, call, lambda: partial(_open_module, text, call))
    package = text.replace(":", ".").partition(".")[0]
    return _model(call, text if is_users_code(package) else text + _installed(package), files)


def _from_object(target: Callable[..., Any], call: Call) -> Model:
    survey = Survey(target)

    def opener() -> Opener:
        return partial(_open_pickle, pickled(target, survey.modules), call)

    homes = {Path(file).parent for module in survey.modules if (file := module.__file__)}
    files = _bundled(survey.fingerprint, call, opener, sorted(homes), names=survey.names)
    return _model(call, survey.fingerprint, files)


def _model(call: Call, code: str, files: Bundle) -> Model:
    parts = json.dumps([code, call.as_text(), files.files.fingerprint])
    return Model(call.name, xxh3_128_hexdigest(parts.encode()), files.load)


def _bundled(
    identity: str,
    call: Call,
    opener: Callable[[], Opener],
    folders: Sequence[Path] = (),
    declared: Sequence[Path] = (),
    names: Sequence[str] = (),
) -> Bundle:
    """The model's bundle, gathered anew only if one of its files has changed."""
    declared = [*declared, *(files_of(call.weights) if call.weights else ())]
    key = identity, call.name, call.as_text(), Path.cwd(), *folders, *declared
    with TURN:
        files = _recent.pop(key, None)
        if not files or not files.files.is_current():
            files = bundle(opener(), folders=folders, declared=declared, names=names)
        _recent[key] = files
        if len(_recent) > _KEPT:
            del _recent[next(iter(_recent))]
    return files


@cache
def _installed(package: str) -> str:
    """A hash of an installed package, which every worker must have too."""
    names = vars(sys.modules[package])
    places = names.get("__path__") or filter(None, [names.get("__file__")])
    files = (file for place in places for file in files_of(Path(place)))
    return xxh3_128_hexdigest(str([digest_of(file) for file in files]).encode())


def _open_file(path: Path, attribute: str, call: Call, place: Callable[[Path], Path]) -> Predictor:
    module = sys.modules[_FILE_MODULE] = ModuleType(_FILE_MODULE)
    module.__file__ = str(place(path))
    with call.loading():
        exec(compile(place(path).read_bytes(), module.__file__, "exec"), vars(module))
    try:
        target = attrgetter(attribute)(module)
    except AttributeError:
        hint = suggestion(attribute, vars(module))
        raise ValueError(f"{path} defines no {attribute!r}{hint}") from None
    return call.bind(target, place)


def _open_module(text: str, call: Call, place: Callable[[Path], Path]) -> Predictor:
    with call.loading():
        target = resolve_name(text)
    return call.bind(target, place)


def _open_pickle(content: bytes, call: Call, place: Callable[[Path], Path]) -> Predictor:
    with call.loading():
        target = pickle.loads(content)
    return call.bind(target, place)


@dataclass(frozen=True)
class _Live:
    """The caller's own object in this process, and its copy in any other."""

    predict: Predictor
    name: str
    copy: Model | Exception

    def __call__(self, image: Image) -> Map:
        return checked_map(self.predict(image.copy()), image.shape[:2], self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.copy, Exception):
            raise ValueError(
                f"the model {self.name} cannot be sent to workers ({self.copy}): "
                "put it in a file and pass 'file.py:function'"
            )
        return Model, (self.copy.name, self.copy.fingerprint, self.copy.load)
