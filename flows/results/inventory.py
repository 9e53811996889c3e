"""`images.parquet` and `failures.parquet`: what a run was given, and what of it failed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.engine.failures import Failure
from flows.engine.partition import Gathered, Output, Partition
from flows.engine.samples import FILE_COLUMNS, Files, Samples
from flows.engine.scanning import maps_of
from flows.graph.sources import MASK_FILE
from flows.results.layout import FAILURES_FILE, IMAGES_FILE
from flows.settings import READY_MAPS, Job
from storage.arrow import from_numpy, from_texts, to_fixed_bytes, to_numbers
from storage.datasets import Source
from storage.datasets.manifest import ManifestWalk
from storage.datasets.shards import ShardWalk
from storage.errors import BadInput, StorageFault
from storage.folder.archive import split_member
from storage.folder.redaction import without_secrets
from storage.parts import places_of

COUNTS = "counts"  # the total that holds each data set's images, and below them its masks


class Inventory(Output):
    """Each partition is one row group of both tables."""

    def __init__(self, *, with_images: bool = False) -> None:
        self._with_images = with_images

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        samples = partition.samples
        counted = samples.datasets, samples.datasets[samples.files[MASK_FILE.name].present]
        yield (
            COUNTS,
            np.array([np.bincount(n, minlength=len(samples.dataset_names)) for n in counted]),
        )
        yield FAILURES_FILE, partition.failures.table(samples)
        if self._with_images:
            yield IMAGES_FILE, _images_table(samples)


def _images_table(samples: Samples) -> pa.Table:
    """For each source, its file's path, hash and size: the way from a name to the store's keys."""
    columns = samples.labels(np.arange(len(samples)))
    for name, files in samples.files.items():
        if pc.any(pc.match_substring(urls := files.urls, "://")).as_py():
            urls = from_texts(url and without_secrets(url) for url in urls.to_pylist())
        columns[f"{name}_path"] = urls
        columns[f"{name}_hash"] = from_numpy(files.digests)
        columns[f"{name}_height"] = from_numpy(files.sizes[:, 0])
        columns[f"{name}_width"] = from_numpy(files.sizes[:, 1])
    return pa.table(columns)


def read_partition(
    part: str, dataset_names: Sequence[str], images: pa.Table, failures: pa.Table
) -> Partition:
    """From rows of a finished run's tables. `failures` may hold those of other images too.

    Only files that could not be read count as failed. Any other is tried again when asked for.
    """
    datasets = to_numbers(pc.index_in(images["dataset"], from_texts(dataset_names)), np.int16)
    names = images["image"].to_pylist()
    ids = images["id"] if "id" in images.column_names else None
    samples = Samples(images["image"], dataset_names, datasets, places_of(names), {}, ids)
    for column in (name for name in images.column_names if name.endswith("_path")):
        name, columns = column.removesuffix("_path"), np.zeros(len(images), FILE_COLUMNS)
        files = samples.files[name] = Files(name, images[column], columns)
        files.digests[:] = to_fixed_bytes(images[f"{name}_hash"])
        files.sizes.T[:] = [
            to_numbers(images[f"{name}_{s}"], np.int32) for s in ("height", "width")
        ]
    listed = {
        (f["dataset"], f["image"]): Failure(f["stage"], f["reason"]) for f in failures.to_pylist()
    }
    pairs = zip(map(dataset_names.__getitem__, datasets), names, strict=True) if listed else ()
    earlier = {row: listed[pair] for row, pair in enumerate(pairs) if pair in listed}
    needed = [files for name, files in samples.files.items() if name != MASK_FILE.name]
    identified = np.all([files.identified for files in needed], axis=0)
    partition = Partition(part, samples, earlier=earlier)
    partition.failures.first = {row: f for row, f in earlier.items() if not identified[row]}
    return partition


class Links:
    """Gives the links in a run's tables their secrets back, from the job and its manifests.

    A manifest that has been signed anew serves as well. A link that it no longer holds stays as it
    is, and fails if it is read.
    """

    def __init__(self, job: Job, dataset_names: Sequence[str]) -> None:
        self._job, self._dataset_names = job, dataset_names

    def restore(self, samples: Samples) -> None:
        def restored(url: str) -> str:
            file, _ = split_member(url)
            return self._whole.get(file, file) + url[len(file) :]

        for files in samples.files.values():
            if pc.any(pc.match_substring_regex(files.urls, "^https?://")).as_py():
                urls = from_texts(url and restored(url) for url in files.urls.to_pylist())
                files.urls = pa.chunked_array([urls])

    @cached_property
    def _whole(self) -> dict[str, str]:
        given = [at for spec in self._job.datasets for at in (spec.images, spec.masks) if at]
        for spec in self._job.methods:
            if spec.method == READY_MAPS:
                given += (maps_of(spec, name) for name in self._dataset_names)
        for data in self._job.datasets:
            with suppress(BadInput, StorageFault):
                walk = Source(data.images, columns=data.columns).walks()["image"]
                if isinstance(walk, ShardWalk):
                    given += (shard.url for shard in walk.shards)
                elif isinstance(walk, ManifestWalk):
                    given += (cell for row in walk for cell in (row.image, row.mask))
        return {without_secrets(file): file for file, _ in map(split_member, given)}
