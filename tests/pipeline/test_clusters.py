"""A running cluster on loopback, over TLS, and the workers that it must refuse."""

import shutil
import signal
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import distributed
import pytest

from flows.clusters import admission
from flows.clusters.admission import PACKAGES
from flows.commands.job_run import JobRun
from flows.errors import BadSettings, RunFailed
from flows.settings import make_job
from storage.cache import Store
from storage.cache.store import shelf_names
from tests.clusters import (
    DASK,
    NO_DASHBOARD,
    ROOT,
    Notes,
    background,
    client_tls,
    eventually,
    make_tls,
    run_on_cluster,
    tls_options,
)
from tests.jobs import run_directly, saliency, write_dataset
from tests.servers import free_ports

SLOW_MODEL = """
import time

def predict(image, weights):
    time.sleep(0.3)
    return image[..., 0]
"""


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_tls(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def cluster(tls, tmp_path_factory):
    """A scheduler with no workers, and a way to add one for a while."""
    scratch = {"DASK_TEMPORARY_DIRECTORY": tmp_path_factory.mktemp("dask")}
    settings = scratch | {"DASK_CONFIG": ROOT / "deploy/dask.yaml"}
    address = f"tls://127.0.0.1:{free_ports(1)[0]}"
    files = {name: str(path) for name, path in client_tls(tls).items()}
    security = distributed.Security(
        tls_ca_file=files["ca"], tls_client_cert=files["cert"], tls_client_key=files["key"]
    )
    scheduler = [*DASK, "scheduler", f"--host={address}", *tls_options(tls, "scheduler")]
    with (
        background(*scheduler, *NO_DASHBOARD, env=settings),
        distributed.Client(address, security=security, timeout=60, set_as_default=False) as client,
    ):

        def names():
            return [
                each["name"] for each in client.scheduler_info(n_workers=-1)["workers"].values()
            ]

        @contextmanager
        def worker(name, **env):
            options = [f"--name={name}", "--nthreads=1", "--no-nanny", *tls_options(tls, "worker")]
            with background(*DASK, "worker", address, *options, *NO_DASHBOARD, env=scratch | env):
                eventually(lambda: name in names())
                yield
            eventually(lambda: name not in names())

        def is_busy():
            return any(client.run(lambda dask_worker: bool(dask_worker.active_keys)).values())

        yield SimpleNamespace(address=address, worker=worker, names=names, is_busy=is_busy)


@pytest.fixture
def job(tmp_path, tls):
    images = write_dataset(tmp_path / "data", 6)
    return {
        "images": images,
        "methods": ["centre"],
        "out": tmp_path / "out",
        "tls": client_tls(tls),
    }


@pytest.fixture
def other_build(tmp_path):
    """An import path with the same version of the package, and one line more."""
    for package in PACKAGES:
        skipped = shutil.ignore_patterns("*.nb[ic]")
        shutil.copytree(ROOT / package, tmp_path / "build" / package, ignore=skipped)
    with (tmp_path / "build/saliency_tasks/arrays.py").open("a") as file:
        file.write("WORKING_SIDE = 16\n")
    return tmp_path / "build"


@pytest.fixture
def no_package(tmp_path):
    """An import path on which an unrelated `flows` hides the package."""
    (tmp_path / "bare/flows").mkdir(parents=True)
    (tmp_path / "bare/flows/__init__.py").touch()
    return tmp_path / "bare"


@pytest.fixture
def older_release(tmp_path):
    """An import path with the module that checks workers, but none of today's names in it."""
    (tmp_path / "old/flows/clusters").mkdir(parents=True)
    for name in ("__init__.py", "clusters/admission.py"):
        (tmp_path / "old/flows" / name).touch()
    return tmp_path / "old"


def test_a_run_gives_the_local_scores_and_leaves_the_cluster_running(cluster, job, tmp_path):
    with cluster.worker("good"):
        summary = run_on_cluster(**job, scheduler=cluster.address.removeprefix("tls://"))
        assert cluster.names() == ["good"]
    local = run_directly(job["images"], methods=job["methods"], out=tmp_path / "local").details
    assert summary["computed"]["centre"] == 6
    assert summary["scores"] == local["scores"]


@pytest.mark.parametrize("interrupted", [False, True])
def test_workers_that_live_on_keep_no_copy_of_a_model(cluster, job, tmp_path, interrupted):
    (temporary := tmp_path / "tmp").mkdir()
    (tmp_path / "mine.py").write_text(SLOW_MODEL)
    (tmp_path / "net.pt").write_text("weights")
    job["methods"] = [f"{tmp_path}/mine.py:predict:weights={tmp_path}/net.pt"]

    def interrupt_once_loaded():
        eventually(lambda: any(temporary.iterdir()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with cluster.worker("good", TMPDIR=temporary):
        if interrupted:
            with pytest.raises(KeyboardInterrupt):
                threading.Thread(target=interrupt_once_loaded).start()
                run_on_cluster(**job, scheduler=cluster.address)
            eventually(lambda: not cluster.is_busy())
        else:
            assert run_on_cluster(**job, scheduler=cluster.address)["computed"]["predict"] == 6
        eventually(lambda: not any(temporary.iterdir()), 10)


def test_unfit_workers_are_refused_by_name_at_the_start(
    cluster, job, other_build, no_package, older_release
):
    with (
        cluster.worker("stale", PYTHONPATH=other_build),
        cluster.worker("bare", PYTHONPATH=no_package),
        cluster.worker("old", PYTHONPATH=older_release),
        pytest.raises(RunFailed) as refusal,
    ):
        run_on_cluster(**job, scheduler=cluster.address)
    refusal.match(r"worker bare at \S+ lacks saliency-flows")
    refusal.match(r"worker old at \S+ lacks saliency-flows")
    refusal.match(r"worker stale at \S+ has saliency-flows (\S+)\+\w+, not \1\+\w+")
    assert not shelf_names(Store(job["out"] / "store"))


@pytest.mark.parametrize("path", ["other_build", "no_package"])
def test_an_unfit_worker_that_joins_later_writes_nothing(cluster, job, path, request):
    notes = Notes()
    with ExitStack() as stack, pytest.raises(RunFailed, match=r"worker late .*saliency-flows"):
        late = cluster.worker("late", PYTHONPATH=request.getfixturevalue(path))
        run_on_cluster(
            **job,
            scheduler=cluster.address,
            notes=notes,
            once_started=lambda _: stack.enter_context(late),
        )
    assert f"Waiting for workers: {cluster.address} has none yet." in notes
    assert not shelf_names(Store(job["out"] / "store"))


def test_a_driver_on_another_python_sends_no_code(cluster, job, monkeypatch):
    monkeypatch.setattr(admission, "PYTHON", "3.99")
    for sender in ("run", "run_on_scheduler", "register_plugin", "set_metadata", "get"):
        monkeypatch.setattr(distributed.Client, sender, lambda *_, **__: pytest.fail("it was sent"))
    with pytest.raises(RunFailed, match=r"the scheduler at \S+ has Python 3\.\d+, not 3\.99"):
        run_on_cluster(**job, scheduler=cluster.address)


def test_the_tls_files_of_another_cluster_are_refused(cluster, job, tmp_path):
    job["tls"] = client_tls(make_tls(tmp_path / "other"))
    with pytest.raises(RunFailed, match="the TLS files are its own"):
        run_on_cluster(**job, scheduler=cluster.address)


def test_an_unreachable_scheduler_is_one_line(job, running_prefect):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    arguments = ["-m", "centre", "--out", job["out"], "--scheduler", address]
    done = saliency("run", job["images"], *arguments, status=1)
    [line] = done.stderr.splitlines()
    assert line.startswith(f"error: cannot reach the Dask scheduler at tcp://{address}")


@pytest.mark.parametrize(
    ("scheduler", "files", "message"),
    [
        ("tls://127.0.0.1", None, "needs --tls-ca"),
        ("tcp://127.0.0.1", {}, "would not use the TLS files"),
        ("http://127.0.0.1:8787/status", None, "not a scheduler's address"),
        ("127.0.0.1:dask", None, "not a scheduler's address"),
        ("127.0.0.1", {"key": "lost.key"}, r"cannot read the TLS file \S+lost.key"),
        ("127.0.0.1", {"key": "worker.key"}, "not an authority, a certificate and its key"),
        ("127.0.0.1", {"ca": "client.key"}, "not an authority, a certificate and its key"),
    ],
)
def test_wrong_settings_are_refused_before_anything_starts(job, tls, scheduler, files, message):
    job["tls"] = None if files is None else job["tls"] | {k: tls / v for k, v in files.items()}
    with pytest.raises(BadSettings, match=message):
        JobRun(make_job(job.pop("images"), **job, scheduler=scheduler))
    assert not job["out"].exists()


@pytest.mark.parametrize(
    ("address", "warned"),
    [("localhost", False), ("tcp://[::1]:1", False), ("127.0.0.1.invalid", True)],
)
def test_plain_tcp_beyond_loopback_gets_a_warning(job, address, warned):
    notes = Notes()  # making a run contacts nothing
    JobRun(make_job(job["images"], methods="centre", out=job["out"], scheduler=address), [notes])
    assert any("has no TLS" in note for note in notes) == warned
