"""What Prefect's UI shows of a run: its log, its progress and its scores."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.logging import get_run_logger

from flows.orchestration.client import cause_of
from flows.results.result import Result
from flows.results.table import score_table
from storage.folder.redaction import without_secrets

UPDATE_SECONDS = 5
LAST_UPDATE_SECONDS = 2  # that the run waits for a bar to be filled


class FlowProgress:
    """A progress listener. Work that is over within seconds gets log lines and no bar.

    A thread draws the bar, so that the work never waits for a server that is slow or gone.
    """

    def begin(self, title: str, total: int, unit: str) -> None:
        self._bar = _Bar(f"{title} {total:,} {unit}", total)
        self._drawing = threading.Thread(
            target=copy_context().run, args=[self._bar.keep_drawn], daemon=True
        )
        self._drawing.start()
        self.note(self._bar.title)

    def advance(self, count: int) -> None:
        self._bar.done += count

    def end(self) -> None:
        self._bar.ended.set()
        self._drawing.join(LAST_UPDATE_SECONDS)

    def note(self, text: str) -> None:
        get_run_logger().info("%s", without_secrets(text))


class _Bar:
    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0
        self.ended = threading.Event()
        self._artifact: UUID | None = None

    def keep_drawn(self) -> None:
        while not self.ended.wait(UPDATE_SECONDS):
            self._draw()
        if self._artifact:
            self._draw()

    def _draw(self) -> None:
        percent = min(100, 100 * self.done / max(self.total, 1))
        with _optional("a progress update"):
            if self._artifact:
                update_progress_artifact(self._artifact, percent)
            else:
                created = create_progress_artifact(percent, description=self.title)
                self._artifact = cast(UUID, created)


def publish_scores(result: Result) -> None:
    details = result.details
    computed = ", ".join(f"{name} {count:,}" for name, count in details["computed"].items())
    outcome = (
        f"{details['images']:,} images, {details['failed']:,} failed. "
        f"Computed: {computed or 'nothing'}. Results: {without_secrets(result.out.url)}"
    )
    get_run_logger().log(logging.WARNING if details["failed"] else logging.INFO, "%s", outcome)
    header, rows = score_table(details["scores"])
    table = [dict(zip(header, row, strict=True)) for row in rows]
    with _optional("the table of scores"):
        create_table_artifact(table, key="saliency-scores", description=_as_text(outcome))


@contextmanager
def _optional(what: str) -> Iterator[None]:
    """What only the UI would show is not worth a run."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("Prefect's server did not take %s (%s).", what, cause_of(error))


def _as_text(text: str) -> str:
    """Descriptions are Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&~!])", r"\\\1", text)
