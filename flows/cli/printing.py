"""What a command gives back: results on standard output, and an exit status."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from storage.folder.redaction import without_secrets

DONE = 0
FAILED = 1
WRONG_SETTINGS = 2
SOME_IMAGES_FAILED = 3


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, never cut or wrapped, so that pipes and logs get every digit."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def printable(value: object) -> str:
    """A file's name must not be able to steer the terminal, nor a link to show its secrets."""
    text = f"{value:,}" if type(value) is int else without_secrets(str(value))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def in_units(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


def _print_scores(dataset: Mapping[str, Any], details: Mapping[str, Any]) -> None:
    from flows.results.subsets import titled
    from flows.results.table import empty_masks_note, score_table

    name = printable(titled(dataset["name"], dataset.get("subset")))
    images, masks = dataset["images"], dataset["masks"]
    if scores := [row for row in details["scores"] if row["dataset"] == dataset["name"]]:
        print(f"{name}, maps {'stretched to full range' if details['stretch'] else 'unstretched'}")
        header, rows = score_table(scores)
        print_table(header[1:], (row[1:] for row in rows))
        if note := empty_masks_note(scores):
            print(f"{name}: {note}")
    if masks < images:
        print(f"{name}: {images - masks:,} of {images:,} images have no mask, and are not scored.")


def print_outcome(details: Mapping[str, Any], causes: Sequence[Mapping[str, Any]]) -> int:
    """The scores and the failures of a run. Returns its exit status."""
    for dataset in details["datasets"]:
        _print_scores(dataset, details)
    if not details["failed"]:
        return DONE
    print(f"{details['failed']:,} of {details['images']:,} images failed:", file=sys.stderr)
    for cause in causes[:5]:
        line = "  {count:,} in {stage}, as {path}: {reason}".format(**cause, **cause["examples"][0])
        print(printable(line), file=sys.stderr)
    has_results = details["scores"] or details["failed"] < details["images"]
    return SOME_IMAGES_FAILED if has_results else FAILED
