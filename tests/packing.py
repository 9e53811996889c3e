"""Data sets packed as other programs pack them."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from storage.decoding import encode_png
from tests.jobs import picture


def files_of(number, shape=(12, 16)):
    """An image's file and its mask's, as `write_dataset` makes them."""
    return tuple(map(encode_png, picture(number, shape)))


def tarred(members, form=tarfile.PAX_FORMAT):
    """From a dict or pairs of names and contents."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := pa.BufferOutputStream(), **options)
    return file.getvalue().to_pybytes()


def tar_shard(numbers):
    members = {}
    for number in numbers:
        key = f"{number:04d}"
        members[f"{key}.png"], members[f"{key}.mask.png"] = files_of(number)
        members[f"{key}.json"] = json.dumps({"sku": f"0{number}"}).encode()
    return tarred(members)


def parquet_shard(numbers, rows_in_group=2, **options):
    images, masks = zip(*map(files_of, numbers), strict=True)
    cells = [{"bytes": i, "path": f"{n:04d}.png"} for n, i in zip(numbers, images, strict=True)]
    columns = {"image": cells, "mask": masks, "sku": [f"0{number}" for number in numbers]}
    return parquet(columns, row_group_size=rows_in_group, **options)


SHARDS = {"tar": tar_shard, "parquet": parquet_shard}
