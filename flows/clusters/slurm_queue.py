"""A run's jobs in SLURM's queue, which all have one name.

As a process, `python -m flows.clusters.slurm_queue NAME` cancels them once its parent is gone.
"""

import subprocess
import sys
import threading
from functools import partial

from flows.children import end_with_parent


def queued(name: str) -> dict[str, str] | None:
    """States such as `pending (Resources)` by job id, or None while SLURM does not answer."""
    command = ["squeue", "--me", "--all", "--noheader", f"--name={name}", "--format=%i|%T|%r"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return None
    rows = (line.split("|", 2) for line in done.stdout.splitlines())
    return {job: state.lower() + f" ({why})" * (why != "None") for job, state, why in rows}


def cancel(name: str) -> None:
    subprocess.run(["scancel", "--quiet", "--me", f"--name={name}"])


if __name__ == "__main__":
    end_with_parent(partial(cancel, sys.argv[1]))
    threading.Event().wait()
