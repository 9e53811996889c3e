"""Files on a disk, in an object store or in a zip archive, behind one small interface."""

from storage.folder.entry import Entry
from storage.folder.folder import Folder, read_file, stat_file
from storage.folder.locations import absolute

__all__ = ["Entry", "Folder", "absolute", "read_file", "stat_file"]
