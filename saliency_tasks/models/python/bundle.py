"""A Python model with every file that it uses, ready to run on a machine that has none."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_128_hexdigest

from saliency_tasks.arrays import Image
from saliency_tasks.models.files import Snapshot, absolute, digest_of, files_of, is_users, mirrored
from saliency_tasks.models.model import ONE_AT_A_TIME, Model, Predictor
from saliency_tasks.models.python.call import Call, Locate
from saliency_tasks.models.python.tracing import UsedFiles, watching_files
from saliency_tasks.models.python.workspace import Workspace
from saliency_tasks.models.scratch import Scratch

Opener: TypeAlias = Callable[[Call, Locate], Predictor]
"""Imports or unpickles a model, and binds it to its parameters."""

_TRIAL_IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
_RECENT_COUNT = 8
_recent: dict[tuple[Any, ...], "Bundle"] = {}


@dataclass(frozen=True)
class Bundle:
    """What is sent to a worker.

    Attributes:
        search: The folders from which its modules are imported.
        directory: The user's working directory.
        relative: The files that it may name from there.
    """

    opener: Opener
    call: Call
    files: Snapshot
    search: list[Path]
    directory: Path
    relative: list[str]

    def model(self, code: str) -> Model:
        """`code` stands for what decides the maps, other than the parameters and the files."""
        parts = json.dumps([code, self.call.as_text(), self.files.fingerprint])
        return Model(self.call.name, xxh3_128_hexdigest(parts.encode()), partial(_Unpacked, self))

    def finds_its_files_from_here(self) -> bool:
        """Whether relative names lead to the same contents from this process's directory."""
        return all(
            digest_of(absolute(name)) == self.files.digests[absolute(self.directory / name)]
            for name in self.relative
        )


class _Unpacked:
    """Runs a model from a private copy of its files, which no later edit can reach."""

    def __init__(self, bundle: Bundle) -> None:
        self._scratch = Scratch()
        root = self._scratch.path
        bundle.files.unpack(root)
        directory = None
        if not bundle.finds_its_files_from_here():
            directory = mirrored(bundle.directory, root)
            directory.mkdir(parents=True, exist_ok=True)
        self._workspace = Workspace((mirrored(path, root) for path in bundle.search), directory)
        with self._workspace.entered():
            self._predict = bundle.opener(bundle.call, lambda path: mirrored(path, root))

    def __call__(self, image: Image) -> Any:
        with self._workspace.entered():
            return self._predict(image)


def bundled(
    code: str,
    call: Call,
    make_opener: Callable[[], Opener],
    *,
    folders: Sequence[Path] = (),
    sources: Sequence[Path] = (),
    names: Sequence[str] = (),
) -> Bundle:
    """A model's bundle. A recent one is reused unless one of its files has changed.

    Args:
        code: Tells this model from others.
        make_opener: Is called only for a new bundle, since pickling a model can be slow.
        folders: Where its modules and files are looked for, besides the working directory.
        sources: Files that are known to belong to it.
        names: What may be paths of further files.
    """
    folders = list(dict.fromkeys([*folders, Path.cwd()]))
    declared = [*sources, *(files_of(call.weights) if call.weights else ())]
    given = call.named_files()
    key = code, call.name, call.as_text(), Path.cwd(), *folders, *declared, repr(given)
    with ONE_AT_A_TIME:
        bundle = _recent.pop(key, None)
        if not (bundle and bundle.files.is_current()):
            bundle = _gather(make_opener(), call, folders, declared, names, given)
        _recent[key] = bundle
        if len(_recent) > _RECENT_COUNT:
            del _recent[next(iter(_recent))]
    return bundle


def _gather(
    opener: Opener,
    call: Call,
    folders: list[Path],
    declared: list[Path],
    names: Sequence[str],
    given: Mapping[str, list[Path]],
) -> Bundle:
    """Open a model, try it on a small image, and take the files that it touched or names."""
    directory, workspace = Path.cwd(), Workspace(folders)
    with workspace.entered(), watching_files() as opened:
        predict = opener(call, Path)
        # A model may well refuse so small an image. Its real faults show on the real ones.
        with suppress(Exception, SystemExit):
            predict(_TRIAL_IMAGE.copy())

    used = UsedFiles(declared, folders, opened.written)
    for module in workspace.modules.values():
        if file := vars(module).get("__file__"):
            used.add(file, [directory])
    for name in names:
        used.add(name, folders)
    for name in opened.read:
        used.add(name, [directory])
    for text, named in given.items():
        place = absolute(Path(text).expanduser())
        if not any(absolute(output).is_relative_to(place) for output in opened.written):
            for path in named:
                used.add(str(path), [directory])

    files = Snapshot.take(used.paths)
    import_path = dict.fromkeys(map(absolute, [*workspace.search, *sys.path]))
    search = [folder for folder in import_path if is_users(str(folder))]
    relative = [name for name in used.relative if absolute(name) in files.contents]
    return Bundle(opener, call, files, search, directory, relative)
