"""The command `record`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from wattback.cli import options as o

EXAMPLE = "wattback record -o history"


def command(
    out: Annotated[
        Path,
        Option(
            "-o", "--output", metavar="DIR", help="The folder of the History to create or extend."
        ),
    ],
    kubeconfig: o.Kubeconfig = None,
    every: Annotated[
        str, Option("--every", metavar="TIME", help="How often to write to the History.")
    ] = "5m",
    duration: Annotated[
        str | None, Option("--for", metavar="TIME", help="Stop after this long.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Watch a Kubernetes cluster's pods and nodes into a History, until stopped."""
    from wattback.cli import output, signals
    from wattback.cli.stored import show_stored
    from wattback.commands.record import record

    stop = signals.stop_event()
    with output.showing_progress():
        stored = record(out, kubeconfig=kubeconfig, every=every, duration=duration, stop=stop)
    show_stored(stored, out, json)
