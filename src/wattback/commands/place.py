"""Where should work go?"""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Unpack

import pyarrow as pa
import pyarrow.compute as pc

from wattback import __version__
from wattback.commands import inputs, options
from wattback.commands.inputs import CommonOptions
from wattback.commands.options import Files
from wattback.core import checks
from wattback.core.arrays import Floats
from wattback.core.errors import InputError
from wattback.history.store import is_store
from wattback.ledger import caveats
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import input_summary
from wattback.ledger.engine import Engine
from wattback.ledger.fleet import Fleet
from wattback.ledger.pricing import survey
from wattback.ledger.settings import Settings
from wattback.readers.source import find_sources
from wattback.studies.placement.fleet import machines_of
from wattback.studies.placement.result import ModeResult, Placement, PlaceOptions
from wattback.studies.placement.sources import PlacementInput, read_special_formats, row_of

_UNUSED = {
    "arrivals": "outages",
    "batch": "outages since until",
    "vectors": "outages since until cluster price carbon",
}


def place(
    *sources: Files,
    balance: bool = False,
    serial_share: float = 0.1,
    time_limit: str | float | timedelta = "5s",
    migration_cost: str | float | timedelta = "30s",
    plan: str = "default",
    seed: int = 0,
    anonymise: bool = False,
    **given: Unpack[CommonOptions],
) -> Placement:
    """Where should work go, so that machines empty sooner?

    `sources` are a batch, a .vbp file, or logs and traces of work that arrives over time.
    `plan` names the policy whose plan is given. Raises `InputError`.
    """
    if not 0 <= serial_share <= 1:
        raise InputError(f"--serial-share {serial_share} is not from 0 to 1. Give one such as 0.1.")
    checks.check_counts(seed=seed)
    limit_s, move_s = (
        _seconds("--time-limit", time_limit),
        _seconds("--migration-cost", migration_cost),
    )
    asked = PlaceOptions(limit_s, serial_share if balance else None, move_s, plan, seed)
    with options.scratch() as folder:
        settings, reading = inputs.prepared(given, folder)
        prometheus = given.get("prometheus")
        fetch_for = inputs.fetch_period(settings, given.get("slurm", False), prometheus)
        names = [_lasting(name, folder) for name in options.paths(*sources)]
        files = find_sources((name for name in names if not is_store(Path(name))), folder)
        alone = not fetch_for and not any(is_store(Path(name)) for name in names)
        read = (alone and read_special_formats(files, reading, folder)) or PlacementInput(
            inputs.history_of(
                (names,), given.get("outages"), reading, fetch_for, folder, prometheus, settings
            )
        )
        origin = read.history.origin
        with inputs.open_engine(read.history) as engine:
            queries, fleet = survey(engine, settings)
            problems = queries.fetch("problem_list")
            summary, odd = input_summary(queries, origin), [*caveats.about_problems(queries)]
            locate = partial(row_of, files, reading, folder)
            work = _work(read, engine, fleet, fetch_for or settings, asked, locate)
        found = work()
    unused = _UNUSED[found.mode].split()
    warnings = [f"--{name} has no effect on this input." for name in unused if given.get(name)]
    if balance and found.mode != "batch":
        warnings.append("--balance has no effect here: it needs a batch, whose jobs can grow.")
    rates = settings.rates.assumptions() if found.mode != "vectors" else []
    result = Placement(
        mode=found.mode,
        vms=found.vms,
        policies=MappingProxyType(found.policies),
        bound=found.bound,
        planned=plan,
        bins=found.policies[plan].machines if found.assignment else None,
        assignment=found.assignment,
        period=found.period,
        input=summary,
        assumptions=(*found.assumptions, *rates, *origin.assumptions),
        warnings=(*_negative(problems), *warnings, *found.warnings, *odd, *origin.warnings),
        generated=origin.generated,
        version=__version__,
        tables=MappingProxyType(found.tables | {"problems": problems}),
    )
    return anonymised(result) if anonymise else result


def _work(
    read: PlacementInput,
    engine: Engine,
    fleet: Fleet,
    settings: Settings,
    asked: PlaceOptions,
    locate: Callable[[Floats], str | None],
) -> Callable[[], ModeResult]:
    """What is left to do once the engine has closed. Each mode loads only its own compiled code."""
    if read.vectors:
        from wattback.studies.placement.vectors import place_vectors

        return partial(place_vectors, *read.vectors, asked)
    if read.batch is not None:
        from wattback.studies.placement.batch import place_batch

        return partial(place_batch, read.batch, machines_of(fleet, read.batch), settings, asked)
    from wattback.studies.placement.arrivals import place_arrivals
    from wattback.studies.placement.workload import attempts_of, workload_of

    attempts = attempts_of(engine, settings)
    machines = machines_of(fleet, attempts)
    formats = {file.format for file in read.history.origin.files}
    work = workload_of(attempts, machines, formats <= {"jobs", "azure-2017", "swim"}, locate)
    return partial(place_arrivals, work, machines, settings, asked)


def _seconds(option: str, value: str | float | timedelta) -> float:
    """A bare number is seconds."""
    bare = not isinstance(value, timedelta) and str(value).replace(".", "", 1).isdigit()
    return checks.seconds(
        option, value if isinstance(value, timedelta) else f"{value}{'s' * bare}", 0
    )


def _lasting(name: str, folder: Path) -> str:
    """A pipe can be read only once, so its copy stands in for it."""
    if name != "-" and (Path(name).is_file() or Path(name).is_dir()):
        return name
    return str(find_sources([name], folder)[0].path)


def _negative(problems: pa.Table) -> Iterator[str]:
    for row in problems.filter(pc.match_substring(problems["reason"], "negative"))[:3].to_pylist():
        yield f"{row['file']}, line {row['line']}: {row['action']}: {row['reason']}."
