"""`--prune`: removing the pictures of images that have left the data set."""

from collections.abc import Sequence

from flows.engine.partition import Output
from flows.graph.stages import IMAGE, PHOTO
from flows.report.previews import PREVIEW
from flows.report.wording import counted
from flows.results.packed import Packed
from flows.results.result import Result
from flows.results.saved_pictures import DEPARTED, Pictures
from saliency_tasks.pictures.style import KINDS
from storage.cache.garbage import drop_unused_images
from storage.datasets import OUTPUT_MARKER
from storage.folder import Folder
from storage.outputs import exists
from storage.outputs.shard_folder import holds_shards


def prune(result: Result, parents: Sequence[Folder], scratch: Folder) -> None:
    """From the folders of all kinds, as files and in shards, and from the store."""
    engine, datasets = result.engine, len(result.details["datasets"])
    folders = [parent / kind for parent in parents for kind in KINDS]
    folders = [folder for folder in folders if exists(folder, OUTPUT_MARKER)]
    outputs: list[Output] = [Pictures(folder, (), datasets, "remove") for folder in folders]
    outputs += (Packed(f, (), datasets, "remove") for f in folders if holds_shards(f))
    engine.run(result.images(scratch), outputs, title="Pruning")
    store = engine.kit.store
    if dropped := drop_unused_images(store, [PREVIEW, PHOTO.name, IMAGE.name]):
        engine.progress.note(
            f"Removed {counted(dropped, 'picture')} {DEPARTED} from {store.root.url}."
        )
