"""A Python callable as a method: from a file, from a module, or a live object.

Workers are sent its source and the files that its parameters name. Other files that it reads are
hashed but not sent, since one may hold a secret. The probes notice any other change.
"""

import json
import os
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import chdir, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeAlias
from uuid import uuid4

import numpy as np
from xxhash import xxh3_128_hexdigest

from saliency_tasks.arrays import Image, Map
from saliency_tasks.models.call import Call, files_in
from saliency_tasks.models.imports import (
    Imports,
    Sources,
    is_installed,
    is_users,
    module_files,
    opened_files,
)
from saliency_tasks.models.live import hashed, pickled
from saliency_tasks.models.model import ONE_AT_A_TIME, Model, Predictor, checked_map
from saliency_tasks.models.snapshot import Copy, Snapshot, absolute, digest_of
from saliency_tasks.registry.parameters import suggestion
from saliency_tasks.registry.text import Method, python_file
from saliency_tasks.stage import Stage

_Code: TypeAlias = tuple[Path, str] | str | bytes
"""A file and a name in it, a `module:name`, or a pickle."""

_FILE_MODULE = "__model__"  # not the file's own name, which may be a library's
_FILE_NAME = re.compile(r"[^\x00-\x1f]{1,1000}\.(?!log$)[A-Za-z]\w{0,11}")
_TRIAL_IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
_RECENT_COUNT = 8
_recent: dict[str, "_Bundle"] = {}


def build(image: Stage, model: Method, name: str, params: dict[str, Any]) -> Stage:
    """The stage of `file.py:function`, `package.module:function` or a callable."""
    call = Call(name, params)
    if not isinstance(model, str):
        return _live_stage(image, model, call)
    if not (file_and_attribute := python_file(model)):
        module = model.partition(":")[0]
        bundle = _bundled(model, call, lambda: model, module_files(module, [Path.cwd()]))
        package = module.partition(".")[0]
        installed = _package_digest(package) if is_installed(package) else ""
        return bundle.model(model + installed).stage(image)
    file, attribute = file_and_attribute
    if not (path := absolute(file).resolve()).is_file():
        raise ValueError(f"the model's file does not exist: {path}")
    bundle = _bundled(attribute, call, lambda: (path, attribute), [path], [path.parent])
    return bundle.model(attribute).stage(image)


@cache
def _package_digest(package: str) -> str:
    """An installed package is hashed but not sent: every worker must have it too."""
    names = vars(sys.modules[package])
    places = names.get("__path__") or filter(None, [names.get("__file__")])
    files = (file for place in places for file in files_in(Path(place)))
    return xxh3_128_hexdigest(str([digest_of(file) for file in files]).encode())


def _live_stage(image: Stage, target: Callable[..., Any], call: Call) -> Stage:
    def copied() -> Model:
        digest, texts = hashed(target)
        return _bundled(digest, call, partial(pickled, target), texts=texts).model(digest)

    if isinstance(target, type):  # the caller holds no instance, so every process makes its own
        return copied().stage(image)
    predict = call.bind(target, {})
    try:
        copy = copied()
    except Exception as error:  # an object that refuses pickling may raise anything
        return Stage(call.name, _Live(predict, call.name, error), (image,), fingerprint=uuid4().hex)
    return replace(copy.stage(image), function=_Live(predict, call.name, copy))


@dataclass(frozen=True)
class _Live:
    """The caller's own object in this process. Pickled, it becomes its copy, or says why not."""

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
        return replace, (self.copy,)


def _bundled(
    label: str,
    call: Call,
    code: Callable[[], _Code],
    sources: Sequence[Path] = (),
    folders: Sequence[Path] = (),
    texts: Sequence[str] = (),
) -> "_Bundle":
    """A recent bundle if its files are unchanged, so that `detect` in a loop tries a model once."""
    declared = [*sources, *(files_in(call.weights) if call.weights else ())]
    key = repr((label, call.name, call.text, Path.cwd(), declared, call.named_files()))
    with ONE_AT_A_TIME:
        bundle = _recent.pop(key, None)
        if not (bundle and bundle.files.is_current()):
            bundle = _Bundle(code(), call, declared, [*folders, Path.cwd()], [*texts])
        _recent[key] = bundle
        if len(_recent) > _RECENT_COUNT:
            del _recent[next(iter(_recent))]
    return bundle


