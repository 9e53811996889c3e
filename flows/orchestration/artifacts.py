"""What Prefect's UI shows of a run: its log, its progress and its scores."""

import logging
import re
import time
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.logging import get_run_logger

from flows.results.result import Result
from flows.results.table import score_table

UPDATE_SECONDS = 5


class FlowProgress:
    """A progress listener. Work that is over within seconds gets log lines and no bar."""

    def begin(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._done = f"{title} {total:,} {unit}", total, 0
        self._bar: UUID | None = None
        self._updated = time.monotonic()
        self.note(self._title)

    def advance(self, count: int) -> None:
        self._done += count
        finished = self._bar and self._done >= self._total
        if finished or time.monotonic() > self._updated + UPDATE_SECONDS:
            self._updated, percent = time.monotonic(), min(100, 100 * self._done / self._total)
            if self._bar:
                update_progress_artifact(self._bar, percent)
            else:
                self._bar = cast(UUID, create_progress_artifact(percent, description=self._title))

    def end(self) -> None:
        pass

    def note(self, text: str) -> None:
        get_run_logger().info("%s", text)


def publish_scores(result: Result) -> None:
    details = result.details
    computed = ", ".join(f"{name} {count:,}" for name, count in details["computed"].items())
    outcome = (
        f"{details['images']:,} images, {details['failed']:,} failed. "
        f"Computed: {computed or 'nothing'}. Results: {result.out.url}"
    )
    get_run_logger().log(logging.WARNING if details["failed"] else logging.INFO, "%s", outcome)
    header, rows = score_table(details["scores"])
    table = [dict(zip(header, row, strict=True)) for row in rows]
    create_table_artifact(table, key="saliency-scores", description=_as_text(outcome))


def _as_text(text: str) -> str:
    """Descriptions are Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&~!])", r"\\\1", text)
