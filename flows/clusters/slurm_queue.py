"""A run's jobs in SLURM's queues, which all have one name.

dask-jobqueue writes their script. Its `SLURMCluster` never looks at the queue and does not outlive
the driver, so the jobs are submitted, followed and cancelled here.

`python -m flows.clusters.slurm_queue NAME FOLDER...` reads the jobs' ids until its parent is gone.
Then it cancels the jobs and removes the folders.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from functools import partial

from flows.clusters.children import ending_with_parent
from flows.errors import RunFailed


def submit(script: str) -> str:
    """Returns the job's id, which is `NUMBER;CLUSTER` for a job that `--clusters` has placed."""
    done = subprocess.run(["sbatch", "--parsable"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise RunFailed(f"SLURM refused the job ({done.stderr.strip()}): check [slurm]")
    return done.stdout.split()[-1]  # a site's wrapper may print more before it


def queued(name: str, jobs: Iterable[str]) -> dict[str, str] | None:
    """States such as `pending (Resources)` by job id, or None while SLURM does not answer."""
    states = {}
    for cluster in _clusters_of(jobs):
        done = _ask("squeue", name, cluster, "--all", "--noheader", "--format=%i|%T|%r")
        if done.returncode:
            return None
        # A line that names the cluster may come first.
        rows = (line.split("|", 2) for line in done.stdout.splitlines() if "|" in line)
        for number, state, why in rows:
            job = f"{number};{cluster}" if cluster else number
            states[job] = state.lower() + f" ({why})" * (why != "None")
    return states


def _cancel(name: str, jobs: str) -> None:
    for cluster in {"", *_clusters_of(jobs.split())}:
        sys.stderr.write(_ask("scancel", name, cluster, "--quiet").stderr)


def _clusters_of(jobs: Iterable[str]) -> set[str]:
    """The local cluster has an empty name."""
    return {job.partition(";")[2] for job in jobs}


def _ask(program: str, name: str, cluster: str, *options: str) -> subprocess.CompletedProcess[str]:
    command = [program, "--me", f"--name={name}", *options]
    if cluster:
        command.append(f"--clusters={cluster}")
    # The user's own defaults, such as SQUEUE_PARTITION, would hide jobs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(f"{program.upper()}_")}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


if __name__ == "__main__":
    with ending_with_parent(*sys.argv[2:], wind_up=partial(_cancel, sys.argv[1])):
        signal.pause()
