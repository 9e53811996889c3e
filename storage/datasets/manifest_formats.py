"""The paths that a manifest names, as they are written in it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from storage.datasets import words
from storage.errors import BadInput

MANIFEST_EXTENSIONS = {"csv", "tsv", "txt", "lst", "parquet"}

_IMAGE_COLUMNS = ("image", "img", "", "photo")  # "" is a bare "path", "file" or "url"
_MASK_COLUMNS = ("mask", "gt", "groundtruth")
_PATH_WORDS = re.compile(r"s?(path|url|uri|file|filepath|filename|name)?s?$")
_HEADER_ROWS = 50
_EMPTY_CELL = '""""\n'  # a lone quote, which is not blank until `_cleaned` strips it
_PICTURE = f"\\.(?:{'|'.join(words.PICTURE_EXTENSIONS)})"
_TWO_PATHS = re.compile(rf'(.+?{_PICTURE}"?)[\s,;]+(.+{_PICTURE}"?)', re.IGNORECASE)
_ENDS_AS_PICTURE = re.compile(rf"{_PICTURE}(\?.*)?$", re.IGNORECASE)


class Row(NamedTuple):
    """An empty cell is "". A manifest's first row, which may be its header, has the number 1."""

    number: int
    image: str
    mask: str = ""


def manifest_rows(url: str, data: bytes) -> Iterator[Row]:
    """All rows but headers, comments and blank ones."""
    read = _parquet if words.extension(url) == "parquet" else _table
    try:
        for number, image, mask in read(url, data):
            if "\0" in image + mask:
                raise BadInput(f'{url} is not plain text: save it as "CSV UTF-8"')
            yield Row(number, _cleaned(image), _cleaned(mask))
    except UnicodeError:
        raise BadInput(f'{url} is not Unicode text: save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise BadInput(f"{url} is not valid CSV ({error}): check its quotes") from None


def _text(data: bytes) -> io.TextIOWrapper:
    """UTF-8, UTF-16 or UTF-32, which `json` tells apart by the first bytes."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), newline="")


def _cleaned(cell: str) -> str:
    return cell.strip().strip('"').replace("\\", "/")


def _lines(data: bytes) -> Iterator[Row]:
    """One path a line, or an image and its mask as in the lists of training code."""
    for number, line in enumerate((line.strip().rstrip(",;") for line in _text(data)), 1):
        if pair := _TWO_PATHS.fullmatch(line):
            yield Row(number, pair[1], pair[2])
        elif line and not _is_comment(line):
            yield Row(number, line)


def _is_comment(text: str) -> bool:
    return text.startswith(("# ", "```")) or (text.startswith("#") and not _is_picture(text))


def _table(url: str, data: bytes) -> Iterator[Row]:
    # The header with the most cells wins, since the wrong delimiter leaves a row in one cell.
    headers = [
        (len(row), -number, delimiter, found)
        for delimiter in ",;\t|"
        for number, row in enumerate(islice(_cells(_text(data), delimiter), _HEADER_ROWS))
        if (found := _columns(row))
    ]
    if not headers:
        first = [row.image for row in islice(_lines(data), _HEADER_ROWS)]
        if first and not any(map(_is_picture, first)):
            raise BadInput(f'{url} has no column of images: head it "image", and the masks "mask"')
        yield from _lines(data)
        return
    _, minus_number, delimiter, (image, mask) = max(headers, key=lambda header: header[:2])
    # pandas writes the empty cell of a single column as "", which the reader takes for a blank.
    lines = (_EMPTY_CELL if line.strip() == '""' else line for line in _text(data))
    rows = islice(enumerate(_cells(lines, delimiter), 1), -minus_number, None)
    _, header = next(rows)
    for number, row in rows:
        if row != header and "".join(row).strip() and not _is_comment(row[0]):
            if any(map(str.strip, row[len(header) :])) or "\n" in "".join(row[image : image + 1]):
                raise BadInput(f"Row {number} of {url} does not fit its header: check its quotes")
            row += [""] * (len(header) - len(row))
            yield Row(number, row[image], "" if mask is None else row[mask])


def _cells(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _parquet(url: str, data: bytes) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        names = file.schema_arrow.names
        if (found := _columns(names)) is None:
            raise BadInput(f'{url} has no column of images among {names}: name it "image"')
        wanted = [names[number] for number in found if number is not None]
        numbers = count(1)
        for batch in file.iter_batches(batch_size=4096, columns=wanted):
            for cells in zip(*(batch[name].to_pylist() for name in wanted), strict=True):
                if not all(isinstance(cell, str | None) for cell in cells):
                    raise BadInput(f"In {url}, {' and '.join(wanted)} must hold paths as text")
                yield Row(next(numbers), *(cell or "" for cell in cells))
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"{url} is not a whole Parquet file: write it again") from error


def _columns(header: Sequence[str]) -> tuple[int, int | None] | None:
    """Where the images and the masks are, if this is a header: "image", "Mask Path", "url"..."""
    titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    roles = [_PATH_WORDS.sub("", title, count=1) if title else None for title in titles]

    def find(choices: Sequence[str]) -> int | None:
        found = [at for choice in choices for at, role in enumerate(roles) if role == choice]
        # A "name" is the path only if nothing else is.
        return min(found, key=lambda at: titles[at].endswith("name"), default=None)

    image = find(_IMAGE_COLUMNS)
    return None if image is None or any(map(_is_picture, header)) else (image, find(_MASK_COLUMNS))


def _is_picture(text: str) -> bool:
    return _ENDS_AS_PICTURE.search(_cleaned(text)) is not None
