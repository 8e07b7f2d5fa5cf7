"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import gc
import os
import pkgutil
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import wattback
from wattback.cli import commands, signals
from wattback.core import resources

if TYPE_CHECKING:
    from typer import Typer

_ORDER = (
    "demo audit jobs advise nodes replay capacity place workflow run verify publish init "
    "import_history record"
).split()
_DISK_IS_FULL = ("No space left", "Disk quota exceeded")


def build() -> "Typer":
    """Return the command line, with a command for each module of `cli.commands`."""
    import typer

    from wattback.cli.command import Command

    app = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    version = typer.Option("--version", callback=_print_version, help="Show the version.")

    @app.callback(epilog=_epilog("wattback audit sacct.txt --html report.html"))
    def _main(_: Annotated[bool, version] = False) -> None:
        """Find where a compute cluster wastes energy, from the logs it already has."""

    names = (found.name for found in pkgutil.iter_modules(commands.__path__))
    for name in sorted(names, key=_ORDER.index):
        module = import_module(f"{commands.__name__}.{name}")
        app.command(
            name.partition("_")[0],
            cls=Command,
            short_help=module.command.__doc__,
            epilog=_epilog(module.EXAMPLE),
        )(module.command)
    return app


def _epilog(example: str) -> str:
    return f"\b\nExample: {example}"  # \b keeps it on one line, to be copied


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"wattback {wattback.__version__}")
        sys.exit(0)


def main() -> None:
    """Run the command line. It exits with 0, or 2 for bad input, 130 on Ctrl-C, and else 1."""
    gc.set_threshold(50_000)  # by default, loading the modules sets off a hundred collections
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        resources.limit_libraries()  # before the levers load NumPy
        with signals.stopping():
            build()(prog_name="wattback")
    except Exception as error:
        bad_input = isinstance(error, wattback.InputError)
        if not bad_input and os.environ.get("WATTBACK_DEBUG"):
            raise
        message = str(error) if bad_input else _unexpected(error)
        one_line = "".join(char if char.isprintable() else " " for char in message)
        print(f"wattback: {one_line}", file=sys.stderr)
        sys.exit(2 if bad_input else 1)


def _unexpected(error: Exception) -> str:
    """Return an unforeseen error in one line, with what to try next."""
    first_line = str(error).partition("\n")[0]
    cause = f"{type(error).__name__}: {first_line}"
    if "OutOfMemory" in cause:
        return f"{cause} Allow more memory with WATTBACK_MEMORY=4GB."
    if any(words in cause for words in _DISK_IS_FULL):
        return (
            f"{cause.rstrip('.')}. Free some disk, or point TMPDIR at a folder with more room "
            "for scratch files."
        )
    if "File too large" in cause:
        return f"{cause.rstrip('.')}. Raise the limit on a file's size, which `ulimit -f` shows."
    return f"{cause} (WATTBACK_DEBUG=1 shows where.)"
