"""What a scan has left out, in a form that adds up over the pieces of a source."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

EXAMPLE = "\0"  # in a note, stands for the first of its files by name


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)  # by note
    examples: dict[str, str] = field(default_factory=dict)  # by note
    extensions: Counter[str] = field(default_factory=Counter)  # of the files that are no pictures

    def note(self, note: str, count: int, examples: Iterable[str] = ()) -> None:
        self.counts[note] += int(count)
        if (first := min(examples, default=None)) is not None:
            self.examples[note] = min(first, self.examples.get(note, first))

    def __add__(self, other: "Findings") -> "Findings":
        total = Findings(extensions=self.extensions + other.extensions)
        for part in (self, other):
            for note, count in part.counts.items():
                total.note(note, count, [part.examples[note]] if note in part.examples else [])
        return total

    def notes(self) -> list[str]:
        notes = [
            f"{note.replace(EXAMPLE, self.examples.get(note, ''))}: {count:,}."
            for note, count in self.counts.items()
            if count > 0
        ]
        if self.extensions:
            common = sorted(self.extensions, key=lambda kind: (-self.extensions[kind], kind))[:3]
            kinds = ", ".join(f".{kind}" if kind else "none" for kind in common)
            total = self.extensions.total()
            notes.insert(0, f"Files left out for their extension ({kinds}): {total:,}.")
        return notes
