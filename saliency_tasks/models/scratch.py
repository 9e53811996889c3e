"""A temporary folder that does not outlive its process.

`tempfile`'s own needs an orderly exit, which workers and notebook kernels seldom get. A model's
files may be large, or hold a token.
"""

import sys
import weakref
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import mkdtemp

# Its input ends when its parent does. SLURM sends SIGTERM to every process of a job.
_REMOVER = """
import shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.readline()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Scratch:
    """The folder at `path` is removed once this object, or this process, is gone."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="saliency-model-"))
        command = [sys.executable, "-I", "-S", "-c", _REMOVER, str(self.path)]
        remover = Popen(command, stdin=PIPE, stdout=DEVNULL, start_new_session=True)
        weakref.finalize(self, remover.communicate, b"\n")
