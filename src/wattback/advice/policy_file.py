"""The policy file: what `advise` and `capacity` write, and `run` and `replay` read."""

import json
import sys
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from wattback import limits
from wattback.errors import InputError
from wattback.provisioning.controller import Controller
from wattback.simulation.policies import IdleTimer, NodeOrder, Quarantine
from wattback.simulation.policy import Policy

FORMAT_VERSION = 1
KINDS: dict[str, Any] = {
    "idle_timer": IdleTimer,
    "quarantine": Quarantine,
    "node_order": NodeOrder,
    "capacity": Controller,
}
_FIGURES = ("predicted_kwh_a_day", "max_wait_s")
_TIGHT = (",", ":")
_ABOVE_ZERO = ("every_s", "for_s", "evidence")


@dataclass(frozen=True)
class PolicyFile:
    policies: tuple[Policy, ...]
    predicted_kwh_a_day: float | None = None
    max_wait_s: float | None = None


def dumps(file: PolicyFile) -> str:
    lines = [
        "# Policies for `wattback run` and `wattback replay --policy`.",
        f"format = {FORMAT_VERSION}",
    ]
    lines += [f"{n} = {getattr(file, n):.6g}" for n in _FIGURES if getattr(file, n) is not None]
    for policy in file.policies:
        lines += ["", *table(policy)]
    return "\n".join([*lines, ""])


def table(policy: Policy) -> tuple[str, ...]:
    """Return the lines of one policy in the file."""
    kind = next(name for name, cls in KINDS.items() if cls is type(policy))
    settings = (
        f"{name} = {json.dumps(getattr(policy, name), separators=_TIGHT)}"
        for name in _settings(type(policy))
    )
    return "[[policies]]", f'kind = "{kind}"', *settings


def load(path: str | Path) -> PolicyFile:
    try:
        if Path(path).stat().st_size > limits.CONFIG_BYTES:
            raise InputError(f"{path}: larger than {limits.CONFIG_BYTES >> 20} MB, the limit.")
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig", errors="replace"))
        if (version := document.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, which needs a newer wattback")
        entries = document.pop("policies", None)
        if not entries or not isinstance(entries, list):
            raise ValueError(
                "it has no [[policies]]. `wattback advise --policy-out FILE` writes one"
            )
        for name, value in document.items():
            if name not in _FIGURES or not _is_number(value):
                raise ValueError(f"{name} is not one of the numbers {', '.join(_FIGURES)}")
        return PolicyFile(tuple(map(_policy, entries)), **document)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a policy file: {error}.") from None


def _settings(cls: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(cls) if field.init}


def _is_number(value: object) -> bool:
    return (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and abs(value) <= sys.float_info.max
    )


def _policy(entry: object) -> Policy:
    given = dict(entry) if isinstance(entry, dict) else {}
    kind = given.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"each policy needs a kind: {', '.join(KINDS)}")
    types = _settings(KINDS[kind])
    for name, value in given.items():
        if name not in types:
            raise ValueError(f"{kind} has no setting {name}; it has {', '.join(types)}")
        if types[name] is bool:
            valid, needed = isinstance(value, bool), "true or false"
        elif types[name] in (int, float):
            valid = _is_number(value) and 0 <= value < 1e12 and (value or name not in _ABOVE_ZERO)
            valid = valid and (types[name] is float or isinstance(value, int))
            needed = f"a {'whole ' * (types[name] is int)}number"
            needed += " above 0" if name in _ABOVE_ZERO else ", 0 or more"
        else:
            valid, needed = isinstance(value, list) and all(map(_is_number, value)), "numbers"
        if not valid:
            raise ValueError(f"{name} of {kind} must be {needed}")
    try:
        return KINDS[kind](**given)  # type: ignore[no-any-return]
    except TypeError:
        raise ValueError(f"{kind} lacks a setting; it has {', '.join(types)}") from None
