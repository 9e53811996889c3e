"""Telling our files from edited ones in output folders of version 0.1, which have no ledger."""

import io
import json
import tarfile
from statistics import median_low

import numpy as np

from storage.datasets import OUTPUT_MARKER
from storage.folder import Entry, Folder, stat_file

CLAIMS_FILE = ".saliency-files.json"  # the names of the tables, or of the files for a paper
MAPS_FILE = ".written.npy"  # in each method's folder of saved maps

_JPEG_TABLES = 158  # bytes up to the end of the quantisation tables
_PAPER_SECONDS = 10  # within which all files for a paper were written


def claimed_files(folder: Folder) -> list[Entry]:
    """The files that version 0.1 named as its own, less those that show a later edit."""
    try:
        names = json.loads(folder.read(CLAIMS_FILE))
    except FileNotFoundError:
        return []
    entries = [entry for name in names if (entry := _entry(folder, name))]
    if entries and _entry(folder, OUTPUT_MARKER):  # only `paper/` has both
        written = median_low(entry.modified for entry in entries)
        return [entry for entry in entries if entry.modified <= written + _PAPER_SECONDS]
    return entries


def has_our_encoding(content: bytes) -> bool:
    """Whether a picture or a shard is encoded as ours are. No editor saves one that way."""
    # Commands that only read tables need no codec.
    from storage.decoding.encode import encode_jpeg, is_our_png

    try:
        if content.startswith(b"\x89PNG"):
            return is_our_png(content)
        if content.startswith(b"\xff\xd8"):
            ours = encode_jpeg(np.zeros((8, 8, 3), np.uint8))
            return content[:_JPEG_TABLES] == ours[:_JPEG_TABLES]
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
            return not any(member.mtime or member.uname for member in tar)
    except (OSError, ValueError, tarfile.TarError):
        return False


def _entry(folder: Folder, name: str) -> Entry | None:
    try:
        return stat_file(f"{folder.url}/{name}")
    except FileNotFoundError:
        return None
