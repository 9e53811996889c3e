"""The batch script of one SLURM job of Dask workers."""

import shlex
import sys
from pathlib import Path

from dask.utils import parse_bytes

from flows.clusters import nodes, tls
from flows.clusters.threads import ONE_THREAD
from flows.clusters.worker import SETTINGS
from flows.settings.job import Slurm

# Dask leaves its scratch files on the node, and SLURM does not always clear them.
_OWN_TEMPORARY_FOLDER = """\
TMPDIR=$(mktemp -d "${TMPDIR:-/tmp}/saliency-XXXXXXXX" || mktemp -d /tmp/saliency-XXXXXXXX) || exit
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT"""


def job_script(
    settings: Slurm, *, name: str, label: str, scheduler: str, key: Path, log: Path
) -> str:
    """`name` is the job's in the queue, and `label` starts the names of its workers."""
    from dask_jobqueue.slurm import SLURMJob

    environment = {**ONE_THREAD, "PYTHONSAFEPATH": "1"} | {
        "DASK_" + setting.upper().replace(".", "__").replace("-", "_"): str(value)
        for setting, value in SETTINGS.items()
    }
    exports = [f"export {variable}={shlex.quote(text)}" for variable, text in environment.items()]
    options = [f"--tls-ca-file={key}", f"--tls-cert={key}", "--memory-limit=0"]
    options += [
        "--no-dashboard",
        f"--worker-class={nodes.__name__}.Worker",
        f"--preload={tls.__name__}",
    ]
    return SLURMJob(
        scheduler,
        name=label,
        job_name=name,
        cores=settings.cores,
        processes=settings.cores,
        memory=settings.memory,
        job_mem=f"{parse_bytes(settings.memory) >> 20}M",  # or it is rounded up to whole GiB
        walltime=settings.walltime,
        queue=settings.queue,
        account=settings.account,
        protocol="tls",
        interface=settings.worker_interface,
        python=shlex.quote(sys.executable),
        worker_extra_args=list(map(shlex.quote, options)),
        # Both, since a `log-directory` in Dask's configuration would take the errors elsewhere.
        job_extra_directives=[f'--output="{log}"', f'--error="{log}"', *settings.directives],
        job_script_prologue=[*settings.prologue, *exports, _OWN_TEMPORARY_FOLDER],
    ).job_script()
