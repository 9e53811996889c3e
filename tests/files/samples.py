"""Small pictures, files and archives for the tests."""

import io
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
