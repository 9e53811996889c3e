"""A store's root: its format, its shelves, and the depths of the parts that it holds."""

import json
import re
from collections.abc import Mapping
from typing import Any

from storage.cache.index import save_index
from storage.cache.packs import ID, PACK_ID, Pack, Shelf, part_of
from storage.cache.zarr_format import make_group
from storage.errors import BadInput, StorageFault
from storage.folder import Folder
from storage.overlap import overlapped

FORMAT = 2
FORMAT_FILE = "saliency-store.json"
SHELF_NAME = r"[\w.-]+-[0-9a-f]{20}"
MARKER = re.compile(rf"commits/({SHELF_NAME})(?:\.[0-3]+)?/({PACK_ID})\.json")
OLD_INDEX = re.compile(rf"index/{SHELF_NAME}/{ID}\.npz")  # of format 1


class Store:
    """Shelves of packs, and the records of the runs that need them."""

    def __init__(self, location: str) -> None:
        self.root = Folder(location)
        self._created = False

    def exists(self) -> bool:
        """Whether there is a store here. One that this release cannot read is refused."""
        return self._format() is not None

    def _format(self) -> int | None:
        try:
            found = int(json.loads(self.root.read(FORMAT_FILE))["format"])
        except FileNotFoundError:
            return None
        except BadInput:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(
                f"{self.root.url}/{FORMAT_FILE} is damaged: delete it, and it is written again"
            ) from error
        if found > FORMAT:
            raise BadInput(
                f"the store at {self.root.url} has format {found}, and this release reads "
                f"format {FORMAT}: upgrade saliency-flows, or use another --store"
            )
        return found

    def create(self, depth: int = 0) -> None:
        """Make or upgrade the store, for a run whose parts have this depth."""
        if self._format() != FORMAT:
            self._upgrade()
        if depth:
            self.root.write(f"depths/{depth}", b"")
        self._created = True

    def _upgrade(self) -> None:
        """No result is touched, and the format is written last, so a killed upgrade starts over."""
        make_group(self.root)
        make_group(self.root / "packs")
        for name, part in shelf_parts(self):
            save_index(self.shelf(name), part)
        self.root.delete([e.name for e in self.root.list("index") if OLD_INDEX.fullmatch(e.name)])
        self.root.write(FORMAT_FILE, json.dumps({"format": FORMAT}).encode())

    def depths(self) -> set[int]:
        names = (entry.name for entry in (self.root / "depths").list())
        return {0, *(int(name) for name in names if re.fullmatch(r"[12]?[0-9]", name))}

    def describe(self, shelves: Mapping[str, Mapping[str, Any]]) -> None:
        """Make shelves Zarr groups with these attributes. An unchanged one costs one read."""

        def describe_one(name: str) -> None:
            make_group(self.shelf(name).packs, shelves[name])

        list(overlapped(self.root, describe_one, shelves))

    def check_still_there(self) -> None:
        """Writing would go on unnoticed in a deleted folder, or under an empty mount point."""
        if self._created and not self.exists():
            raise StorageFault(
                f"the store at {self.root.url} is gone: check that it is mounted on every "
                "worker, and that nothing deletes it"
            )

    def require(self) -> None:
        if not self.exists():
            raise BadInput(f"there is no store at {self.root.url}: give a store or a run's folder")

    def shelf(self, name: str) -> Shelf:
        return Shelf(self.root, name)

    def write(self, shelf: str, pack: Pack, part: str = "") -> None:
        """Commit a pack. If the store vanishes meanwhile, say that rather than name one file."""
        try:
            self.shelf(shelf).write(pack, part)
        except StorageFault as fault:
            if isinstance(fault.__cause__, FileNotFoundError):
                self.check_still_there()
            raise


def shelf_name(stage: str, recipe: str) -> str:
    """The recipe identifies a shelf. The stage's name is there for people."""
    plain = re.sub(r"[^\w.-]", "_", stage, flags=re.ASCII)[:60].lstrip(".")
    return f"{plain or '_'}-{recipe}"


def shelf_parts(store: Store) -> list[tuple[str, str]]:
    """Each shelf and part that has a committed pack."""
    markers = (MARKER.fullmatch(entry.name) for entry in store.root.list("commits"))
    return sorted({(marker[1], part_of(marker[2])) for marker in markers if marker})


def shelf_names(store: Store) -> list[str]:
    return sorted({name for name, _ in shelf_parts(store)})