class _Bundle:
    """What is sent to a worker. One trial shows what the model imports, reads and writes."""

    def __init__(
        self, code: _Code, call: Call, declared: list[Path], folders: list[Path], texts: list[str]
    ) -> None:
        self.code, self.call, self.directory = code, call, Path.cwd()
        named, imports = call.named_files(), Imports(folders)
        with opened_files() as (read, written):
            with imports.entered():
                predict = call.bind(_target(code, call, Path), {})
            loaded = len(imports.modules)
            # A model may well refuse so small an image. Its real faults show on the real ones.
            with imports.entered(), suppress(Exception, SystemExit):
                predict(_TRIAL_IMAGE.copy())

        outputs = {place for path in written for place in (path, *path.parents)}
        self.named = {text: files for text, files in named.items() if absolute(text) not in outputs}
        files = [vars(imports.modules[name]).get("__file__") for name in sorted(imports.modules)]
        files += [path for path in read if path.suffix == ".py" and path not in outputs]
        files += chain(*self.named.values())
        sent = Sources([*declared, *map(Path, filter(None, files))], imports.folders)
        # Compiled libraries open files unseen, so what looks like a file's name counts as read.
        names = filter(_FILE_NAME.fullmatch, [*texts, *sent.texts])
        read += [absolute(folder / name) for name in names for folder in folders]
        hashed_only = [path for path in read if path not in outputs and is_users(str(path))]
        self.files, self.folders = Snapshot.take(sent.files, hashed_only), imports.folders
        self.imports_late = sent.imports_late or len(imports.modules) > loaded

    def model(self, code: str) -> Model:
        """`code` stands for what decides the maps, other than the parameters and the files."""
        parts = json.dumps([code, self.call.text, self.files.fingerprint]).encode()
        origin = str([self.directory, *self.folders])
        return Model(self.call.name, xxh3_128_hexdigest(parts), partial(_Loaded, self), origin)


def _target(code: _Code, call: Call, locate: Callable[[Path], Path]) -> Any:
    with call.loading():
        if not isinstance(code, tuple):
            return pickle.loads(code) if isinstance(code, bytes) else resolve_name(code)
        path, attribute = code
        module = sys.modules[_FILE_MODULE] = ModuleType(_FILE_MODULE)
        module.__file__ = str(locate(path))
        exec(compile(locate(path).read_bytes(), module.__file__, "exec"), vars(module))
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        hint = suggestion(attribute, vars(module))
        raise ValueError(f"{path} defines no {attribute!r}{hint}") from None


class _Loaded:
    """Runs a model among the user's files, or from a copy of those that are missing or edited."""

    def __init__(self, bundle: _Bundle) -> None:
        files, call, directory = bundle.files, bundle.call, bundle.directory
        self._copied = copied = cache(partial(Copy, files))  # made only if it is needed
        has_source = files.is_current(path for path in files.contents if path.suffix == ".py")
        locate = Path if has_source else copied().locate
        absent = [text for text, paths in bundle.named.items() if not files.is_current(paths)]
        # Only an absolute path is replaced, since other text may match a file's name by chance.
        moved = [text for text in absent if text.startswith(("/", "~"))]
        moved += [str(call.weights)] if call.weights else []  # a training may overwrite them
        if set(absent) - set(moved) or not os.access(directory, os.X_OK):
            (directory := copied().locate(directory)).mkdir(parents=True, exist_ok=True)
        paths = {text: str(copied().locate(absolute(text))) for text in moved}

        self._directory, self._imports = directory, Imports(map(locate, bundle.folders))
        self._imports_late, self._may_import = bundle.imports_late, True
        with chdir(directory), self._imports.entered():
            self._predict = call.bind(_target(bundle.code, call, locate), paths)

    def __call__(self, image: Image) -> Any:
        imports = self._imports.entered() if self._may_import else nullcontext()
        with ONE_AT_A_TIME, chdir(self._directory), imports:
            result = self._predict(image)
        self._may_import = self._imports_late  # a lazy model loads or compiles on its first image
        return result
