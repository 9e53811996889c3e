"""The `serve` command."""

from typing import Annotated

from typer import Argument, Option

from flows.cli.options import path_option


def serve(
    job_file: Annotated[str, Argument(metavar="JOB.toml", help="Each run reads it anew.")],
    cron: Annotated[str, Option(metavar="SCHEDULE", help="Such as '0 2 * * *', for 02:00 daily.")],
    timezone: Annotated[str, Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="For the UI. [default: 4200, or a free one]"),
    ] = None,
    state: Annotated[
        str | None, path_option("For Prefect's database. [default: in ~/.local/state/saliency]")
    ] = None,
) -> None:
    """Run a job on a schedule, with a Prefect server of its own unless your settings name one."""
    from flows.commands import serve as serving
    from flows.commands.console import ConsoleProgress

    serving.serve(
        job_file, cron=cron, timezone=timezone, port=port, state=state, progress=ConsoleProgress()
    )
