"""What `scontrol --oneliner show` says of nodes, partitions and reservations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from math import nan
from typing import NamedTuple

from wattback.energy.kinds import Facts
from wattback.live.adapter import ClusterError, Node, Service
from wattback.live.journal import stamp
from wattback.live.picture import expand
from wattback.simulation.policy import Power

AHEAD_S = 3_600  # a reservation counts from this long before it starts

_WANTED = re.compile(
    r" (CPUAlloc|CPUTot|Gres|RealMemory|AllocMem|State|ThreadsPerCore|Weight|Partitions"
    r"|LastBusyTime|AllocTRES)=(\S*)"
)
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")
_REASON = re.compile(r" Reason=(.*?)(?: \[[^@\s]*@[^\s\]]*\]|$)")
_MARK = re.compile(r"wattback: quarantined until (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ): ")
_TIMED_OUT = "ResumeTimeout reached"

_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
_POWER = {"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN", "POWER_UP", "POWERING_UP"}
_ORDINARY = {"IDLE", "PLANNED", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "NOT_RESPONDING"} | _BUSY | _POWER
# Cloud nodes come and go by their own autoscaler, and the others are no machines of this site.
_NO_MACHINE = {"CLOUD", "FUTURE", "EXTERNAL"}


class SlurmNode(NamedTuple):
    node: Node
    flags: frozenset[str]
    reason: str


def mark(until_s: float, reason: str) -> str:
    """The Reason of a quarantine. It carries the expiry, so that no journal is needed to end it."""
    text = "".join(c if c.isprintable() and c not in '"[]' else " " for c in reason)
    return f"wattback: quarantined until {stamp(until_s + 0.999)}: {text[:200]}"


def read_nodes(text: str) -> Iterator[SlurmNode]:
    for line in text.split("\n"):
        if line.startswith("NodeName="):
            try:
                node = _node(line)
            except (KeyError, ValueError) as error:
                raise ClusterError(
                    f"scontrol's line for {line.split()[0]} was not understood: {error}"
                ) from None
            if not node.flags & _NO_MACHINE:
                yield node


def _node(line: str) -> SlurmNode:
    free = _FREE_TEXT.search(line)
    end = free.start() if free else len(line)
    fields = dict(_WANTED.findall(line, 0, end))
    reason = found[1] if (found := _REASON.match(line, end)) else ""
    ours = _MARK.match(reason)
    facts = _facts(fields["CPUTot"], fields["ThreadsPerCore"], fields["RealMemory"], fields["Gres"])
    flags, power, service, unfinished = _state(fields["State"], reason)
    held = 0.0
    if flags & _BUSY:
        held = max(
            max(1, int(fields["CPUAlloc"])) / (facts.cpus or 1),
            int(fields["AllocMem"]) / max(1, int(fields["RealMemory"])),
            amounts(fields.get("AllocTRES", ""))[2] / (facts.gpus or 1),
        )
    busy_s = fields.get("LastBusyTime", "")
    node = Node(
        line[len("NodeName=") : line.index(" ")],
        facts,
        power,
        service,
        min(held, 1.0),
        pool=fields.get("Partitions", ""),
        idle_since_s=float(busy_s) if busy_s.isdigit() else nan,
        quarantined_until_s=(
            datetime.fromisoformat(ours[1]).timestamp() if ours and "DRAIN" in flags else nan
        ),
        weight=int(fields["Weight"]),
        unfinished=unfinished,
    )
    return SlurmNode(node, flags, reason)


@lru_cache(1_024)
def _facts(cpus: str, threads: str, memory_mb: str, gres: str) -> Facts:
    cards = re.findall(r"(?:^|,)gpu(?::([^:,(]+))?(?::no_consume)?:(\d+)", gres)
    return Facts(
        cpus=float(cpus),
        threads_per_core=int(threads),
        memory_bytes=float(memory_mb) * 2**20 if int(memory_mb) > 1 else None,
        gpus=sum(int(count) * _card_part(model) for model, count in cards),
        gpu_model=(cards and cards[0][0]) or None,
    )


def _card_part(model: str) -> float:
    """A MIG profile such as `3g.20gb` is that many sevenths of a card."""
    return int(found[1]) / 7 if (found := re.search(r"(\d)g\.\d+gb", model)) else 1


@lru_cache(16_384)
def amounts(tres: str) -> tuple[float, float, float]:
    """CPUs, bytes of memory and GPUs in a list such as `cpu=4,mem=8G,gres/gpu=1`."""
    cpus, memory, typed, plain = 0.0, 0.0, 0.0, 0.0
    for name, number, unit in re.findall(r"([^=,]+)=(\d+(?:\.\d+)?)([KMGTP]?)", tres):
        amount = float(number) * 1024 ** ("KMGTP".index(unit) + 1 if unit else 0)
        if name == "cpu":
            cpus = amount
        elif name == "mem":
            memory = amount
        elif name == "gres/gpu":
            plain = amount
        elif name.startswith("gres/gpu:"):
            typed += amount * _card_part(name)
    return cpus, memory, typed or plain


@lru_cache(1_024)
def _state(state: str, reason: str) -> tuple[frozenset[str], Power, Service, bool]:
    flags = frozenset(state.split("+"))
    if flags & {"POWER_UP", "POWERING_UP"} or ("POWERED_DOWN" in flags and flags & _BUSY):
        power = Power.STARTING
    elif flags & {"POWER_DOWN", "POWERING_DOWN"}:
        power = Power.STOPPING
    else:
        power = Power.OFF if "POWERED_DOWN" in flags else Power.ON
    silent = "NOT_RESPONDING" in flags and power == Power.ON
    unfinished = False
    if flags & {"FAIL", "REBOOT_REQUESTED", "REBOOT_ISSUED"} or (
        "DRAIN" in flags and not _MARK.match(reason)
    ):
        service = Service.DRAINED
    elif flags & {"RESERVED", "MAINTENANCE"}:
        service = Service.RESERVED
    elif "DOWN" in flags and reason in {_TIMED_OUT, ""} and "INVALID_REG" not in flags:
        # A new try erases the reason. Nobody else can set a node DOWN without giving one.
        service, unfinished = Service.BOOT_FAILED, power == Power.ON and not silent
    elif flags & {"DOWN", "INVALID_REG"}:
        service = Service.DOWN
    elif "DRAIN" in flags:
        service = (
            Service.UNKNOWN if silent or flags - _ORDINARY - {"DRAIN"} else Service.QUARANTINED
        )
    elif reason and power in {Power.STOPPING, Power.OFF}:
        # As it powers a node down, Slurm clears a DRAIN and leaves its reason behind.
        service, unfinished = Service.DRAINED, True
    else:
        service = Service.UNKNOWN if silent or reason or flags - _ORDINARY else Service.FREE
    return flags, power, service, unfinished


def read_config(text: str) -> dict[str, str]:
    """`scontrol show config`, with what is not set as empty text."""
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip().replace("(null)", "") for key, _, value in pairs}


def read_records(text: str) -> list[dict[str, str]]:
    """Partitions or reservations. The first field of a name counts: a Comment comes last."""
    lines = (re.findall(r"(?<!\S)(\w+)=(\S*)", line) for line in text.splitlines())
    return [{k: v.replace("(null)", "") for k, v in reversed(pairs)} for pairs in lines if pairs]


def reserved(reservations: Sequence[Mapping[str, str]], now_s: float) -> set[str]:
    def near(reservation: Mapping[str, str]) -> bool:
        start, end = reservation.get("StartTime", ""), reservation.get("EndTime", "")
        later = start.isdigit() and int(start) > now_s + AHEAD_S
        return not later and not (end.isdigit() and int(end) < now_s)

    return {name for one in reservations if near(one) for name in expand(one.get("Nodes", ""))}


def excluded(
    config: Mapping[str, str], partitions: Sequence[Mapping[str, str]], nodes: Sequence[SlurmNode]
) -> tuple[set[str], str]:
    """The nodes that slurm.conf keeps out of power saving, and any doubt about that."""
    parts = set(config.get("SuspendExcParts", "").split(","))
    parts |= {p["PartitionName"] for p in partitions if p.get("SuspendTime") == "INFINITE"}
    parts.discard("")
    states = set(config.get("SuspendExcStates", "").upper().split(","))
    names = {
        node.name
        for node, flags, _ in nodes
        if flags & states or not parts.isdisjoint(node.pool.split(","))
    }
    known = {one.node.name: one.node for one in nodes}
    doubt = ""
    for hosts, count in re.findall(r",?([^:]+)(?::(\d+))?", config.get("SuspendExcNodes", "")):
        listed = expand(hosts)
        # A NodeSet has a name of its own, and Slurm does not show which nodes it stands for.
        if not listed or any(name not in known and name in hosts.split(",") for name in listed):
            doubt = f"SuspendExcNodes has a name that is no node, in {hosts[:60]}"
        if count:
            up = [n for n in listed if n in known and known[n].service == Service.FREE]
            listed = sorted(up, key=lambda name: known[name].power != Power.ON)[: int(count)]
        names.update(listed)
    return names, doubt
