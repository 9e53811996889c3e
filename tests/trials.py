"""A job to disturb, for the tests and the benchmark of faults."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from storage.cache import Store, load_index
from storage.cache.store import shelf_names
from storage.folder import Folder
from storage.outputs import read_parquet
from tests.jobs import SALIENCY, run_directly


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Trial:
    """Runs `faulty_model` and other methods, with a temporary folder of its own."""

    def __init__(self, folder, data, *, store=None, others=("ft",), pace=0.0, **settings):
        self.folder, self.data, self.out = folder, data, folder / "out"
        self.store = Store(store or folder / "store")
        self.temporary, self.log = folder / "tmp", folder / "calls"
        self.temporary.mkdir(parents=True)
        self.log.touch()
        (folder / "model").mkdir()
        model = shutil.copy(Path(__file__).with_name("faulty_model.py"), folder / "model")
        self.methods, self.settings = [f"{model}:predict", *others], settings
        self.environment = {
            "CALL_LOG": str(self.log),
            "CALL_SECONDS": str(pace),
            "MISBEHAVE": "yes",
            "TMPDIR": str(self.temporary),
        }

    def run(self, **settings):
        """In this process."""
        settings = {"out": self.out, "store": self.store.root.url, **self.settings, **settings}
        with patch.dict(os.environ, {**self.environment, "TMPDIR": str(self.folder)}):
            return run_directly(self.data, methods=self.methods, **settings)

    @contextmanager
    def started(self, *, out=None):
        """As a command, in a process group of its own."""
        options = {"out": out or self.out, "store": self.store.root.url, "workers": 2}
        command = [*SALIENCY, "run", str(self.data), *(f"--method={m}" for m in self.methods)]
        command += [f"--{name}={value}" for name, value in (options | self.settings).items()]
        with subprocess.Popen(
            command,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as driver:
            try:
                yield driver
            finally:
                driver.kill()

    def calls(self):
        return self.log.read_text().split()

    def scores(self, out=None):
        return read_parquet(Folder(out or self.out), "scores.parquet")

    def stored(self, stage=""):
        """How many distinct results a stage has. Every pack on the way must verify."""
        count = 0
        for name in shelf_names(self.store):
            if name.startswith(stage):
                index = load_index(self.store.shelf(name), may_write=False)
                count += len({key for id in index.pack_ids for key in index.shelf.read(id).keys})
        return count

    def helpers(self):
        """The workers and the Prefect server, whose arguments name the temporary folder."""
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if any(word.startswith(str(self.temporary)) for word in process.info["cmdline"] or ())
        ]

    def kill_workers(self, *, with_their_parent=False):
        group = [p for p in self.helpers() if "flows.clusters.nanny" in p.info["cmdline"]]
        for process in group:
            with suppress(psutil.NoSuchProcess):
                if with_their_parent or process.parent() in group:
                    process.kill()

    def check_nothing_is_left(self):
        wait_until(lambda: not self.helpers(), 30)
        assert not (left := list(self.temporary.iterdir())), left


def flip_a_byte(folder, name):
    data = bytearray(folder.read(name))
    data[len(data) // 2] ^= 1
    folder.write(name, bytes(data))


def truncate(folder, name):
    folder.write(name, folder.read(name)[:-9])


def delete(folder, name):
    folder.delete([name])


def damage_a_pack_of_each_shelf(store, damage):
    for shelf in map(store.shelf, shelf_names(store)):
        damage(shelf.packs, f"{shelf.committed()[0]}/values/c.0")
