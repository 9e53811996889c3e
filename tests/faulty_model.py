"""A model that logs its calls, and misbehaves on images whose height stands for a fault."""

import ctypes
import os
import signal
import sys
import time
import zlib

SEGFAULT, EXIT, HARD_EXIT, SLEEP, HOLD_THE_GIL, FLAKY, UNREACHABLE, WRONG = range(30, 38)
NOT_OF_THE_JOB = {(64, 64), (96, 144), (576, 360)}  # the trial image and the probe pictures
_calls = []


def predict(image):
    if image.shape[:2] in NOT_OF_THE_JOB:
        return image.mean(axis=2) / 255
    log = os.open(os.environ["CALL_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(log, b"%d\n" % zlib.crc32(image.tobytes()))
    os.close(log)
    time.sleep(float(os.environ["CALL_SECONDS"]))
    fault = len(image) if os.environ["MISBEHAVE"] else None
    _calls.append(fault)
    if fault == SEGFAULT:
        os.kill(os.getpid(), signal.SIGSEGV)
    elif fault == EXIT:
        sys.exit(0)
    elif fault == HARD_EXIT:
        os._exit(0)
    elif fault == SLEEP:
        time.sleep(600)
    elif fault == HOLD_THE_GIL:
        os.close(os.open(os.environ["CALL_LOG"] + ".stuck", os.O_CREAT))
        ctypes.PyDLL(None).sleep(600)
    elif fault == UNREACHABLE or (fault == FLAKY and _calls.count(FLAKY) % 3):
        raise OSError("the model's server does not answer")
    elif fault == WRONG:
        raise RuntimeError("the weights do not fit")
    return image.mean(axis=2) / 255
