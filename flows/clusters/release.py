"""Which release of the package a process runs."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import xxhash

PACKAGES = ("flows", "saliency_tasks", "storage")
SUFFIXES = (".py", ".npz", ".onnx")  # code and weights


@cache
def release() -> str:
    """The version and a digest of the source, since two builds from git can share a version.

    It is kept from the first call on, as the imported code is. A worker that outlives an upgrade
    of its files therefore still counts as the old release.
    """
    root = Path(__file__).parents[2]
    files = [p for name in PACKAGES for p in (root / name).rglob("[!.]*") if p.suffix in SUFFIXES]
    digest = xxhash.xxh3_64()
    for name in sorted(file.relative_to(root).as_posix() for file in files):
        if "/." not in name:  # such as an editor's backups
            content = (root / name).read_bytes()
            if name.endswith(".py"):
                content = content.replace(b"\r\n", b"\n")
            digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return f"{version('saliency-flows')}+{digest.hexdigest()[:10]}"
