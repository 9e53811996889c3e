"""A scheduler, three workers and a driver, each on a host of its own, sharing nothing but S3."""

import shlex
import subprocess
from contextlib import ExitStack

from storage.folder import Folder
from tests import servers
from tests.clusters import (
    DASK,
    NO_DASHBOARD,
    background,
    client_tls,
    eventually,
    isolated,
    make_tls,
    tls_options,
)
from tests.jobs import SALIENCY, run_directly, summary_of, write_dataset

S3_HOST, SCHEDULER = "10.0.0.1", "tls://10.0.0.2:8786"
WORKERS = ["worker1", "worker2", "worker3"]

# Only the driver has this file. Its method signs in with each worker that runs it, and then waits
# for the others, or on a busy machine two workers could do all the work before the third is ready.
MODEL = """
import os, time, pathlib

def predict(image):
    if signature := os.environ.get("SIGNATURE"):
        time.sleep(0.1)
        if image.shape == (48, 64, 3) and not os.path.exists(signature):  # no trial picture
            pathlib.Path(signature).touch()
            for _ in range(300):
                time.sleep(0.1 * (len(os.listdir(os.path.dirname(signature))) < 3))
    return image.max(axis=2) / 255
"""


def make_network(hosts):
    """A bridge at S3_HOST in this namespace, and the hosts at the addresses that follow."""
    commands = ["link add hub type bridge", f"addr add {S3_HOST}/24 dev hub", "link set hub up"]
    for number, host in enumerate(hosts, 2):
        commands += [
            f"netns add {host}",
            f"link add {host} type veth peer name eth0 netns {host}",
            f"link set {host} master hub up",
            f"-n {host} addr add 10.0.0.{number}/24 dev eth0",
            f"-n {host} link set eth0 up",
            f"-n {host} link set lo up",
        ]
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def on(host, *command, hiding):
    """The command on a host, which finds an empty disk of its own in place of `hiding`."""
    script = f'mount -t tmpfs tmpfs {shlex.quote(str(hiding))} && exec "$@"'
    return ["ip", "netns", "exec", host, "sh", "-c", script, "sh", *map(str, command)]


@isolated
def test_hosts_that_share_only_s3(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    make_network(["scheduler", "driver", *WORKERS])
    tls, home, disk, signed = (
        make_tls(tmp_path / "tls"),
        *(tmp_path / n for n in ("home", "s3", "signed")),
    )
    for folder in (home, disk, signed):
        folder.mkdir()
    (home / "model.py").write_text(MODEL)
    methods, bucket = ["ft", f"{home}/model.py:predict"], f"s3://{servers.BUCKET}"

    def drive(*arguments):
        options = [f"--tls-{name}={path}" for name, path in client_tls(tls).items()]
        options += [f"--scheduler={SCHEDULER}", *(f"--method={method}" for method in methods)]
        command = on(
            "driver", *SALIENCY, "run", f"{bucket}/data", *options, *arguments, hiding=disk
        )
        return subprocess.run(command, capture_output=True, text=True)

    with ExitStack() as stack:
        endpoint = stack.enter_context(servers.seaweedfs(disk, S3_HOST))
        for name, value in servers.s3_environment(endpoint).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("NO_PROXY", f"127.0.0.1,{S3_HOST}")
        log = stack.enter_context((tmp_path / "scheduler.log").open("w"))
        scheduler = [*DASK, "scheduler", f"--host={SCHEDULER}", *tls_options(tls, "scheduler")]
        stack.enter_context(
            background(*on("scheduler", *scheduler, *NO_DASHBOARD, hiding=home), stderr=log)
        )
        for host in WORKERS:
            worker = [*DASK, "worker", SCHEDULER, f"--name={host}", "--nthreads=1", "--no-nanny"]
            command = on(host, *worker, *tls_options(tls, "worker"), *NO_DASHBOARD, hiding=home)
            stack.enter_context(background(*command, env={"SIGNATURE": signed / host}))
        write_dataset(f"{bucket}/data", 36)
        eventually(lambda: (tmp_path / "scheduler.log").read_text().count("Register worker") == 3)

        refused = drive(f"--out={home}/out")
        assert refused.returncode == 1, refused.stderr
        for host, number in zip(WORKERS, (4, 5, 6), strict=True):
            assert f"worker {host} at tls://10.0.0.{number}:" in refused.stderr
        assert refused.stderr.count(f"does not see this run in {home}/out/store") == 3

        done = drive(f"--out={bucket}/out", "--save-maps")
        assert done.returncode == 0, done.stderr
        assert sorted(path.name for path in signed.iterdir()) == WORKERS
        assert len(list(Folder(f"{bucket}/out/maps/ft").list("1"))) == 36
        local = run_directly(f"{bucket}/data", methods=methods, out=tmp_path / "local")
        assert summary_of(f"{bucket}/out")["scores"] == local.details["scores"]
