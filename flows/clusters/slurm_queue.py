"""A run's jobs in SLURM's queue, which all have one name.

As a process, with that name and some folders as arguments, it waits until its parent is gone. Then
it cancels the jobs and removes the folders.
"""

import shutil
import subprocess
import sys

from flows.errors import RunFailed


def submit(script: str) -> str:
    """Returns the job's id."""
    done = subprocess.run(["sbatch", "--parsable"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise RunFailed(f"SLURM refused the job ({done.stderr.strip()}): check [slurm]")
    return done.stdout.split()[-1].partition(";")[0]  # a site's wrapper may print more before it


def queued(name: str) -> dict[str, str] | None:
    """States such as `pending (Resources)` by job id, or None while SLURM does not answer."""
    command = ["squeue", "--me", "--all", "--noheader", f"--name={name}", "--format=%i|%T|%r"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return None
    rows = (line.split("|", 2) for line in done.stdout.splitlines())
    return {job: state.lower() + f" ({why})" * (why != "None") for job, state, why in rows}


def clean_up_after_parent(name: str, *folders: str) -> None:
    sys.stdin.read()
    subprocess.run(["scancel", "--quiet", "--me", f"--name={name}"])
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clean_up_after_parent(*sys.argv[1:])
