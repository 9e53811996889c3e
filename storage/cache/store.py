"""A store's root and its format version."""

import json
import re

from storage.cache.packs import Pack, Shelf
from storage.errors import BadInput, StorageFault
from storage.folder import Folder

FORMAT = 1
FORMAT_FILE = "saliency-store.json"
SHELF_NAME = r"[\w.-]+-[0-9a-f]{20}"


class Store:
    """Shelves of packs, and the records of the runs that need them."""

    def __init__(self, location: str) -> None:
        self.root = Folder(location)
        self._created = False

    def exists(self) -> bool:
        """Whether there is a store here. One that this release cannot read is refused."""
        try:
            found = int(json.loads(self.root.read(FORMAT_FILE))["format"])
        except FileNotFoundError:
            return False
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
        return True

    def create(self) -> None:
        if not self.exists():
            self.root.write(FORMAT_FILE, json.dumps({"format": FORMAT}).encode())
        self._created = True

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

    def write(self, shelf: str, pack: Pack) -> None:
        """Commit a pack. If the store vanishes meanwhile, say that rather than name one file."""
        try:
            self.shelf(shelf).write(pack)
        except StorageFault as fault:
            if isinstance(fault.__cause__, FileNotFoundError):
                self.check_still_there()
            raise


def shelf_name(stage: str, recipe: str) -> str:
    """The recipe identifies a shelf. The stage's name is there for people."""
    return (
        re.sub(r"[^\w.-]", "_", stage, flags=re.ASCII)[:60].lstrip(".").rjust(1, "_") + f"-{recipe}"
    )


def shelf_names(store: Store) -> list[str]:
    """The shelves that have a committed pack."""
    folders = {entry.name.partition("/")[0] for entry in (store.root / "commits").list()}
    return sorted(name for name in folders if re.fullmatch(SHELF_NAME, name))
