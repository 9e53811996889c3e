"""The command's entry point, which is ready for Ctrl-C before anything slow is imported."""

import os

from flows.cli import interrupts


def main() -> None:
    try:
        with interrupts.unmasked():
            interrupts.end_on_signals()
            from flows.cli import app

            app.main()
    except KeyboardInterrupt:
        os._exit(interrupts.STATUS)


if __name__ == "__main__":
    main()
