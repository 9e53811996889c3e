"""What a run tells whoever is watching."""

from typing import Protocol


class Listener(Protocol):
    def begin(self, title: str, total: int, unit: str) -> None: ...

    def advance(self, count: int) -> None: ...

    def end(self) -> None: ...

    def note(self, text: str) -> None: ...


class Listeners(list[Listener]):
    """Any number of listeners, none included, as one."""

    def begin(self, title: str, total: int, unit: str) -> None:
        for listener in self:
            listener.begin(title, total, unit)

    def advance(self, count: int) -> None:
        for listener in self:
            listener.advance(count)

    def end(self) -> None:
        for listener in self:
            listener.end()

    def note(self, text: str) -> None:
        for listener in self:
            listener.note(text)
