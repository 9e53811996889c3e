"""A Python callable as a method: from a file, from a module, or a live object.

The model is tried once in a `workspace` of its own, while `tracing` finds the files that it uses.
With those it makes a `bundle`. A `live` object has no source file to hash or send, so `survey`
hashes it and `pickling` copies it.
"""

import sys
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from xxhash import xxh3_128_hexdigest

from saliency_tasks.models.files import digest_of, files_of, is_users_code
from saliency_tasks.models.model import Model, Predictor
from saliency_tasks.models.python.bundle import bundled
from saliency_tasks.models.python.call import Call, Locate
from saliency_tasks.models.python.live import live_stage
from saliency_tasks.registry.parameters import suggestion
from saliency_tasks.registry.text import Method, python_file
from saliency_tasks.stage import Stage

_FILE_MODULE = "__model__"  # not the file's own name, which may be a library's


def build(image: Stage, model: Method, name: str, params: dict[str, Any]) -> Stage:
    """The stage of `file.py:function`, `package.module:function` or a callable."""
    call = Call.of(name, params)
    if not isinstance(model, str):
        return live_stage(image, model, call)
    if file_and_attribute := python_file(model):
        return _from_file(*file_and_attribute, call).stage(image)
    return _from_module(model, call).stage(image)


def _from_file(file: str, attribute: str, call: Call) -> Model:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"the model's file does not exist: {path}")
    opener = partial(_open_file, path, attribute)
    bundle = bundled(attribute, call, lambda: opener, folders=[path.parent], sources=[path])
    return bundle.model(attribute)


def _open_file(path: Path, attribute: str, call: Call, locate: Locate) -> Predictor:
    module = sys.modules[_FILE_MODULE] = ModuleType(_FILE_MODULE)
    module.__file__ = str(locate(path))
    with call.loading():
        exec(compile(locate(path).read_bytes(), module.__file__, "exec"), vars(module))
    try:
        target = attrgetter(attribute)(module)
    except AttributeError:
        hint = suggestion(attribute, vars(module))
        raise ValueError(f"{path} defines no {attribute!r}{hint}") from None
    return call.bind(target, locate)


def _from_module(reference: str, call: Call) -> Model:
    bundle = bundled(reference, call, lambda: partial(_open_module, reference))
    package = reference.replace(":", ".").partition(".")[0]
    return bundle.model(reference + ("" if is_users_code(package) else _installed_digest(package)))


def _open_module(reference: str, call: Call, locate: Locate) -> Predictor:
    with call.loading():
        target = resolve_name(reference)
    return call.bind(target, locate)


@cache
def _installed_digest(package: str) -> str:
    """An installed package is hashed but not sent: every worker must have it too."""
    names = vars(sys.modules[package])
    places = names.get("__path__") or filter(None, [names.get("__file__")])
    files = (file for place in places for file in files_of(Path(place)))
    return xxh3_128_hexdigest(str([digest_of(file) for file in files]).encode())
