"""numba's cache when it is cold, shared or out of reach."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import saliency_tasks

SCRIPT = """
import numpy as np, saliency_tasks
image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
print(saliency_tasks.__file__, saliency_tasks.detect(image, "hc").tobytes().hex())
"""


def outputs(count, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    options = {"cwd": folder, "env": inherited | environment, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(count)]
    printed = {process.communicate()[0].decode() for process in processes}
    assert [process.returncode for process in processes] == [0] * count
    return printed


@pytest.fixture
def install(tmp_path):
    package = Path(saliency_tasks.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_processes_share_a_cold_cache(install):
    cold = outputs(3, install)
    assert list(install.rglob("*.nbc"))
    assert cold == outputs(1, install)


def test_nothing_needs_to_be_writable(install):
    # A file in the place of each cache folder stops even root.
    for module in list(install.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    (printed,) = outputs(1, install, HOME=os.devnull, XDG_CACHE_HOME=os.devnull)
    assert printed.startswith(str(install))
    assert not list(install.rglob("*.nbc"))
