"""Exit statuses."""

from flows.cli import interrupts

DONE = 0
FAILED = 1
WRONG_SETTINGS = 2
SOME_IMAGES_FAILED = 3
INTERRUPTED = interrupts.STATUS
