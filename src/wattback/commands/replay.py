"""What would this history have cost under another policy?"""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Unpack

from wattback import inputs, options
from wattback.advice import policy_file
from wattback.errors import InputError
from wattback.history.store import is_store
from wattback.inputs import CommonOptions
from wattback.ledger.anonymise import anonymised
from wattback.options import Duration, File, Files
from wattback.report import files
from wattback.simulation.policies import IdleTimer, NodeOrder, Quarantine
from wattback.simulation.policy import Policy, checked
from wattback.simulation.result import Replay
from wattback.simulation.run import prepare
from wattback.simulation.scenario import EVERY_QUEUE, Checkpoints, Scenario
from wattback.simulation.study import study

MOST_RUNS = 1_000


def replay(
    *sources: Files,
    idle_timer: Duration | None = None,
    warm_pool: int = 0,
    min_on: int = 0,
    boot_failure: float = 0.0,
    max_retries: int | None = None,
    max_restarts: int | None = None,
    backoff: Duration | None = None,
    checkpoint: Duration | Mapping[str, Duration] | None = None,
    checkpoint_cost: Duration = "60s",
    checkpoint_before_limit: bool = False,
    quarantine: bool = False,
    quarantine_for: Duration | None = None,
    node_order: bool = False,
    pack: bool = False,
    policy: File | Policy | Sequence[Policy] | None = None,
    reschedule: bool = False,
    preempt: bool | None = None,
    runs: int = 5,
    seed: int = 0,
    anonymise: bool = False,
    output: File | None = None,
    **common: Unpack[CommonOptions],
) -> Replay:
    """Replay logs as they ran and under these policies, and price both.

    `policy` is a policy file, which is held to the limits of `run`, or your own `Policy` objects,
    which are not. `output` stores the scenario as a History. The other arguments are the command's
    options, with `cluster`, `outages`, `since`, `until`, `price`, `carbon` and the rest as for
    `audit`. Raises `InputError`.
    """
    options.check_counts(
        warm_pool=warm_pool,
        min_on=min_on,
        max_retries=max_retries,
        max_restarts=max_restarts,
        seed=seed,
    )
    if not 1 <= runs <= MOST_RUNS:
        raise InputError(f"--runs must be from 1 to {MOST_RUNS:,}.")
    if not 0 <= boot_failure <= 0.9:
        raise InputError("--boot-failure is the share of boots that fail, from 0 to 0.9.")
    if idle_timer is None and (warm_pool or min_on):
        raise InputError("--warm-pool and --min-on need --idle-timer, such as --idle-timer 10m.")
    if preempt is not None and not reschedule:
        raise InputError("--preempt needs --reschedule. As logged, the site's preemptions stand.")
    if output:
        _check_output(Path(output), anonymise)
    timer = None
    if idle_timer is not None:
        timer = IdleTimer(options.duration("--idle-timer", idle_timer, 0), warm_pool, min_on)
    policies = _policies(policy)
    if quarantine or quarantine_for:
        policies.append(
            Quarantine(for_s=options.duration("--quarantine-for", quarantine_for or "7d"))
        )
    if node_order:
        policies.append(
            NodeOrder(sleep=Scenario(timer=timer, policies=(*policies,)).switches_power)
        )
    scenario = Scenario(
        reschedule=reschedule,
        preempt=preempt,
        timer=timer,
        boot_failure=boot_failure,
        max_retries=max_retries,
        max_restarts=max_restarts,
        live_limits=isinstance(policy, str | os.PathLike),
        backoff_s=options.duration("--backoff", backoff or "0s", 0),
        checkpoints=_checkpoints(checkpoint, checkpoint_cost, checkpoint_before_limit),
        pack=pack,
        policies=tuple(policies),
        seed=seed,
    )
    with inputs.opened(sources, common) as (history, settings):
        workload = prepare(history, settings)
        result = study(workload, scenario, runs, Path(output) if output else None)
    return anonymised(result) if anonymise else result


def _check_output(folder: Path, anonymise: bool) -> None:
    """Refuse now what could otherwise only be refused after the replay."""
    if anonymise:
        raise InputError("A stored History keeps every name. Leave out --output or --anonymise.")
    if is_store(folder):
        raise InputError(f"{folder} holds a History already. Store a replay in a new folder.")
    files.refuse_unwritable(folder, is_folder=True)
    if any(not path.name.startswith(".") for path in folder.glob("*")):
        raise InputError(f"{folder}: holds other files. Name a new or empty folder.")


def _policies(given: File | Policy | Sequence[Policy] | None) -> list[Policy]:
    if isinstance(given, str | os.PathLike):
        return list(policy_file.load(Path(given)).policies)
    listed = given if isinstance(given, Sequence) else [] if given is None else [given]
    return list(map(checked, listed))


def _checkpoints(
    every: Duration | Mapping[str, Duration] | None, cost: Duration, before_limit: bool
) -> Checkpoints | None:
    """`every` is `auto` or a duration, or a list of those by queue: `gpu=30m,auto`."""
    cost_s = options.duration("--checkpoint-cost", cost, 0)
    if isinstance(every, str):
        items = (item.rpartition("=") for item in every.split(","))
        every = {queue.strip() or EVERY_QUEUE: value.strip() for queue, _, value in items}
    elif isinstance(every, timedelta):
        every = {EVERY_QUEUE: every}
    every_s = {
        queue: None if str(value).lower() == "auto" else options.duration("--checkpoint", value, 1)
        for queue, value in (every or {}).items()
    }
    return Checkpoints(every_s, cost_s, before_limit) if every_s or before_limit else None
