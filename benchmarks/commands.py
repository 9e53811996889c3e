"""Running the command line as a user does, under a clock and a memory gauge."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

from flows.cli.printing import DONE, SOME_IMAGES_FAILED
from flows.clusters import nanny

SALIENCY = [sys.executable, "-m", "flows"]


@dataclass
class Usage:
    seconds: float = 0
    driver_seconds: float = 0  # processor time of the first process, to within one sample
    driver_bytes: int = 0  # peak of the first process, without mapped files, which come and go
    total_seconds: float = 0  # processor time of it and its children, each to within one sample
    worker_bytes: int = 0  # the largest such peak of a worker
    total_bytes: int = 0  # peak of the sum over it and its children


def measure(command: list[Any], **environment: str) -> Usage:
    usage, start = Usage(), time.perf_counter()
    process = psutil.Popen(
        [str(word) for word in command],
        env={**os.environ, **environment},
        stdout=subprocess.DEVNULL,
        stderr=(errors := TemporaryFile()),  # noqa: SIM115 - a pipe would fill, and stop it
    )
    sampled, spent = 0.0, dict[int, float]()
    while process.poll() is None:
        if time.perf_counter() > sampled + 0.1:
            sampled = time.perf_counter()
            with suppress(psutil.Error):
                family = [process, *process.children(True)]
                own, *others = (p.memory_info() for p in family)
                spent |= {p.pid: sum(p.cpu_times()[:2]) for p in family}
                for child, memory in zip(family[1:], others, strict=True):
                    if nanny.__name__ in " ".join(child.cmdline()):
                        usage.worker_bytes = max(usage.worker_bytes, memory.rss - memory.shared)
                usage.driver_seconds = sum(process.cpu_times()[:2])
                usage.driver_bytes = max(usage.driver_bytes, own.rss - own.shared)
                usage.total_bytes = max(usage.total_bytes, sum(m.rss for m in [own, *others]))
        time.sleep(0.01)
    usage.seconds, usage.total_seconds = time.perf_counter() - start, sum(spent.values())
    if process.returncode not in (DONE, SOME_IMAGES_FAILED):  # such as one with no object
        errors.seek(0)
        raise RuntimeError(f"{command} failed:\n{errors.read().decode()}")
    return usage


def saliency(*arguments: Any, **environment: str) -> Usage:
    return measure([*SALIENCY, *arguments], **environment)


def summary_of(out: Path) -> dict[str, Any]:
    return json.loads((out / "summary.json").read_text())
