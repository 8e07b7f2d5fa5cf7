"""What would this history have cost under another policy?"""

import inspect
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

from wattback.commands import inputs, options
from wattback.commands.inputs import CommonOptions
from wattback.commands.options import File, Files
from wattback.core import checks
from wattback.core.errors import InputError
from wattback.history.store import is_store
from wattback.ledger.anonymise import anonymised
from wattback.levers import policy_file
from wattback.levers.registry import levers, registry
from wattback.levers.yardsticks import stand_ins
from wattback.policy.protocol import AnyPolicy, checked
from wattback.report import files
from wattback.simulation import size
from wattback.simulation.comparison import compare
from wattback.simulation.noise import RUNS
from wattback.simulation.result import Replay
from wattback.simulation.scenario import Scenario

MAX_RUNS = 1_000


def replay(
    *sources: Files,
    policy: File | AnyPolicy | Sequence[AnyPolicy] | None = None,
    boot_failure: float = 0.0,
    reschedule: bool = False,
    preempt: bool | None = None,
    slurm_limits: Files | None = None,
    runs: int = RUNS,
    seed: int = 0,
    anonymise: bool = False,
    output: File | None = None,
    **given: Any,
) -> Replay:
    """Replay logs as they ran and under these policies, and price both.

    `policy` is a policy file, which is held to the limits of `run`, or your own `Policy` objects,
    which are not. `output` stores the scenario as a History. The other keywords are the command's
    options: each lever's, such as `idle_timer`, and `cluster`, `outages`, `since`, `until`,
    `price`, `carbon` and the rest as for `audit`. Raises `InputError`.
    """
    checks.check_counts(seed=seed)
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"--runs must be from 1 to {MAX_RUNS:,}.")
    if not 0 <= boot_failure <= 0.9:
        raise InputError("--boot-failure is the share of boots that fail, from 0 to 0.9.")
    if preempt is not None and not reschedule:
        raise InputError("--preempt needs --reschedule. As logged, the site's preemptions stand.")
    if slurm_limits and not reschedule:
        raise InputError("--slurm-limits needs --reschedule. As logged, jobs kept those limits.")
    stated = options.slurm_limits(slurm_limits)
    if output:
        _check_output(Path(output), anonymise)
    policies = _own_policies(policy)
    for lever in levers():
        policies += tuple(lever.policies(lever.options.of(given), policies))
    scenario = Scenario(
        reschedule=reschedule,
        preempt=preempt,
        policies=policies,
        boot_failure=boot_failure,
        live_limits=isinstance(policy, str | os.PathLike),
        seed=seed,
    )
    of_levers = {name for lever in levers() for name in lever.options.model_fields}
    common = cast(CommonOptions, {n: value for n, value in given.items() if n not in of_levers})
    needs = size.SEARCH if reschedule else size.REPLAY
    with (
        inputs.opened(sources, common) as (history, settings),
        size.prepared(history, settings, stated, needs) as workload,
    ):
        if settings.pue_varies:
            period = workload.window.since_us, workload.window.until_us
            workload = replace(workload, settings=workload.settings.during(*period))
        result = compare(workload, scenario, runs, Path(output) if output else None, stand_ins)
    result = replace(result, warnings=(*registry().warnings, *result.warnings))
    return anonymised(result) if anonymise else result


def _signature() -> inspect.Signature:
    """Return `replay`'s signature with each lever's keywords, for `help` and for notebooks."""
    signature = inspect.signature(replay)
    sources, *own, rest = signature.parameters.values()
    of_levers = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for lever in levers()
        for name, field in lever.options.model_fields.items()
    )
    common = rest.replace(name="common", annotation=Unpack[CommonOptions])
    return signature.replace(parameters=[sources, *of_levers, *own, common])


replay.__signature__ = _signature()  # type: ignore[attr-defined]


def _check_output(folder: Path, anonymise: bool) -> None:
    """Refuse now what could otherwise only be refused after the replay."""
    if anonymise:
        raise InputError("A stored History keeps every name. Leave out --output or --anonymise.")
    if is_store(folder):
        raise InputError(f"{folder} holds a History already. Store a replay in a new folder.")
    files.refuse_unwritable(folder, is_folder=True)
    if any(not path.name.startswith(".") for path in folder.glob("*")):
        raise InputError(f"{folder}: holds other files. Name a new or empty folder.")


def _own_policies(given: File | AnyPolicy | Sequence[AnyPolicy] | None) -> tuple[AnyPolicy, ...]:
    if given is None:
        return ()
    if isinstance(given, str | os.PathLike):
        return policy_file.load(Path(given)).policies
    return tuple(map(checked, given if isinstance(given, Sequence) else [given]))
