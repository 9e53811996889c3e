"""The paths and ids that a manifest names, as they are written in it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple

from storage.datasets import words
from storage.datasets.columns import Columns, id_text
from storage.errors import BadInput
from storage.folder.parquet import Parquet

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
    id: str = ""
    file: str = ""  # the name of the manifest's file that holds it


def text_rows(url: str, data: bytes, columns: Columns) -> Iterator[Row]:
    """All rows but headers, comments and blank ones."""
    read = _json_lines if words.extension(url) in ("jsonl", "ndjson") else _table
    try:
        for number, image, mask, own_id, _ in read(url, data, columns):
            if "\0" in image + mask:
                raise BadInput(f'{url} is not plain text: save it as "CSV UTF-8"')
            yield Row(number, _cleaned(image), _cleaned(mask), own_id)
    except UnicodeError:
        raise BadInput(f'{url} is not Unicode text: save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise BadInput(f"{url} is not valid CSV ({error}): check its quotes") from None


def parquet_rows(url: str, data: bytes, wanted: Columns) -> Iterator[Row]:
    file = Parquet(url, data)
    if (columns := wanted.among(file.schema.names)) is None:
        raise wanted.missing_from(url, file.schema.names)
    numbers = count(1)
    for group, rows in enumerate(file.group_rows):
        cells = (file.cells(group, title) if title else repeat(None, rows) for title in columns)
        for row in zip(*cells, strict=True):
            yield _row(url, next(numbers), columns, *row)


def _row(url: str, number: int, columns: Columns, image: Any, mask: Any, own_id: Any) -> Row:
    """From cells that need not be text."""
    paths = [cell.get("path") if isinstance(cell, dict) else cell for cell in (image, mask)]
    for title, path in zip(columns, paths, strict=False):
        if not isinstance(path, str | None):
            raise BadInput(f"In row {number} of {url}, {title} must hold paths as text")
    return Row(number, _cleaned(paths[0] or ""), _cleaned(paths[1] or ""), id_text(own_id))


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


def _table(url: str, data: bytes, wanted: Columns) -> Iterator[Row]:
    # The header with the most cells wins, since the wrong delimiter leaves a row in one cell.
    headers = [
        (len(row), -number, delimiter, found)
        for delimiter, rows in _first_rows(data)
        for number, row in enumerate(rows)
        if (found := wanted.among(_titles(row))) and not any(map(_is_picture, row))
    ]
    if not headers:
        if (header := _unknown_header(url, data, is_needed=any(wanted))) is not None:
            raise wanted.missing_from(url, header)
        yield from _lines(data)
        return
    _, minus_number, delimiter, columns = max(headers, key=lambda header: header[:2])
    # pandas writes the empty cell of a single column as "", which the reader takes for a blank.
    lines = (_EMPTY_CELL if line.strip() == '""' else line for line in _text(data))
    rows = islice(enumerate(_cells(lines, delimiter), 1), -minus_number, None)
    _, header = next(rows)
    image, mask, own_id = (_titles(header).index(title) if title else -1 for title in columns)
    for number, row in rows:
        is_comment = row and _is_comment(row[0]) and not (own_id == 0 and any(row[1:]))
        if row != header and "".join(row).strip() and not is_comment:
            if any(map(str.strip, row[len(header) :])) or "\n" in "".join(row[image : image + 1]):
                raise BadInput(f"Row {number} of {url} does not fit its header: check its quotes")
            row += [""] * (len(header) + 1 - min(len(row), len(header)))  # the last stands for -1
            yield Row(number, row[image], row[mask], id_text(row[own_id].strip()))


def _first_rows(data: bytes) -> Iterator[tuple[str, list[list[str]]]]:
    """As each delimiter would part them."""
    return ((each, list(islice(_cells(_text(data), each), _HEADER_ROWS))) for each in ",;\t|")


def _titles(header: list[str]) -> list[str]:
    return [title.strip() for title in header]


def _unknown_header(url: str, data: bytes, *, is_needed: bool) -> list[str] | None:
    """The header of a table in which no column is known. None for a plain list of files."""
    lines = [row.image for row in islice(_lines(data), _HEADER_ROWS)]
    rows = [row for _, rows in _first_rows(data) for row in rows if row and not _is_comment(row[0])]
    # Titles and blank rows may stand above a header.
    header = max(rows, key=lambda row: sum(map(bool, row)), default=[])
    is_header = not any(_is_picture(cell) or "/" in cell for cell in header) and (
        len(header) > 1 or words.extension(url) in ("csv", "tsv")
    )
    if lines and (is_needed or is_header or not any(map(_is_picture, lines))):
        return _titles(header)
    return None


def _json_lines(url: str, data: bytes, wanted: Columns) -> Iterator[Row]:
    """Writers may leave out a null, so the columns are those of all the first rows."""
    records = _records(url, data)
    first = list(islice(records, _HEADER_ROWS))
    header = list(dict.fromkeys(title for _, record in first for title in record))
    if first:
        if (columns := wanted.among(header)) is None:
            raise wanted.missing_from(url, header)
        for number, record in chain(first, records):
            yield _row(url, number, columns, *map(record.get, columns))


def _records(url: str, data: bytes) -> Iterator[tuple[int, dict[Any, Any]]]:
    for number, line in enumerate(_text(data), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise BadInput(f"Line {number} of {url} is not a JSON object: write one a line")
            yield number, record


def _cells(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _is_picture(text: str) -> bool:
    return _ENDS_AS_PICTURE.search(_cleaned(text)) is not None
