"""Exported samples as a WebDataset tar file, or as Parquet that Hugging Face reads as pictures."""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from posixpath import splitext
from typing import IO, Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.parquet as pq

TAR, PARQUET = ".tar", ".parquet"
GROUP_ROWS, GROUP_BYTES = 100, 32 << 20

_PICTURE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["dataset", "image", "id"], pa.string()),
        "light": pa.float64(),
        **dict.fromkeys(["light_kind", "key"], pa.string()),
        "picture": _PICTURE,
    },
    metadata={"huggingface": json.dumps({"info": {"features": {"picture": {"_type": "Image"}}}})},
)


class Sample(NamedTuple):
    key: str  # with no dot, since readers take everything after the first one as the extension
    name: str  # that it would have as a file, without the extension
    extension: str
    content: bytes
    light: float
    light_kind: str
    id: str | None = None
    dataset: str | None = None  # this and the next are as in a run's tables, and only in Parquet
    image: str | None = None


def write_samples(file: Any, ending: str, samples: Iterable[Sample]) -> None:
    (_write_tar if ending == TAR else _write_parquet)(file, samples)


def read_samples(file: Any, ending: str) -> Iterator[Sample]:
    return _read_tar(file) if ending == TAR else _read_parquet(file)


def _write_tar(file: IO[bytes], samples: Iterable[Sample]) -> None:
    with tarfile.open(fileobj=file, mode="w|") as tar:
        for sample in samples:
            about = {"image": sample.name, "light": sample.light, "light_kind": sample.light_kind}
            text = json.dumps(about if sample.id is None else about | {"id": sample.id})
            for extension, data in [(sample.extension, sample.content), (".json", text.encode())]:
                (member := tarfile.TarInfo(sample.key + extension)).size = len(data)
                tar.addfile(member, io.BytesIO(data))


def _read_tar(file: IO[bytes]) -> Iterator[Sample]:
    with tarfile.open(fileobj=file, mode="r:") as tar:
        members = (member for member in tar if member.isfile())
        for key, group in groupby(members, lambda member: member.name.rpartition(".")[0]):
            files = {
                member.name.removeprefix(key): cast(IO[bytes], tar.extractfile(member)).read()
                for member in group
            }
            about = json.loads(files.pop(".json"))
            [(extension, content)] = files.items()
            light = about["light"], about["light_kind"]
            yield Sample(key, about["image"], extension, content, *light, about.get("id"))


def _write_parquet(file: IO[bytes], samples: Iterable[Sample]) -> None:
    rows: list[dict[str, Any]] = []
    size = 0
    # Pictures are compressed already, and their least and greatest would only fill the footer.
    plain = {"compression": "none", "write_statistics": _SCHEMA.names[:-1]}
    with pq.ParquetWriter(file, _SCHEMA, use_dictionary=["dataset", "light_kind"], **plain) as out:
        for sample in samples:
            if len(rows) == GROUP_ROWS or size >= GROUP_BYTES:
                out.write_table(pa.Table.from_pylist(rows, _SCHEMA))
                rows, size = [], 0
            picture = {"bytes": sample.content, "path": sample.name + sample.extension}
            rows.append(sample._asdict() | {"picture": picture})
            size += len(sample.content)
        out.write_table(pa.Table.from_pylist(rows, _SCHEMA))


def _read_parquet(file: IO[bytes]) -> Iterator[Sample]:
    opened = pq.ParquetFile(file, pre_buffer=False)
    for group in range(opened.num_row_groups):
        for row in opened.read_row_group(group, use_threads=False).to_pylist():
            name, extension = splitext((picture := row.pop("picture"))["path"])
            yield Sample(name=name, extension=extension, content=picture["bytes"], **row)
