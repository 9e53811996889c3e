"""Finding a data set's images and masks, from listings rather than by reading the files."""

from storage.datasets.pictures import list_masks, match_files
from storage.datasets.scanning import Dataset, scan
from storage.datasets.sources import OUTPUT_MARKER

__all__ = ["OUTPUT_MARKER", "Dataset", "list_masks", "match_files", "scan"]
