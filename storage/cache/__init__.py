"""The store of results: immutable Zarr packs on a disk or an object store."""

from storage.cache.index import Index, find_keys, load_index, save_index
from storage.cache.packs import DamagedPack, Keys, Pack, Shelf
from storage.cache.store import Store

__all__ = [
    "DamagedPack",
    "Index",
    "Keys",
    "Pack",
    "Shelf",
    "Store",
    "find_keys",
    "load_index",
    "save_index",
]
