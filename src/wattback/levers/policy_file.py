"""The policy file: what `advise` and `capacity` write, and `run` and `replay` read.

Each `[[policies]]` table has a `kind`, which a lever maps to a dataclass, and that class's fields.
"""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from wattback.core.errors import InputError
from wattback.core.toml import read_toml
from wattback.levers.registry import registry
from wattback.policy.protocol import Policy
from wattback.policy.settings import Number

FORMAT_VERSION = 1
_HEADING = "# Policies for `wattback run` and `wattback replay --policy`."
_STRICT = ConfigDict(extra="forbid", strict=True)
# Pydantic's types of error, in our words. Any other keeps pydantic's.
_MUST = {"greater_than": "be above {gt:g}", "greater_than_equal": "be {ge:g} or more"}


@dataclass(frozen=True)
class PolicyFile:
    """The policies, what their replay saved, and the mean added wait that they were tuned to."""

    policies: tuple[Policy, ...]
    predicted_kwh_a_day: float | None = None
    max_wait_s: float | None = None


class _Document(BaseModel):
    model_config = _STRICT

    format: int = FORMAT_VERSION
    predicted_kwh_a_day: Number | None = None
    max_wait_s: Number | None = None
    policies: list[dict[str, Any]] = []


def kinds() -> dict[str, type]:
    """Return the class of each kind of policy that the installed levers can store."""
    return {k: cls for lever in registry().levers for k, cls in lever.saved_policies().items()}


def dumps(file: PolicyFile) -> str:
    """Return the text of a policy file."""
    figures = {"predicted_kwh_a_day": file.predicted_kwh_a_day, "max_wait_s": file.max_wait_s}
    rounded = {name: float(f"{value:.6g}") for name, value in figures.items() if value is not None}
    head = f"{_HEADING}\n{tomli_w.dumps({'format': FORMAT_VERSION, **rounded})}"
    return "\n".join([head, *map(table, file.policies)])


def table(policy: Policy) -> str:
    """Return one policy's table in the file. Its lists, which can be long, come last."""
    cls: Any = type(policy)
    kind = next(name for name, known in kinds().items() if known is cls)
    settings = {field.name: getattr(policy, field.name) for field in fields(cls) if field.init}
    given = [(name, value) for name, value in settings.items() if value is not None]
    given.sort(key=lambda setting: isinstance(setting[1], list))
    return f"[[policies]]\n{tomli_w.dumps({'kind': kind, **dict(given)}, indent=0)}"


def load(path: str | Path) -> PolicyFile:
    """Return a policy file's contents. Raises `InputError`."""
    content = read_toml(path)
    try:
        if (version := content.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, which needs a newer wattback")
        document = _validated(_Document, content, "the file")
        if not document.policies:
            raise ValueError(
                "it has no [[policies]]. `wattback advise --policy-out FILE` writes one"
            )
        policies = tuple(map(_policy, document.policies))
    except ValueError as error:
        raise InputError(f"{path}: not a policy file: {error}.") from None
    return PolicyFile(policies, document.predicted_kwh_a_day, document.max_wait_s)


def settings_model(cls: Any) -> type[BaseModel]:
    """Return a pydantic model of the fields that a policy's dataclass is made with."""
    types = get_type_hints(cls, include_extras=True)
    definitions: dict[str, Any] = {}
    for field in (field for field in fields(cls) if field.init):
        if field.default_factory is not MISSING:
            definitions[field.name] = (
                types[field.name],
                Field(default_factory=field.default_factory),
            )
        else:
            definitions[field.name] = (
                types[field.name],
                ... if field.default is MISSING else field.default,
            )
    return create_model(cls.__name__, __config__=_STRICT, **definitions)


def _policy(entry: dict[str, Any]) -> Any:
    known, settings = kinds(), dict(entry)
    kind = settings.pop("kind", None)
    if not isinstance(kind, str) or kind not in known:
        plug_ins = "".join(f". {warning.rstrip('.')}" for warning in registry().warnings)
        raise ValueError(f"each policy needs a kind: {', '.join(known)}{plug_ins}")
    _validated(settings_model(known[kind]), settings, kind)
    return known[kind](**settings)


def _validated(model: type[BaseModel], given: dict[str, Any], owner: str) -> Any:
    """Return `given` as the model, or raise a ValueError that names its first fault."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    name, names = first["loc"][0], ", ".join(model.model_fields)
    if first["type"] == "extra_forbidden":
        raise ValueError(f"{owner} has no setting {name}; it has {names}")
    if first["type"] == "missing":
        raise ValueError(f"{owner} lacks a setting, {name}")
    must = _MUST.get(first["type"], "").format(**first.get("ctx", {}))
    raise ValueError(f"{name} of {owner} must {must or first['msg'].removeprefix('Input should ')}")
