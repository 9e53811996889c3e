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
from contextlib import chdir, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_128_hexdigest

from saliency_tasks.models.call import Call, files_in, is_module, makes_a_module
from saliency_tasks.models.devices import GPU, current_device, has_started_cuda
from saliency_tasks.models.imports import (
    Imports,
    Sources,
    is_installed,
    is_users,
    module_files,
    opened_files,
)
from saliency_tasks.models.live import hashed, pickled
from saliency_tasks.models.model import (
    DEFERRED,
    MEMORY_PER_FILE_BYTE,
    ONE_AT_A_TIME,
    Findings,
    Model,
    NeedsUsersFiles,
    Predictor,
    findings_of,
    network_stage,
    new_key,
)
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
        return bundle.stage(image, model + installed)
    file, attribute = file_and_attribute
    if not (path := absolute(file).resolve()).is_file():
        raise ValueError(f"the model's file does not exist: {path}")
    bundle = _bundled(attribute, call, lambda: (path, attribute), [path], [path.parent])
    return bundle.stage(image, attribute)


@cache
def _package_digest(package: str) -> str:
    """An installed package is hashed but not sent: every worker must have it too."""
    names = vars(sys.modules[package])
    places = names.get("__path__") or filter(None, [names.get("__file__")])
    files = (file for place in places for file in files_in(Path(place)))
    return xxh3_128_hexdigest(str([digest_of(file) for file in files]).encode())


def _live_stage(image: Stage, target: Callable[..., Any], call: Call) -> Stage:
    def copied() -> Stage:
        digest, texts = hashed(target)
        return _bundled(digest, call, partial(pickled, target), texts=texts).stage(image, digest)

    # Every process makes its own instance. The caller's module keeps its mode and its device.
    if isinstance(target, type) or is_module(target) or makes_a_module(target, call.params):
        return copied()
    bound = call.bind(target, {})
    try:
        sent = copied()
    except Exception as error:  # an object that refuses pickling may raise anything
        function = _Live(bound.predict, call.name, error)
        return Stage(call.name, function, (image,), fingerprint=new_key(), batch=bound.batch)
    return replace(sent, function=_Live(bound.predict, call.name, sent.function), batch=bound.batch)


@dataclass(frozen=True)
class _Live:
    """The caller's own object in this process. Pickled, it becomes its copy, or says why not."""

    predict: Predictor
    name: str
    copy: Predictor | Exception | None

    def __call__(self, given: Any) -> Any:
        return self.predict(given)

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
    identity = xxh3_128_hexdigest(repr((label, call.name, call.text, declared)).encode())

    def draft() -> _Bundle:
        return _Bundle(code(), call, declared, [*folders, Path.cwd()], [*texts])

    if trials := DEFERRED.get():
        untried = trials.drafts[identity] = trials.drafts.get(identity) or draft()
        found = findings_of(identity, untried.try_out)
        return untried.knowing(found) if found else untried
    key = repr((identity, Path.cwd(), call.named_files()))
    with ONE_AT_A_TIME:
        bundle = _recent.pop(key, None)
        if not (bundle and bundle.files.is_current()):
            bundle = (untried := draft()).knowing(untried.try_out())
        _recent[key] = bundle
        if len(_recent) > _RECENT_COUNT:
            del _recent[next(iter(_recent))]
    return bundle


