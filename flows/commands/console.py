"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LINE_SECONDS = 10


class ConsoleProgress:
    def __init__(self) -> None:
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar: Progress | None = None

    def begin(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._unit, self._done = title, total, unit, 0
        self._began = self._printed = time.monotonic()
        if self._console.is_terminal:
            columns = TextColumn(title), BarColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=self._console, refresh_per_second=2)
            self._task = self._bar.add_task(self._state(), total=total)
            self._bar.start()

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar:
            self._bar.update(self._task, completed=self._done, description=self._state())
        elif self._done >= self._total or time.monotonic() > self._printed + LINE_SECONDS:
            self._printed = time.monotonic()
            self.note(f"{self._title} {self._state()}")

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def note(self, text: str) -> None:
        self._console.print(text)

    def _state(self) -> str:
        count = f"{self._done:,}/{self._total:,} {self._unit}"
        if not self._done:
            return count
        rate = self._done / (time.monotonic() - self._began)
        left = timedelta(seconds=round((self._total - self._done) / rate))
        return f"{count}, {rate:,.0f}/s, {left} left"
