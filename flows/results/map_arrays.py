"""`export --format zarr`: a method's maps as one array of image by light by height by width."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from flows.engine.engine import Engine
from flows.engine.partition import Images, Output, Partition, Target
from flows.engine.stored import Stored
from flows.graph.methods import Method
from saliency_tasks.arrays import Map, resize, shrink_to
from storage.folder import Folder
from storage.outputs import Outputs
from storage.outputs.arrays import ArrayGroup

ARRAYS = "zarr"  # the folder, among those of the kinds
DEFAULT_SHAPE = 256, 256


class KeptMaps(Output):
    """Has the workers compute the maps that the store lacks."""

    def __init__(self, methods: Sequence[Method]) -> None:
        self._methods, self.stages = methods, [method.map for method in methods]

    def targets(self, partition: Partition) -> Iterator[Target]:
        return (Target(m.map, partition.variants(lights=m.lights)) for m in self._methods)


def write_array(
    engine: Engine, images: Images, method: Method, shape: tuple[int, int], folder: Folder
) -> None:
    """As `<method>.zarr`, with a row for each row of `images.parquet`, one partition at a time."""
    lights = [engine.kit.lights[number] for number in method.lights]
    group = ArrayGroup(Outputs(folder), f"{method.name}.zarr", {"method": method.name})
    each_image, each_light = {"image": images.count}, {"light": len(lights)}
    group.add("light", each_light, float)
    group.append("light", np.array([light.level for light in lights], float))
    group.add("light_kind", each_light, str)
    group.append("light_kind", np.array([light.kind for light in lights], object))
    for number, given in enumerate(images.partitions):
        partition = given if isinstance(given, Partition) else given(engine.kit)
        labels = _labels(partition)
        if not number:
            for name, column in labels.items():
                group.add(name, each_image, str if column.dtype == object else column.dtype)
            group.add("valid", each_image | each_light, bool)
            sizes = each_image | each_light | {"height": shape[0], "width": shape[1]}
            group.add(
                "maps", sizes, np.uint8, coordinates=" ".join([*labels, "light_kind", "valid"])
            )
        if len(partition.samples):
            for name, column in labels.items():
                group.append(name, column)
            one = replace(Images.of(partition), restore_links=images.restore_links)
            _append_maps(group, engine, one, partition, method, shape)
    group.close()


def _labels(partition: Partition) -> dict[str, np.ndarray]:
    samples = partition.samples
    texts = samples.labels(np.arange(len(samples))).items()
    labels = {name: np.array([t or "" for t in each.to_pylist()], object) for name, each in texts}
    return labels | dict(zip(["image_height", "image_width"], samples.own.sizes.T, strict=True))


def _append_maps(
    group: ArrayGroup,
    engine: Engine,
    images: Images,
    partition: Partition,
    method: Method,
    shape: tuple[int, int],
) -> None:
    """The store gives maps pack by pack. A temporary file puts them in the order of the rows."""
    columns = {light: column for column, light in enumerate(method.lights.tolist())}
    valid = np.zeros((len(partition.samples), len(columns)), bool)
    with TemporaryFile() as file:
        maps = np.memmap(file, np.uint8, "w+", shape=(*valid.shape, *shape))

        def take(stage: Any, row: int, light: int, saliency: Map) -> None:
            maps[row, columns[light]], valid[row, columns[light]] = _fitted(saliency, shape), True

        partition.kit = engine.kit
        wanted = {method.map: partition.variants(lights=method.lights)}
        engine.run(images, [Stored(wanted, take)], gives_up=False)
        group.append("maps", maps)
    group.append("valid", valid)


def _fitted(saliency: Map, shape: tuple[int, int]) -> Map:
    """A side is reduced by area, and enlarged bilinearly."""
    height, width = map(min, saliency.shape, shape)
    return resize(shrink_to(saliency, (height, width)), shape)