class _Bundle:
    """What is sent to a worker: at first what the source shows, and then what a trial has found."""

    def __init__(
        self, code: _Code, call: Call, declared: list[Path], folders: list[Path], texts: list[str]
    ) -> None:
        self.code, self.call, self.directory = code, call, Path.cwd()
        self._declared, self._searched, self._texts, self._key = declared, folders, texts, new_key()
        self.named, self.folders, self._found = call.named_files(), folders, Findings()
        sent = Sources([*declared, *chain(*self.named.values())], folders)
        self.files, self.imports_late = Snapshot.take(sent.files), sent.imports_late

    @property
    def model(self) -> Model:
        return Model(self._key, partial(_Loaded, self))

    def try_out(self) -> Findings:
        """The model stays loaded, and serves the bundle that is made from the findings."""
        return self.model.predictor().try_out()

    def knowing(self, found: Findings) -> "_Bundle":
        read, written, modules, folders = (
            list(map(Path, found[name])) for name in ("read", "written", "modules", "folders")
        )
        outputs = {place for path in written for place in (path, *path.parents)}
        tried = copy(self)
        tried.named = {text: at for text, at in self.named.items() if absolute(text) not in outputs}
        modules += [path for path in read if path.suffix == ".py" and path not in outputs]
        sent = Sources([*self._declared, *modules, *chain(*tried.named.values())], folders)
        # Compiled libraries open files unseen, so what looks like a file's name counts as read.
        names = filter(_FILE_NAME.fullmatch, [*self._texts, *sent.texts])
        read += [absolute(folder / name) for name in names for folder in self._searched]
        hashed_only = [path for path in read if path not in outputs and is_users(str(path))]
        tried.files, tried.folders = Snapshot.take(sent.files, hashed_only, self.files), folders
        tried.imports_late, tried._found = sent.imports_late or found["imports_late"], found
        return tried

    def stage(self, image: Stage, code: str) -> Stage:
        """`code` stands for what decides the maps, other than the parameters and the files."""
        parts = json.dumps([code, self.call.text, self.files.fingerprint]).encode()
        name, found = self.call.name, self._found
        options: dict[str, Any] = {
            "fingerprint": xxh3_128_hexdigest(parts),
            "resources": {GPU: 1} if found.get("wants_gpu", True) else {},
            "memory": MEMORY_PER_FILE_BYTE * self.files.size,
        }
        if found.get("is_module"):
            return network_stage(name, self.model, image, self.call.framing(), **options)
        return Stage(name, self.model, (image,), batch=found.get("batch"), **options)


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
        # It is made only if it is needed, and its files last as long as it is held.
        self._copied = copied = cache(partial(Copy, files))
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
        self._call, self._has_source = call, has_source
        self._original = copied().original if copied.cache_info().currsize else Path
        try:
            with chdir(directory), self._imports.entered(), opened_files() as self._opened:
                self._bound = call.bind(_target(bundle.code, call, locate), paths)
        except ValueError as error:
            if has_source:
                raise
            raise NeedsUsersFiles(str(error)) from error

    def __call__(self, given: Any) -> Any:
        imports = self._imports.entered() if self._may_import else nullcontext()
        with ONE_AT_A_TIME, chdir(self._directory), imports:
            result = self._bound.predict(given)
        self._may_import = self._imports_late  # a lazy model loads or compiles on its first image
        return result

    def try_out(self) -> Findings:
        """What the model imports, reads and writes, as it loads and on one image."""
        bound, modules_at_load = self._bound, len(self._imports.modules)
        image = self._call.framing().prepare(_TRIAL_IMAGE) if bound.is_module else _TRIAL_IMAGE
        with opened_files() as later:
            try:
                self([image] if bound.batch else image)
            except ImportError as error:
                if not self._has_source:
                    raise NeedsUsersFiles(f"the model {self._call.name} fails: {error}") from error
            except (Exception, SystemExit):
                pass  # it may well refuse so small an image. Its real faults show on the real ones.
        modules = self._imports.modules
        files = filter(None, (vars(modules[name]).get("__file__") for name in sorted(modules)))
        paths = {
            "read": self._opened[0] + later[0],
            "written": self._opened[1] + later[1],
            "modules": list(map(Path, files)),
            "folders": self._imports.folders,
        }
        if imports_late := len(modules) > modules_at_load:
            self._imports_late = self._may_import = True
        return {
            **{kind: [*{str(self._original(p)): 0 for p in each}] for kind, each in paths.items()},
            "imports_late": imports_late,
            "batch": bound.batch,
            "is_module": bound.is_module,
            "wants_gpu": bound.wants_gpu or (current_device() == "cuda" and has_started_cuda()),
        }
