"""The `saliency` command. Each command imports what it needs itself, so that `--help` is quick."""

import os
import sys
import traceback
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from flows.cli import interrupts, jobs, pictures, runs
from flows.cli.printing import FAILED, WRONG_SETTINGS, printable
from flows.clusters.tuning import seldom_collecting
from flows.errors import BadSettings, RunFailed
from storage.errors import BadInput
from storage.folder.redaction import without_secrets

app = typer.Typer(
    help="Salient object detection and evaluation, from one image to millions.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    jobs.demo,
    jobs.run,
    jobs.plan,
    pictures.detect,
    pictures.score,
    pictures.methods,
    runs.status,
    runs.failures,
    runs.report,
    runs.compare,
    runs.export,
    runs.gc,
    jobs.fit,
    jobs.serve,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"saliency {version('saliency-flows')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@seldom_collecting()
def main() -> NoReturn:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own pool keeps what it frees
    status = exit_status(sys.argv[1:])
    with suppress(BrokenPipeError):  # the reader, such as `head`, has seen enough
        sys.stdout.flush()
    # Every file is closed and every child has ended. Unloading the libraries takes half a second.
    os._exit(status)


def exit_status(arguments: list[str]) -> int:
    try:
        with interrupts.unmasked():
            return app(arguments, prog_name="saliency", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return interrupts.STATUS
    except typer.TyperException as error:
        return _refuse(error.format_message(), WRONG_SETTINGS, plain=not arguments)
    except (BadSettings, BadInput) as error:
        return _refuse(str(error), WRONG_SETTINGS)
    except (RunFailed, OSError) as error:
        return _refuse(str(error), FAILED)
    except SystemExit as request:  # typer's answer to a closed pipe, or a model's own exit
        return request.code if isinstance(request.code, int) else _refuse(str(request), FAILED)
    except Exception:
        # Left to Python, the exit would wait for Prefect's hooks.
        print(without_secrets(traceback.format_exc()), end="", file=sys.stderr)
        return FAILED


def _refuse(message: str, status: int, *, plain: bool = False) -> int:
    print(message if plain else printable(f"error: {' '.join(message.split())}"), file=sys.stderr)
    return status
