"""Small pictures, files and archives for the tests."""

import io
import struct
import zipfile

import numpy as np
from PIL import Image

from storage.datasets import Source
from storage.folder import Folder

_ROWS, _COLUMNS = np.mgrid[:32, :48]
PHOTO = np.dstack([_ROWS * 6 + 20, _COLUMNS * 5, 230 - _ROWS * 2 - _COLUMNS]).astype(np.uint8)
OBJECT = (_ROWS >= 5) & (_ROWS < 20) & (_COLUMNS >= 9) & (_COLUMNS < 30)
MASK = OBJECT.astype(np.uint8) * 255


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(file, kind, **options)
    return file.getvalue()


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def icc_profile(space, tags):
    """An ICC profile of version 2 with these tags, and the white of D50."""
    tags = {b"wtpt": icc_xyz(0.9642, 1, 0.8249), **tags}
    table, body = len(tags).to_bytes(4), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    kind = b"prtrCMYKLab " if space == b"CMYK" else b"mntr" + space + b"XYZ "
    head = struct.pack(">I4xB3x12s12x4s28x", 128 + len(table + body), 2, kind, b"acsp")
    return (head + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + body


def icc_xyz(*values):
    return struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in values))


def icc_gamma(gamma):
    return struct.pack(">4s4xIH", b"curv", 1, round(256 * gamma))


ADOBE_RGB = icc_profile(
    b"RGB ",
    {
        b"rXYZ": icc_xyz(0.60974, 0.31111, 0.01947),
        b"gXYZ": icc_xyz(0.20528, 0.62567, 0.06087),
        b"bXYZ": icc_xyz(0.14919, 0.06322, 0.74457),
        **dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], icc_gamma(2.2)),
    },
)
PHOTO_FILE, MASK_FILE = saved(PHOTO, "JPEG"), saved(MASK)


def contents(photos=(), masks=()):
    return dict.fromkeys(photos, PHOTO_FILE) | dict.fromkeys(masks, MASK_FILE)


def fill(location, photos=(), masks=()):
    for name, data in contents(photos, masks).items():
        Folder(location).write(name, data)
    return str(location)


def scanned(*locations, **options):
    return Source(*locations, **options).scan()


def maps_for(names, folder):
    """The rows of a manifest of these names, in their order, with the maps in a folder."""
    home = fill(f"{folder}-images", names)
    Folder(home).write("all.txt", "\n".join(names).encode())
    rows = scanned(f"{home}/all.txt", maps={"m": str(folder)}).table.to_pylist()
    return sorted(rows, key=lambda row: names.index(row["name"]))
