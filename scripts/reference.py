"""Writes docs/reference.md from the command line and the schema: python scripts/reference.py"""

import inspect
import json
from collections import defaultdict
from enum import StrEnum
from pathlib import Path

from typer.main import get_command

import wattback
from wattback.cli.app import build
from wattback.history import schema
from wattback.levers import policy_file

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
SHARED_BY = 4  # an option of this many commands is described once
INTRODUCTION = """\
# Reference

`python scripts/reference.py` writes this page from the command line and the schema.

A `SOURCE` is a file, compressed or not, a folder, a stored History, or `-` for standard input.
A length of time reads `90s`, `10m`, `12h` or `7d`. Progress and notes go to standard error.
`wattback --install-completion` sets up your shell.

| Exit status | Means |
|---|---|
| 0 | done. `run` and `record` end so on Ctrl-C too |
| 2 | bad input or usage, with one message |
| 1 | anything else, such as a closed pipe or a failed `run --check` |
| 130, 143 | stopped by Ctrl-C or by `kill`; scratch files are removed |

| Variable | Sets |
|---|---|
| `WATTBACK_MEMORY` | the memory for queries, such as `4GB` |
| `WATTBACK_THREADS` | the threads for queries; by default the cores, up to 4 |
| `WATTBACK_DEBUG` | a traceback for an unexpected error |
| `TMPDIR` | where scratch files go |
| `NUMBA_CACHE_DIR` | where compiled code is kept |
| `NO_COLOR` | no colour in the terminal |
"""
OPTIONS = ("Option", "Default", "Meaning")


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows), ""])


def row(option):
    is_argument = option.param_type_name == "argument"
    names = "" if is_argument else ", ".join([*option.opts, *option.secondary_opts])
    choices = "|".join(type(option.default)) if isinstance(option.default, StrEnum) else ""
    spelt = f"{names} {option.metavar or choices}".strip()
    unset = option.default is None or option.default is False
    default = "required" if option.required else "" if unset else f"`{option.default}`"
    return f"`{spelt}`", default, option.help


def commands():
    found = get_command(build()).commands
    rows = {name: [row(p) for p in c.params if not p.hidden] for name, c in found.items()}
    users = defaultdict(list)
    for name, options in rows.items():
        for option in options:
            users[option].append(name)
    shared = {o: names for o, names in users.items() if len(names) >= SHARED_BY and "--" in o[0]}
    yield "## Commands\n"
    for name, command in found.items():
        example = command.epilog.partition("Example: ")[2]
        yield f"### {name}\n\n{command.help}\n\n```sh\n{example}\n```\n"
        yield table(OPTIONS, [option for option in rows[name] if option not in shared])
    yield "## Shared options\n"
    yield table((*OPTIONS, "Commands"), [(*o, ", ".join(names)) for o, names in shared.items()])


def functions():
    yield "## Python\n"
    yield (
        "Each command is a function of `wattback`. Its options are keywords, as in `max_wait=`, "
        "apart\nfrom those that print or write a report. Bad input raises `wattback.InputError`.\n"
    )
    found = (getattr(wattback, name) for name in wattback.__all__ if name.islower())
    rows = [
        (
            f"`{function.__name__}`",
            f"`{inspect.signature(function).return_annotation.__name__}`",
            " ".join(inspect.getdoc(function).partition("\n\n")[0].split()),
        )
        for function in found
    ]
    yield table(("Function", "Returns", "Purpose"), rows)


def policies():
    yield "## The policy file\n"
    yield "Each `[[policies]]` table has a `kind` and its settings. See [policies](policies.md).\n"
    rows = []
    for kind, cls in policy_file.kinds().items():
        settings = policy_file.settings_model(cls).model_fields
        shown = (
            f"`{name}`"
            if f.is_required() or f.default_factory
            else f"`{name} = {json.dumps(f.default)}`"
            for name, f in settings.items()
        )
        rows.append((f"`{kind}`", ", ".join(shown)))
    yield table(("Kind", "Settings, with their defaults"), rows)


def history():
    yield "## The tables of a History\n"
    outcomes = ", ".join(f"`{outcome}`" for outcome in schema.OUTCOMES)
    yield f"Times are UTC microseconds, and what is missing is null.\n\nOutcomes: {outcomes}.\n"
    for name, fields in schema.TABLES.items():
        yield f"### Table `{name}`\n"
        rows = [(f"`{column}`", f"`{f.type}`", f.meaning) for column, f in fields.items()]
        yield table(("Column", "Type", "Meaning"), rows)


def page():
    return "\n".join([INTRODUCTION, *commands(), *functions(), *policies(), *history()])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
