"""Runs nodes in a slower and cooler power mode, by a cap on their GPUs or by a lower clock."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from wattback.core.errors import InputError
from wattback.core.hours import DailyHours
from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.mode.policies import KeepLimit, ModeWhileDear, OnlyQueues, PowerMode
from wattback.levers.options import JOINED, Metavar
from wattback.policy.protocol import AnyPolicy
from wattback.policy.rules import PowerLimit

_POWER = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([kK]?[wW]|M[wW])\s*", re.ASCII)
_WATTS = {"w": 1, "kw": 1e3, "mw": 1e6}


def _power_limit(text: str) -> PowerLimit:
    """Return the limit in `400kW` or `400kW@17:00-19:00`. Raises `InputError`."""
    power, has_hours, hours = text.partition("@")
    found = _POWER.fullmatch(power)
    if not found or not 0 < float(found[1]) < 1e12:
        raise InputError(
            f"--power-limit {text} is no limit. Write it like 400kW, or 400kW@17:00-19:00."
        )
    try:
        daily = DailyHours.parse(hours) if has_hours else None
    except ValueError as error:
        raise InputError(f"--power-limit: {error}.") from None
    return PowerLimit(float(found[1]) * _WATTS[found[2].lower()], daily)


def _in_lower_case(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


Names = Annotated[str | None, JOINED, Metavar("NAME")]
When = Annotated[
    Literal["always", "slack", "dear"] | None, BeforeValidator(_in_lower_case), Metavar("WHEN")
]


class ModeOptions(Options):
    """Which power mode to run in and when, and a limit on the nodes' power."""

    mode: Names = Field(
        None,
        description="Use a power mode, such as cap250, of cluster.toml or the catalogue.",
    )
    mode_when: When = Field(
        None,
        description="When the mode is on: always (the default), slack (while nodes are to spare) or"
        " dear (while the price or carbon is high).",
    )
    mode_queues: Names = Field(
        None, description="Slow only the jobs of these queues, such as low,long."
    )
    power_limit: Annotated[str | None, Metavar("KW")] = Field(
        None,
        description="Keep the nodes' total power under 400kW, or only in some hours: "
        "400kW@17:00-19:00.",
    )


class ModeLever(Lever):
    """It is tried before power control, which is then tuned for the idle time that is left."""

    kind = "mode"
    title = "Running in a lower power mode"
    options = ModeOptions
    search_order = (35,)
    overlaps = ("power",)

    def policies(self, options: ModeOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        mode, when = options.mode, options.mode_when
        if when and mode is None:
            raise InputError("--mode-when needs --mode.")
        if options.mode_queues and mode is None and not options.power_limit:
            raise InputError("--mode-queues needs --mode or --power-limit.")
        found: list[AnyPolicy] = []
        if mode is not None:
            found.append(
                ModeWhileDear(mode) if when == "dear" else PowerMode(mode, when or "always")
            )
        if options.power_limit is not None:
            found.append(KeepLimit(_power_limit(options.power_limit)))
        if options.mode_queues:
            found.append(OnlyQueues(tuple(map(str.strip, options.mode_queues.split(",")))))
        return found

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.mode.search import candidates

        return candidates(search)

    def saved_policies(self) -> Mapping[str, type]:
        return {"mode": PowerMode}


LEVER = ModeLever()
