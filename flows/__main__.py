"""The command's entry point, which is ready for Ctrl-C before anything slow is imported."""

import os

from flows import interrupts


def main() -> None:
    try:
        with interrupts.unmasked():
            interrupts.end_on_signals()
            from flows import cli

            cli.main()
    except KeyboardInterrupt:
        os._exit(interrupts.STATUS)


if __name__ == "__main__":
    main()
