"""The samples of a tar or Parquet shard, from one pass over it."""

import json
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from storage.datasets import words
from storage.datasets.columns import Columns, WrongColumns, holds_bytes, id_text
from storage.datasets.findings import EXAMPLE, Findings
from storage.folder import Entry
from storage.folder.archive import MAX_MEMBER_BYTES
from storage.folder.members import address_of, is_parquet
from storage.folder.parquet import Damaged, Parquet, content_of
from storage.folder.ranges import ReadAhead
from storage.folder.redaction import without_secrets
from storage.folder.tar import Damage, TarFile, files_in

OPEN_SAMPLES = 1 << 14  # how far apart in a tar file an image and its mask may lie
LARGE_GROUP_BYTES = 256 << 20

_MASK_FIELD = re.compile(r"(.+\.)?mask\.[^.]+", re.IGNORECASE)  # "v2.mask.png" is of "v2.jpg"
_ORPHANS = f"Masks in shards with no image of their key, such as {EXAMPLE}"
_OTHER_FIELDS = f"Further pictures of samples left out (see --mask-column), such as {EXAMPLE}"
_MASK_FOLDER = f"Files taken for images, since a shard's masks are KEY.mask.png, such as {EXAMPLE}"
_LEFT_OUT = {  # by a member's form
    "link": f"Links in shards left out (pack with tar -h --hard-dereference), such as {EXAMPLE}",
    "sparse": f"Sparse files in shards left out (pack them as plain files), such as {EXAMPLE}",
}
_LARGE_GROUPS = "Row groups over 256 MiB, which are slow to read (write 100 rows to a group)"


class Sample(NamedTuple):
    """`image` and `mask` follow the shard's URL in their own, and are "" where there is none."""

    name: str  # within the shard
    number: int  # from 1
    image: str = ""
    mask: str = ""
    id: str = ""
    problem: str = ""


def samples_of(url: str, entry: Entry, columns: Columns, findings: Findings) -> Iterator[Sample]:
    """Damage becomes a sample with a problem. It says nothing of `url`, which may hold secrets."""
    if is_parquet(url):
        return _parquet_samples(url, entry, columns, findings)
    return _TarSamples(columns, findings).of(ReadAhead(url, entry), entry.size)


def holds_pictures(file: Parquet, wanted: Columns) -> bool:
    if not (columns := wanted.of_bytes(file.schema)):
        return False
    # Hugging Face leaves out the bytes of pictures that it knows as local files.
    groups = range(len(file.group_rows))
    chunks = [chunk for group in groups for chunk in file.chunks(group, f"{columns.image}.bytes")]
    return not chunks or any(map(_may_hold_bytes, chunks))


def _may_hold_bytes(chunk: Any) -> bool:
    if chunk.physical_type != "BYTE_ARRAY":  # Arrow's type for a field that is null throughout
        return False
    return not chunk.is_stats_set or chunk.statistics.num_values > 0


