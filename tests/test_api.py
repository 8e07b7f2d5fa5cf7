"""The public surface is promised: it may grow, and nothing may leave it.

`python -m tests.test_api` adds what is new to the list of promises.
"""

import dataclasses
import inspect
import re
import runpy
import shlex
import typing
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

import wattback
from wattback import policies
from wattback.cli.app import build

ROOT = Path(__file__).resolve().parents[1]
PROMISES = ROOT / "tests/fixtures/public-surface.txt"
COMMANDS = get_command(build()).commands
PUBLIC = {name: getattr(module, name) for module in (wattback, policies) for name in module.__all__}


def parameters(function):
    """Names, with the place of each that can be given by position."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from typing.get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield parameter.name
        else:
            yield f"{place}:{'*' * (parameter.kind is parameter.VAR_POSITIONAL)}{parameter.name}"


def parts(annotation):
    """The private dataclasses that a field holds, alone or in a container."""
    if dataclasses.is_dataclass(annotation) and annotation not in PUBLIC.values():
        yield annotation
    for argument in typing.get_args(annotation):
        yield from parts(argument)


def members(path, cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = {*dir(cls), *(field.name for field in fields)}
    yield from ((path, name) for name in names if not name.startswith("_"))
    for field in fields:
        for part in parts(field.type) if not field.name.startswith("_") else ():
            yield from members(f"{path}.{field.name}", part)


def surface():
    for module in (wattback, policies):
        yield from ((module.__name__, name) for name in module.__all__)
    for name, value in PUBLIC.items():
        if inspect.isfunction(value):
            yield from ((f"{name}()", parameter) for parameter in parameters(value))
            for part in parts(inspect.signature(value).return_annotation):
                yield from members(f"{name}().result", part)
        else:
            yield from members(name, value)
    for name, command in COMMANDS.items():
        flags = (flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        yield from ((f"$ {name}", flag) for flag in flags if flag.startswith("-"))


def promised():
    lines = (line.split(" = ") for line in PROMISES.read_text().splitlines())
    return {(owner, name) for owner, names in lines for name in names.split()}


def test_nothing_that_was_promised_is_gone():
    assert {("Audit.lines", "kwh"), ("$ audit", "--json"), ("advise()", "price")} <= promised()
    assert sorted(promised() - set(surface())) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_example_is_valid(name):
    words = shlex.split(COMMANDS[name].epilog.partition("Example: ")[2])
    _, command, *arguments = words[words.index("wattback") :]
    assert command == name
    COMMANDS[name].make_context(name, arguments)  # raises for a wrong or missing option


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    text = script["PAGE"].read_text(encoding="utf-8")
    assert text == script["page"](), "Run python scripts/reference.py"


def test_the_documented_limits_are_those_in_the_code():
    text = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\|[^|]+\| ([\d,]+)( MiB)?[^|]*\|[^|]+\| `([\w.]+)\.(\w+)` \|$", text)
    assert len(rows) == text.count("\n| ") - 1
    for number, mib, module, name in rows:
        stated = int(number.replace(",", "")) << (20 if mib else 0)
        assert stated == getattr(import_module(f"wattback.{module}"), name), name
    shared = {name for name in vars(import_module("wattback.core.limits")) if name.isupper()}
    assert shared <= {name for *_, name in rows}


if __name__ == "__main__":
    owners = {}
    for owner, name in sorted(promised() | set(surface())):
        owners.setdefault(owner, []).append(name)
    PROMISES.write_text("".join(f"{o} = {' '.join(names)}\n" for o, names in owners.items()))
