"""Finding a data set's images and masks, from listings rather than by reading the files.

`scanning` takes these steps, and `sources` calls it for a whole source or for each piece:

1. `folders` lists the files. So do `manifest` (by `manifest_formats`) and `shards` (by `samples`),
   from the `data_files` that a location names and the `columns` that hold images.
2. `layouts` tells the masks from the images, and drops what links list twice.
3. `matching` pairs them.
4. `naming` gives each image the name under which it is reported, or `ids` does.

All of them judge names by `words`. Pieces agree on decisions by a `poll`, and add up `findings`.
"""

from storage.datasets.columns import Columns
from storage.datasets.findings import Findings
from storage.datasets.folders import OUTPUT_MARKER, TooManyFiles
from storage.datasets.scanning import Dataset
from storage.datasets.shards import Indexes
from storage.datasets.sources import Piece, Source, split

__all__ = [
    "OUTPUT_MARKER",
    "Columns",
    "Dataset",
    "Findings",
    "Indexes",
    "Piece",
    "Source",
    "TooManyFiles",
    "split",
]