class _TarSamples:
    """In WebDataset's words, `cats/7.mask.png` has the key `cats/7` and the field `mask.png`."""

    def __init__(self, columns: Columns, findings: Findings) -> None:
        self._columns, self._findings, self._count = columns, findings, 0
        self._open: OrderedDict[str, dict[str, str]] = OrderedDict()  # addresses by key and field
        self._ids: dict[str, str] = {}
        self._fields: set[str] = set()  # some of those that were met

    def of(self, archive: ReadAhead, length: int) -> Iterator[Sample]:
        for file in files_in(archive, length):
            if isinstance(file, Damage):
                yield self._damaged(file)
                continue
            *folders, base = words.plain_parts(file.name) or ["."]
            stem, _, field = base.partition(".")
            if stem and not any(map(words.is_stray, folders)):
                key = "/".join([*folders, stem])
                if field in self._open.get(key, ()):  # the key is used again
                    yield from self._close(key)
                self._add(key, field, file, archive)
                if len(self._open) > OPEN_SAMPLES:
                    yield from self._close(next(iter(self._open)))
        for key in list(self._open):
            yield from self._close(key)
        if self._fields and not self._count and (wanted := self._columns.image):
            fields = ", ".join(sorted(self._fields))
            problem = f"No sample has the field {wanted!r}. The shard's fields are {fields}"
            yield Sample("samples", 1, problem=problem)

    def _add(self, key: str, field: str, file: TarFile, archive: ReadAhead) -> None:
        if len(self._fields) < 20:
            self._fields.add(field)
        is_picture = words.extension(f".{field}") in words.PICTURE_EXTENSIONS
        is_picture |= field in self._columns[:2]
        if file.form != "plain":
            if is_picture:
                self._findings.note(_LEFT_OUT[file.form], 1, [file.name])
        elif file.size > MAX_MEMBER_BYTES:
            self._findings.note("Files over 1 GiB left out of shards", 1)
        elif is_picture:
            address = address_of(file.start, archive.read(file.size), f"{key}.{field}")
            self._open.setdefault(key, {})[field] = address
        elif (title := self._columns.id) and field in ("json", title):
            content = archive.read(file.size)
            self._open.setdefault(key, {})
            if field == title:
                self._ids[key] = id_text(content).strip()
            else:
                with suppress(ValueError, LookupError, TypeError):
                    self._ids[key] = id_text(json.loads(content)[title])

    def _close(self, key: str) -> Iterator[Sample]:
        fields, (image_field, mask_field, id_field) = self._open.pop(key), self._columns
        own_id = self._ids.pop(key, "") if id_field not in (None, "__key__") else key
        is_mask = mask_field.__eq__ if mask_field else _MASK_FIELD.fullmatch
        pictures = [field for field in fields if field == image_field or not is_mask(field)]
        if image_field:
            images = [field for field in pictures if field == image_field]
        else:  # a plain tar file of photographs has names such as "a.v2.jpg", and no fields
            pictures = [f for f in pictures if words.extension(f".{f}") != "npy"]
            images = [field for field in pictures if "." not in field] or pictures
            if images:
                self._note(_OTHER_FIELDS, key, set(pictures).difference(images))
        # By what they begin with, as "v2." or "". A lossless one comes last, and so wins.
        in_order = sorted(filter(is_mask, fields), key=words.is_jpeg)[::-1]
        masks = {"" if mask_field else _start_of(words.stem(f)): f for f in in_order}
        unused = set(masks.values())
        for field in images:
            if any(map(words.names_masks, key.split("/")[:-1])):
                self._note(_MASK_FOLDER, key, [field])
            mask = masks.get(_start_of(field)) or (masks.get("", "") if len(images) == 1 else "")
            unused.discard(mask)
            self._count += 1
            addresses = fields[field], mask and fields[mask]
            yield Sample(f"{key}.{field}", self._count, *addresses, own_id)
        self._note(_ORPHANS, key, unused)

    def _note(self, note: str, key: str, fields: Collection[str]) -> None:
        if fields:
            self._findings.note(note, len(fields), (f"{key}.{field}" for field in fields))

    def _damaged(self, damage: Damage) -> Sample:
        self._count += 1
        what = f"cut off in {damage.name}" if damage.name else f"damaged at byte {damage.start}"
        problem = f"The shard is {what}, and may have lost samples there: fetch it again"
        return Sample(f"byte {damage.start}", self._count, problem=problem)


def _start_of(field: str) -> str:
    """Gives "v2." for "v2.jpg", and "" for "jpg"."""
    return field[: field.rfind(".") + 1]


def _parquet_samples(
    url: str, entry: Entry, wanted: Columns, findings: Findings
) -> Iterator[Sample]:
    try:
        file = Parquet(url, entry)
    except Damaged:
        yield Sample("rows", 1, problem="The shard is not a whole Parquet file: fetch it again")
        return
    columns = wanted.of_bytes(file.schema)
    if not columns or not set(file.schema.names) >= set(filter(None, columns)):
        raise wanted.missing_from(url, file.schema.names)
    if columns.mask and not holds_bytes(file.schema.field(columns.mask).type):
        raise WrongColumns(f"In {without_secrets(url)}, {columns.mask} must hold the masks' bytes")
    for group, count in enumerate(file.group_rows):
        if count:
            start, stop = file.span(group, str(columns.image))
            findings.note(_LARGE_GROUPS, stop - start > LARGE_GROUP_BYTES)
            yield from _group_samples(file, group, columns)


class _Cell(NamedTuple):
    """All that is kept of it."""

    text: str = ""  # a picture's address, or an id
    file_name: str = ""


def _group_samples(file: Parquet, group: int, columns: Columns) -> Iterator[Sample]:
    rows = range(file.first_rows[group], file.first_rows[group + 1])
    found: dict[str | None, list[_Cell]] = {None: [_Cell()] * len(rows)}
    for title in file.in_file_order(list(filter(None, columns))):
        cells = found[title] = []
        is_picture = title in (columns.image, columns.mask)
        with suppress(Damaged):
            for row, cell in enumerate(file.cells(group, title), rows.start):
                cells.append(_picture(cell, row, title) if is_picture else _Cell(id_text(cell)))
    readable = min(map(len, found.values()))
    for at, row in enumerate(rows):
        name, problem = f"{row:06d}", ""
        if at >= readable:
            yield Sample(name, row + 1, problem="Its row group is damaged: fetch it again")
            continue
        image, mask, own_id = (found[title][at] for title in columns)
        if not image.text or (mask.file_name and not mask.text):
            problem = f"Its cell in {columns.mask if image.text else columns.image} holds no bytes"
        yield Sample(image.file_name or name, row + 1, image.text, mask.text, own_id.text, problem)


def _picture(cell: Any, row: int, title: str) -> _Cell:
    path = (cell.get("path") if isinstance(cell, dict) else None) or ""
    name = re.split(r"[/\\]", str(path).partition("?")[0])[-1]
    is_usable = name.isprintable() and words.extension(name) in words.PICTURE_EXTENSIONS
    content = content_of(cell)
    return _Cell(address_of(row, content, title) if content else "", name if is_usable else "")
