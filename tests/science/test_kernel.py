"""What the compile policy adds to numba's own behaviour."""

import os
import subprocess
import sys
from pathlib import Path

import saliency_tasks

CALLEE = """
from saliency_tasks.kernel import kernel

OFFSET = {offset}

@kernel
def scaled(value):
    return {factor} * value
"""
CALLER = """
from callee import OFFSET, scaled
from saliency_tasks.kernel import kernel

@kernel
def shifted(value):
    return value + OFFSET

@kernel
def doubled(value):
    return 2 * scaled(value)

results = shifted(1), doubled(1)
print(*results, sum(len(each.stats.cache_hits) for each in (shifted, doubled)))
"""


def run(folder, *, offset=0, factor=1, **environment):
    (folder / "callee.py").write_text(CALLEE.format(offset=offset, factor=factor))
    if not (folder / "caller.py").exists():  # older numba goes by a file's time
        (folder / "caller.py").write_text(CALLER)
    root = str(Path(saliency_tasks.__file__).parents[1])
    return subprocess.run(
        [sys.executable, "-B", folder / "caller.py"],
        env=os.environ | {"PYTHONPATH": root} | environment,
        capture_output=True,
        text=True,
    )


def test_cached_code_is_renewed_when_what_it_imported_changes(tmp_path):
    assert run(tmp_path).stdout == "1 2 0\n"
    assert run(tmp_path, offset=10, factor=3).stdout == "11 6 0\n"
    assert run(tmp_path, offset=10, factor=3).stdout == "11 6 2\n"


def test_a_cache_that_is_damaged_or_full_only_costs_time(tmp_path):
    assert run(tmp_path).stdout == "1 2 0\n"
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:5])
    assert run(tmp_path).stdout == "1 2 0\n"
    # A new index fits within this limit, but no code does. The old code must not pass for it.
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    (tmp_path / "caller.py").write_text(full + CALLER.replace("2 * scaled", "3 * scaled"))
    for _ in range(2):
        assert run(tmp_path).stdout == "1 3 0\n"


def test_kernels_refuse_to_run_as_plain_python(tmp_path):
    assert "unset NUMBA_DISABLE_JIT" in run(tmp_path, NUMBA_DISABLE_JIT="1").stderr
