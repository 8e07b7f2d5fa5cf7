"""Writes docs/reference.md from the code: python scripts/reference.py"""

import dataclasses
import inspect
import json
import typing
from collections import defaultdict
from enum import StrEnum
from pathlib import Path

from typer.main import get_command

import wattback
from wattback.cli.app import build
from wattback.energy import catalogue
from wattback.energy.catalogue.processors import generations
from wattback.history import schema
from wattback.levers import policy_file

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
PUBLIC = [getattr(wattback, name) for name in wattback.__all__]
RESULTS = [value for value in PUBLIC if dataclasses.is_dataclass(value)]
SHARED_BY = 4  # an option of this many commands is described once
INTRODUCTION = """\
# Reference

`python scripts/reference.py` writes this page from the code.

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
| `WATTBACK_PROMETHEUS_TOKEN` | a bearer token for `--prometheus` |
| `TMPDIR` | where scratch files go |
| `NUMBA_CACHE_DIR` | where compiled code is kept; by default, the user's cache folder |
| `NO_COLOR` | no colour in the terminal |
"""
PROCESSORS_SOURCE = """\
`cpu_model` takes a chip of one of these generations, or one of these names. Watts are fitted to
SPECpower_ssj2008 results (© Standard Performance Evaluation Corporation) to March 2026, as
tabulated by Cloud Carbon Footprint. Chips' cores and thermal design power are their makers'
figures, as tabulated by CodeCarbon.
"""
SERVERS_SOURCE = """\
`model` takes one of these results, with eleven points each. Each is the one nearest the median for
its core count, among 619 single-node results from 2007 to 2022 as tabulated by Green Coding
Solutions. The exceptions are the last three, which stand in for the machines of Google's traces.
"""
GPUS_SOURCE = """\
A GPU's limit, and its median draw when empty, are from `nvidia-smi` and `rocm-smi` listings in
public GitHub repositories. Its busy draw is a share of the limit, from applications measured on the
card in the last column. Where that is another card, or all, the figure is inferred. Between idle
and busy, power is taken to be linear in load.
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


def records_in(annotation):
    """Yield the dataclasses that a type annotation names, alone or in a container."""
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from records_in(argument)


def public_fields(record):
    return [field for field in dataclasses.fields(record) if not field.name.startswith("_")]


def result_base(record):
    """Return the public result class that this record is or extends, or None."""
    return next((base for base in record.__mro__ if base in RESULTS), None)


def attributes(record, inherited_from=None):
    """Return the record's attributes as text, with those of a base class given by its name."""
    inherited = {f.name for f in public_fields(inherited_from)} if inherited_from else set()
    names = [f"`{field.name}`" for field in public_fields(record) if field.name not in inherited]
    if inherited_from:
        names.insert(0, f"all that `{inherited_from.__name__}` has")
    return ", ".join(names)


def nested_records(record, prefix=""):
    """Yield the path and the class of each record within this one."""
    for field in public_fields(record):
        for part in records_in(field.type):
            yield prefix + field.name, part
            if not result_base(part):
                yield from nested_records(part, f"{prefix}{field.name}.")


def results():
    yield "## Results\n"
    yield (
        "These are the results' attributes in Python, and the keys of `--json` and `to_dict()`."
        "\nJSON leaves out `policy_file`, long tables, and the `audit` and `nodes` of advice."
        "\nWhere an attribute is a list or a mapping, its row describes each item.\n"
    )
    for result in RESULTS:
        paths = defaultdict(list)
        for path, part in nested_records(result):
            paths[part].append(f"`{path}`")
        yield f"### Result `{result.__name__}`\n\n{attributes(result)}.\n"
        rows = [
            (", ".join(held_by), attributes(part, result_base(part)))
            for part, held_by in paths.items()
        ]
        yield table(("Attribute", "Has"), rows)


def hardware():
    def watts(model):
        return f"{model.watts[0]:g}", f"{model.watts[-1]:g}"

    yield "## The catalogue\n"
    yield PROCESSORS_SOURCE
    rows = [(one.name, ", ".join(one.words), str(len(one.chips))) for one in generations()]
    yield table(("Generation", "Also called", "Chips"), rows)
    yield SERVERS_SOURCE
    rows = [
        (f"`{name}`", server.description, str(server.cores), *watts(server), server.source)
        for name, server in catalogue.SERVERS.items()
    ]
    yield table(("`model`", "Server", "Cores", "Idle W", "Full W", "Source"), rows)
    yield GPUS_SOURCE
    rows = [
        (
            *(f"`{name}`", gpu.description, *watts(gpu), f"{gpu.limit_w:g}"),
            *(str(gpu.listings), gpu.measured_as or "all"),
        )
        for name, gpu in catalogue.GPUS.items()
    ]
    heads = ("`gpu_model`", "Card", "Idle W", "Busy W", "Limit W", "Listings", "Measured on")
    yield table(heads, rows)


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
    sections = (commands, functions, results, policies, history, hardware)
    return "\n".join([INTRODUCTION, *(text for section in sections for text in section())])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
