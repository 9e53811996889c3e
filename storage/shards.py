"""WebDataset shards: tar files in which the files of one sample share a key."""

import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from storage.folder import Folder

_SHARD = re.compile(r"shard-\d{9}_[\w+-]+\.tar")


def write_shard(
    folder: Folder, samples: Iterator[tuple[str, Mapping[str, bytes], Mapping[str, Any]]]
) -> None:
    """Write (key, content by extension, description) samples. The first key names the shard.

    Keys hold no dot, since readers take everything after the first one as the extension.
    """
    if (first := next(samples, None)) is None:
        return
    with (
        folder.writer(f"shard-{first[0]}.tar") as file,
        tarfile.open(fileobj=file, mode="w|") as tar,
    ):
        for key, contents, description in chain([first], samples):
            for extension, data in {**contents, ".json": json.dumps(description).encode()}.items():
                member = tarfile.TarInfo(key + extension)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def clear_shards(folder: Folder) -> None:
    """An earlier export's shards may be cut differently, and would repeat samples."""
    folder.delete([entry.name for entry in folder.list() if _SHARD.fullmatch(entry.name)])
