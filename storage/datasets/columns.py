"""Which columns of a table hold the images, the masks and the ids."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from storage.datasets import words
from storage.errors import BadInput
from storage.folder.redaction import without_secrets

_IMAGES = ("image", "img", "", "photo")  # "" is a bare "path", "file" or "url"
_MASKS = ("mask", "gt", "groundtruth")
_PATH_WORDS = re.compile(r"s?(path|url|uri|file|filepath|filename|name)?s?$")
_OTHER_BYTES = ("bytes", "content", "imagebytes", "jpg", "jpeg", "png", "webp")


class WrongColumns(BadInput):
    """A table does not fit the settings, which stops a run where damage would not."""


class Columns(NamedTuple):
    """Their titles. As a setting, None stands for the one with a usual title."""

    image: str | None = None
    mask: str | None = None
    id: str | None = None

    def among(self, header: Sequence[str]) -> "Columns | None":
        """Those of a catalogue, if this is its header: "image", "Mask Path", "url"..."""
        plain = [_plain(title) for title in header]
        roles = [_PATH_WORDS.sub("", title, count=1) if title else None for title in plain]
        free = [at for at, title in enumerate(header) if title not in self]

        def find(choices: Sequence[str]) -> str | None:
            found = [at for choice in choices for at in free if roles[at] == choice]
            # A "name" is the path only if nothing else is.
            found.sort(key=lambda at: plain[at].endswith("name"))
            return header[found[0]] if found else None

        image = self.image or find(_IMAGES)
        if not image and self.id and (usual := Columns().among(header)):
            image = usual.image if usual.image == self.id else None  # paths as their own ids
        found = Columns(image, self.mask or find(_MASKS), self.id or _usual_id(header))
        return found if image and set(header) >= set(filter(None, found)) else None

    def of_bytes(self, schema: pa.Schema) -> "Columns | None":
        """Those of a Parquet shard, if this is the schema of one."""
        held = [field.name for field in schema if holds_bytes(field.type)]
        images = [title for title in held if words.names_images(title)]
        images += [title for title in held if _plain(title) in _OTHER_BYTES]
        image = self.image or next((title for title in images if title != self.mask), None)
        mask = self.mask or next((t for t in held if words.names_masks(t) and t != image), None)
        found = Columns(image, mask, self.id or _usual_id(schema.names))
        return found if image in held else None

    def missing_from(self, url: str, header: Sequence[str]) -> WrongColumns:
        titles = ", ".join(repr(without_secrets(title)) for title in header[:40])
        lacking = [title for title in self if title and title not in header]
        what = f"{lacking[0]!r}" if lacking else "of images"
        advice = "" if lacking else ' Head one "image", or name it with --image-column.'
        return WrongColumns(
            f"{without_secrets(url)} has no column {what}. Its columns are {titles}.{advice}"
        )


def holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        inner = [field.type for field in kind if field.name == "bytes"]
        return any(pa.types.is_null(each) or holds_bytes(each) for each in inner)
    if pa.types.is_dictionary(kind):
        return holds_bytes(kind.value_type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def id_text(cell: Any) -> str:
    """A link that serves as an id loses its secrets."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    # pandas turns a column of whole numbers into floats when one is missing.
    text = without_secrets(
        str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    )
    return text.encode(errors="backslashreplace").decode()  # JSON can hold half a character


def _usual_id(header: Sequence[str]) -> str | None:
    return next((title for title in header if _plain(title) == "id"), None)


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())
