"""Finding a data set's images and masks, from listings rather than by reading the files.

`scanning`, and `ready_files` for a folder of masks or maps alone, take these steps:

1. `folders`, or `manifest` with `manifest_formats`, lists the files.
2. `layouts` tells the masks from the images, and `aliases` drops what links list twice.
3. `matching` pairs them.
4. `naming` gives each image the name under which it is reported.

All of them judge names by `words`, and keep files in the columns of `listing`, `rows` and `urls`.
"""

from storage.datasets.folders import OUTPUT_MARKER
from storage.datasets.ready_files import list_masks, match_files
from storage.datasets.scanning import Dataset, scan

__all__ = ["OUTPUT_MARKER", "Dataset", "list_masks", "match_files", "scan"]
