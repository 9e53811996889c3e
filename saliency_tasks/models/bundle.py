"""A Python model with every file that it uses, ready to run on a machine that has none."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np

from saliency_tasks.arrays import Image
from saliency_tasks.models.files import Snapshot, absolute, digest_of, is_users, mirrored
from saliency_tasks.models.model import Predictor
from saliency_tasks.models.tracing import names_in_source, watching_files
from saliency_tasks.models.workspace import Workspace

Opener: TypeAlias = Callable[[Callable[[Path], Path]], Predictor]
"""Makes the predictor, given a function that says where each of the user's paths now lies."""

_TRIAL_IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


@dataclass(frozen=True)
class Bundle:
    """What is sent to a worker.

    Attributes:
        search: The folders from which its modules are imported.
        directory: The user's working directory.
        relative: The files that it may name from there.
    """

    opener: Opener
    files: Snapshot
    search: list[Path]
    directory: Path
    relative: list[str]

    def load(self) -> Predictor:
        """Run the model from a private copy of its files, which no later edit can reach."""
        temporary = TemporaryDirectory(prefix="saliency-model-")
        root = Path(temporary.name)
        self.files.unpack(root)
        directory = None
        if any(
            digest_of(absolute(name)) != self.files.digests[absolute(self.directory / name)]
            for name in self.relative
        ):
            directory = mirrored(self.directory, root)
            directory.mkdir(parents=True, exist_ok=True)
        workspace = Workspace((mirrored(folder, root) for folder in self.search), directory)
        with workspace.entered():
            predict = self.opener(lambda path: mirrored(path, root))
        return _Running(predict, workspace, temporary)


@dataclass(frozen=True)
class _Running:
    predict: Predictor
    workspace: Workspace
    temporary: TemporaryDirectory[str]  # removed when this is

    def __call__(self, image: Image) -> Any:
        with self.workspace.entered():
            return self.predict(image)


def bundle(
    opener: Opener, *, folders: Iterable[Path], declared: Iterable[Path], names: Iterable[str]
) -> Bundle:
    """Open a model, try it on a small image, and gather the files that it touched or names.

    Args:
        folders: Where its modules and files are looked for, besides the working directory.
        declared: Files that are known to belong to it.
        names: What may be paths of further files.
    """
    directory = Path.cwd()
    folders = list(dict.fromkeys([*folders, directory]))
    workspace = Workspace(folders)
    with workspace.entered(), watching_files() as opened:
        predict = opener(lambda path: path)
        # A model may well refuse so small an image. Its real faults show on the real ones.
        with suppress(Exception, SystemExit):
            predict(_TRIAL_IMAGE.copy())

    outputs = set(map(absolute, opened.written))
    found = dict.fromkeys(declared)
    relative = []

    def add(name: str, bases: Iterable[Path]) -> None:
        for base in bases:
            path = absolute(base / os.path.expanduser(name))  # noqa: PTH111
            if is_users(str(path)) and path not in outputs:
                is_new, found[path] = path not in found, None
                if base == directory and not Path(name).is_absolute() and path.suffix != ".py":
                    relative.append(name)
                if is_new:
                    add_named_by(path)

    def add_named_by(path: Path) -> None:
        for name in names_in_source(path) if path.suffix == ".py" else ():
            add(name, [path.parent, *folders])

    for path in list(found):
        add_named_by(path)
    for module in workspace.modules.values():
        if file := vars(module).get("__file__"):
            add(file, [directory])
    for name in names:
        add(name, folders)
    for name in opened.read:
        add(name, [directory])

    files = Snapshot.take(found)
    search = dict.fromkeys(map(absolute, [*workspace.search, *sys.path]))
    relative = [name for name in relative if absolute(name) in files.contents]
    return Bundle(
        opener, files, [path for path in search if is_users(str(path))], directory, relative
    )
