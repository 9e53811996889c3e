"""The samples of a tar or Parquet shard, from one pass over it."""

import json
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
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

_MASK_FIELD = re.compile(r"mask\.[^.]+", re.IGNORECASE)
_ORPHANS = f"Masks in shards with no image of their key, such as {EXAMPLE}"
_OTHER_FIELDS = f"Further pictures of samples left out (see --mask-column), such as {EXAMPLE}"
_MASK_FOLDER = f"Files taken for images, since a shard's masks are KEY.mask.png, such as {EXAMPLE}"
_LINKS = f"Links in shards left out (pack with tar -h --hard-dereference), such as {EXAMPLE}"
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
    chunks = file.chunks(0, f"{columns.image}.bytes") if file.group_rows else []
    return not any(chunk.is_stats_set and chunk.statistics.num_values == 0 for chunk in chunks)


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
        if file.is_link:
            self._findings.note(_LINKS, is_picture, [file.name] * is_picture)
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
        masks = sorted(filter(is_mask, fields), key=words.is_jpeg)
        pictures = [field for field in fields if field not in masks]
        if image_field:
            images = [field for field in pictures if field == image_field]
        else:  # a plain tar file of photographs has names such as "a.v2.jpg", and no fields
            pictures = [f for f in pictures if words.extension(f".{f}") != "npy"]
            images = [field for field in pictures if "." not in field] or pictures
        if not images:
            self._note(_ORPHANS, key, masks)
        elif not image_field:
            self._note(_OTHER_FIELDS, key, [field for field in pictures if field not in images])
        for field in images:
            if "/" in key and any(map(words.names_masks, key.split("/")[:-1])):
                self._note(_MASK_FOLDER, key, [field])
            self._count += 1
            mask = fields[masks[0]] if masks and (len(images) == 1 or "." not in field) else ""
            yield Sample(f"{key}.{field}", self._count, fields[field], mask, own_id)

    def _note(self, note: str, key: str, fields: list[str]) -> None:
        if fields:
            self._findings.note(note, len(fields), (f"{key}.{field}" for field in fields))

    def _damaged(self, damage: Damage) -> Sample:
        self._count += 1
        what = f"cut off in {damage.name}" if damage.name else f"damaged at byte {damage.start}"
        problem = f"The shard is {what}, and may have lost samples there: fetch it again"
        return Sample(f"byte {damage.start}", self._count, problem=problem)


def _parquet_samples(
    url: str, entry: Entry, wanted: Columns, findings: Findings
) -> Iterator[Sample]:
    try:
        file = Parquet(url, entry)
    except Damaged:
        yield Sample("rows", 1, problem="The shard is not a whole Parquet file: fetch it again")
        return
    columns = wanted.of_bytes(file.schema)
    if not columns or not set(file.schema.names) >= set(titles := list(filter(None, columns))):
        raise wanted.missing_from(url, file.schema.names)
    if columns.mask and not holds_bytes(file.schema.field(columns.mask).type):
        raise WrongColumns(f"In {without_secrets(url)}, {columns.mask} must hold the masks' bytes")
    for group, first in enumerate(accumulate(file.group_rows[:-1], initial=0)):
        if not (count := sum(file.group_rows[group : group + 1])):
            continue
        start, stop = file.span(group, str(columns.image))
        findings.note(_LARGE_GROUPS, stop - start > LARGE_GROUP_BYTES)
        found: dict[str | None, list[Any]] = defaultdict(lambda: [("", "")] * count)
        for title in file.in_file_order(titles):
            cells = found[title] = []
            with suppress(Damaged):
                for row, cell in enumerate(file.cells(group, title), first):
                    cells.append(_summary(cell, row, title, is_picture=title in columns[:2]))
        readable = min(len(found[title]) for title in titles)
        for at, number in enumerate(range(first + 1, first + count + 1)):
            name = f"{number - 1:06d}"
            if at >= readable:
                yield Sample(name, number, problem="Its row group is damaged: fetch it again")
                continue
            (image, path), (mask, mask_path), (own_id, _) = (found[t][at] for t in columns)
            problem = ""
            if not image or (mask_path and not mask):
                problem = f"Its cell in {columns.mask if image else columns.image} holds no bytes"
            yield Sample(path or name, number, image, mask, own_id, problem)


def _summary(cell: Any, row: int, title: str, *, is_picture: bool) -> tuple[str, str]:
    """A picture's address and its file's name, which is all that is kept of it. Or an id."""
    if not is_picture:
        return id_text(cell), ""
    path = (cell.get("path") if isinstance(cell, dict) else None) or ""
    name = re.split(r"[/\\]", str(path).partition("?")[0])[-1]
    is_usable = name.isprintable() and words.extension(name) in words.PICTURE_EXTENSIONS
    content = content_of(cell)
    return address_of(row, content, title) if content else "", name if is_usable else ""
