"""Runs through a real SLURM of one node. Its daemons bind every address, hence `isolated`."""

import os
import socket
import subprocess
import tempfile
import tomllib
from contextlib import ExitStack, contextmanager

import dask
import psutil
import pytest
import tomli_w

from flows.clusters import children, slurm_queue
from flows.errors import BadSettings, RunFailed
from flows.settings import make_job
from tests.clusters import (
    ROOT,
    Notes,
    background,
    eventually,
    isolated,
    knock_everywhere,
    run_on_cluster,
)
from tests.jobs import SALIENCY, run_directly, write_dataset
from tests.servers import require

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000
PartitionName=batch Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""
# Stand-ins, since real clusters need an accounting database to find each other.
ELSEWHERE = {
    "sbatch": "echo '7;far'",
    "squeue": """case "$* $SQUEUE_PARTITION" in
        *'--clusters=far ') printf 'CLUSTER: far\\n7|PENDING|Resources\\n';; esac""",
    "scancel": 'echo "$*" >> "$0.log"',
}


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def queue():
    return slurm("squeue", "--noheader", "--format=%i")


@contextmanager
def running_slurm(folder):
    munged, controller, node = map(require, ["munged", "slurmctld", "slurmd"])
    socket.sethostname("localhost")
    # With no address besides 127.0.0.1, SLURM's look-ups find no address family in use.
    subprocess.run(["ip", "addr", "add", "10.0.0.1/32", "dev", "lo"], check=True)
    (folder / "slurm.conf").write_text(CONFIGURATION)
    (folder / "munge.key").write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    (temporary := folder / "tmp").mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(background(munged, "-Ff", "--socket=/run/munge.socket", *files))
        eventually(lambda: os.access("/run/munge.socket", os.F_OK))
        stack.enter_context(background(controller, "-D"))
        stack.enter_context(background(node, "-D"))
        eventually(lambda: slurm("sinfo", "--noheader", "-p", "batch", "--format=%t") == ["idle"])
        yield
        eventually(lambda: not queue(), 20)
        eventually(lambda: not any(temporary.iterdir()) and not any(folder.rglob(".tls-*")), 10)


@isolated
def test_a_job_waits_in_the_queue_outlives_its_workers_and_leaves_none(tmp_path):
    folder = tmp_path / "my run's files"
    write_dataset(folder / "images", 12)
    settings = tomllib.loads((ROOT / "deploy/slurm/job.toml").read_text())
    settings["methods"] = ["ft"]
    settings["slurm"] |= {"jobs": 1, "cores": 2, "memory": "2500M", "queue": "closed"}
    (folder / "job.toml").write_text(tomli_w.dumps(settings))

    class Operator(Notes):
        def note(self, text):
            super().note(text)
            if "pending (PartitionDown)" in text:
                slurm("scontrol", "update", "PartitionName=closed", "State=UP")

    def end_the_first_job(job_run):
        workers = job_run.engine.workers
        assert workers.slots == 2
        assert slurm("squeue", "--noheader", "--format=%m") == ["2500M"]
        job_run.prepare()
        eventually(lambda: len(workers.client.nthreads()) == 2)
        assert all(address.startswith("tls://") for address in workers.client.nthreads())
        for pid in workers.client.run(os.getpid).values():  # the job's workers and their nannies
            assert set(knock_everywhere(psutil.Process(pid).parent())) == {"certificate"}
        [key] = (folder / "slurm-logs").glob(".tls-*/*")
        assert not key.stat().st_mode & 0o077
        slurm("scancel", *queue())
        eventually(lambda: not queue())
        eventually(lambda: workers.slots and queue())

    with running_slurm(tmp_path):
        notes = Operator()
        summary = run_on_cluster(folder / "job.toml", notes=notes, once_started=end_the_first_job)
    assert "SLURM jobs: 1 pending (PartitionDown)" in notes
    assert "SLURM job 1 has ended. Submitting another." in notes
    local = run_directly(folder / "images", methods="ft", out=tmp_path / "local")
    assert summary["scores"] == local.details["scores"]
    assert len(list((folder / "out/maps").rglob("*.png"))) == 12


@isolated
def test_runs_that_get_no_workers_say_why_and_leave_no_job(tmp_path):
    job = {"images": str(write_dataset(tmp_path / "data", 2)), "methods": ["centre"], "out": "out"}

    def job_file(**settings):
        (tmp_path / "job.toml").write_text(tomli_w.dumps({**job, "slurm": settings}))
        return tmp_path / "job.toml"

    with running_slurm(tmp_path):
        with pytest.raises(RunFailed, match=r"SLURM refused the job .*invalid partition"):
            run_on_cluster(job_file(queue="misspelt"))
        with (
            dask.config.set({"jobqueue.slurm.log-directory": str(tmp_path / "elsewhere")}),
            pytest.raises(RunFailed, match=r"ended before its workers reached .*no such module"),
        ):
            run_on_cluster(job_file(prologue="echo no such module >&2; exit 1"))
        with pytest.raises(BadSettings, match="there is no 'ib7' here"):
            run_on_cluster(job_file(interface="ib7"))
        with background(*SALIENCY, "run", job_file(queue="closed", jobs=2)) as driver:
            eventually(lambda: len(queue()) == 2)
            driver.kill()
            eventually(lambda: not queue(), 20)


def test_a_job_on_another_cluster_is_followed_and_cancelled(tmp_path, monkeypatch):
    for name, script in ELSEWHERE.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    job = slurm_queue.submit("")
    assert slurm_queue.queued("run", [job]) == {job: "pending (Resources)"}
    children.spawn(slurm_queue.__name__, "run", environment=os.environ).communicate(job)
    assert "--name=run --quiet --clusters=far" in (tmp_path / "scancel.log").read_text()


@pytest.mark.parametrize("memory", ["8G", "8 GB", "8gib"])
def test_memory_is_read_as_slurm_reads_it(memory):
    assert make_job("images", slurm={"memory": memory}).slurm.memory == "8GiB"


@pytest.mark.parametrize(
    ("settings", "message"), [({"memory": "8000"}, "its unit"), ({"logs": "s3://b/c"}, "not a URL")]
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(BadSettings, match=message):
        make_job("images", slurm=settings)
