"""The 80% range of a total that rests on assumptions, and the input that would narrow it most."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wattback.core.ranges import Range
from wattback.core.units import KWH_J
from wattback.energy.config import NodeGroup
from wattback.energy.fit import error_of_four_in_five
from wattback.energy.kinds import Kind
from wattback.ledger.lines import CODE, NODE_LINES
from wattback.ledger.pricing import Priced
from wattback.ledger.result import Totals, Uncertainty

# These two are our judgement.
MIN_LOAD_SHARE = 0.5  # of the assumed load, which the true one may be
DEFAULT_ERROR = 0.1  # of watts that the site gives, and of estimates that could not be tested
# The inputs that would narrow the range, as the report names them.
_SERVER = "your nodes' idle and full-load watts, as `watts` in cluster.toml, or a meter to `init`"
_GPU = "your GPUs' idle and full-load watts, as `gpu_watts` in cluster.toml"
_METER = "meter readings to `wattback init --meter`, which fits any `watts` that you leave out"
_IDLE = "an idle node's measured watts, or the true `fixed_watts`, in cluster.toml"
_READINGS = "a meter reading for every job"
_CPU_LOAD = "measured CPU time (on Slurm, add TotalCPU to sacct's --format, and drop --allocations)"
_GPU_LOAD = "measured GPU load (on Slurm, add TRESUsageInTot to --format, and drop --allocations)"
_GPU_COUNT = "each job's GPUs (on Slurm, add gres/gpu to AccountingStorageTRES)"
_EVENTS = "the times when nodes were off, as --outages (on Slurm, `sacctmgr -P show event`)"
_MIN_SHARE = 1e-3  # of the modelled energy, which no assumption can take away

Row = Mapping[str, Any]


@dataclass(frozen=True)
class _Effect:
    """How one assumption bears on some energy.

    The true energy is below `j + low_j` one time in ten, and above `j + high_j` one time in ten.
    Effects with the same `remedy` and `subject` are of one assumption, and so err together.
    """

    remedy: str  # the input that would replace the assumption
    subject: Hashable
    low_j: float
    high_j: float
    median_assumed: bool = False  # if not, the truth's median is midway between the two ends


@dataclass(frozen=True)
class _Part:
    """Modelled joules, and the assumptions that they rest on."""

    j: float
    effects: Sequence[_Effect]
    covered: bool = True


def estimate(
    priced: Priced,
    node_rows: Sequence[Row],
    whole: Totals,
    covered: Totals,
    fixed: Sequence[Totals],
) -> Uncertainty:
    """Return the 80% ranges of the totals, and the input that would narrow them most.

    `whole` and `covered` are the ledger's lines, and `fixed` has the fixed load for each. Each
    assumption alone moves the modelled energy M by a factor from exp(a) to exp(b), its own 80%
    range. They are taken to be independent and log-normal, so that the range of M is

        M * exp(sum of (a + b) / 2  ±  sqrt(sum of ((b - a) / 2)²))

    Where the assumed value is the median of a lopsided range, as the catalogue's are, a² and b²
    join the sums of squares of their own sides instead. The range always holds the total itself.
    Cost and carbon vary in proportion to the facility's energy.
    """
    entries = {node.kind: node.entry for node in priced.fleet.nodes}
    parts = [*_job_parts(priced, entries), *_node_parts(priced, entries, node_rows)]
    covered_parts = [part for part in parts if part.covered]
    whole_kwh, cost, co2_kg = _at_facility(whole, fixed[0], parts)
    _, covered_cost, covered_co2_kg = _at_facility(covered, fixed[1], covered_parts)
    pue = priced.settings.pue
    return Uncertainty(
        total_kwh=_range(whole.total_kwh, parts),
        covered_kwh=_range(covered.total_kwh, covered_parts),
        facility_kwh=Range(whole_kwh.low * pue, whole_kwh.high * pue),
        cost=cost,
        co2_kg=co2_kg,
        covered_cost=covered_cost,
        covered_co2_kg=covered_co2_kg,
        best_input=_best_input(covered_parts),
    )


def _at_facility(
    lines: Totals, fixed: Totals, parts: Sequence[_Part]
) -> tuple[Range, Range | None, Range | None]:
    """Return the ranges of the energy, cost and carbon of the nodes and the fixed load together.

    It does not matter here how a meter's constant load is divided between the two.
    """
    span = _range(lines.total_kwh, parts, without=_IDLE)
    factors = [end / lines.total_kwh if lines.total_kwh else 1.0 for end in (span.low, span.high)]

    def scaled(amount: float | None, fixed_amount: float | None) -> Range | None:
        if amount is None:
            return None
        ends = (amount * factor + (fixed_amount or 0) for factor in factors)
        return Range(*sorted(ends))  # prices can be negative

    return (
        Range(span.low + fixed.total_kwh, span.high + fixed.total_kwh),
        scaled(lines.cost, fixed.cost),
        scaled(lines.co2_kg, fixed.co2_kg),
    )


def _range(kwh: float, parts: Sequence[_Part], without: str | None = None) -> Range:
    """Return the range of a total, leaving out the assumptions that one input would replace."""
    modelled_j = sum(part.j for part in parts)
    changes_j: dict[tuple[str, Hashable, bool], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for effect in (effect for part in parts for effect in part.effects):
        if effect.remedy != without:
            ends_j = changes_j[effect.remedy, effect.subject, effect.median_assumed]
            ends_j[0] += effect.low_j
            ends_j[1] += effect.high_j
    if modelled_j <= 0:
        return Range(kwh, kwh)
    centre = below = above = 0.0
    for (_, _, median_assumed), ends_j in changes_j.items():
        low, high = (math.log(max(_MIN_SHARE, 1 + end_j / modelled_j)) for end_j in ends_j)
        median = 0.0 if median_assumed else (low + high) / 2
        centre += median
        below += (median - low) ** 2
        above += (high - median) ** 2
    low, high = math.expm1(centre - math.sqrt(below)), math.expm1(centre + math.sqrt(above))
    modelled_kwh = modelled_j / KWH_J
    return Range(max(0.0, kwh + modelled_kwh * min(0, low)), kwh + modelled_kwh * max(0, high))


def _best_input(parts: Sequence[_Part]) -> str:
    """Return the input whose assumptions have the widest range of their own."""
    widths_j: dict[str, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for effect in (effect for part in parts for effect in part.effects):
        widths_j[effect.remedy][effect.subject] += effect.high_j - effect.low_j
    return max(widths_j, key=lambda remedy: math.hypot(*widths_j[remedy].values()), default=_SERVER)


def _scaled(
    j: float,
    remedy: str,
    subject: Hashable,
    factors: tuple[float, float],
    median_assumed: bool = False,
) -> _Effect:
    """Return the effect of an assumption that could multiply these joules by these factors."""
    return _Effect(remedy, subject, j * (factors[0] - 1), j * (factors[1] - 1), median_assumed)


def _either_way(j: float, remedy: str, subject: Hashable, error: float | None) -> _Effect:
    """Return the effect of a relative error that is as likely to be upwards as downwards."""
    factor = 1 + (DEFAULT_ERROR if error is None else error)
    return _scaled(j, remedy, subject, (1 / factor, factor))


def _given_watts(j: float, kind: Kind, entry: NodeGroup | None) -> _Effect:
    """Return the effect of the error in watts that were given. All fitted watts err together."""
    if entry and entry.fitted_to:
        return _either_way(j, _READINGS, "fitted", entry.watts_error)
    return _either_way(j, _METER, kind.watts, entry.watts_error if entry else None)


def _server_watts(
    j: float, above_idle_j: float, kind: Kind, entry: NodeGroup | None
) -> list[_Effect]:
    """Return the effects of the error in a server's curve, on energy that is partly above idle.

    A guess has one range at idle and another at full load. Nodes of one CPU model share its error,
    and so do all whose model is not known. Where only the idle end of a fitted curve is a guess,
    the fit's own error holds for the other end.
    """
    if not kind.guessed:
        return [_given_watts(j, kind, entry)]
    idle_w, full_w = kind.watts[0], max(kind.watts)
    at_full_j = min(j, above_idle_j * full_w / (full_w - idle_w)) if above_idle_j > 0 else 0.0
    at_idle = _scaled(
        j - at_full_j, _SERVER, kind.cpu_model, kind.idle_uncertainty, median_assumed=True
    )
    if entry and entry.watts_guessed and entry.watts_error is not None:
        return [at_idle, _given_watts(at_full_j, kind, entry)]
    return [
        at_idle,
        _scaled(at_full_j, _SERVER, kind.cpu_model, kind.uncertainty, median_assumed=True),
    ]


def _gpu_watts(j: float, kind: Kind, entry: NodeGroup | None, idle: bool) -> _Effect:
    """Return the effect of the error in the watts of GPUs that are idle, or else busy."""
    if not kind.gpu_model:
        return _given_watts(j, kind, entry)
    factors = kind.gpu_idle_uncertainty if idle else kind.gpu_uncertainty
    return _scaled(j, _GPU, kind.gpu_model, factors, median_assumed=True)


def _idle_watts(j: float, entry: NodeGroup | None) -> list[_Effect]:
    """Return the effect, if any, of idle power that a meter could not tell from a fixed load."""
    if not entry or not entry.idle_watts_range or not entry.watts or not entry.watts[0]:
        return []
    low, high = (end_w / entry.watts[0] for end_w in entry.idle_watts_range)
    return [_scaled(j, _IDLE, None, (low, high), median_assumed=True)]


def _job_parts(priced: Priced, entries: Mapping[Kind, NodeGroup | None]) -> Iterator[_Part]:
    """Yield the modelled energy of the jobs, in parts by what was assumed of each."""
    config = priced.settings.config
    cpu_load = (MIN_LOAD_SHARE, 1 / (config.assumed_cpu_load or 1))
    gpu_load = (MIN_LOAD_SHARE, 1 / (config.assumed_gpu_load or 1))
    rows = priced.queries.given(keys="kind").rows("sums_by_keys")
    for row in rows:
        kind = priced.fleet.kinds[row["kind"]]
        entry = entries[kind]
        # Watts that were fitted at the assumed load make up for it, and their error includes it.
        fitted = bool(entry and entry.fitted_to and entry.watts_error is not None)

        server_j = row["server_model_j"]
        effects = _server_watts(server_j, server_j - row["idle_model_j"], kind, entry)
        effects += _idle_watts(row["idle_model_j"], entry)
        if not fitted:
            effects.append(_scaled(row["assumed_load_j"], _CPU_LOAD, None, cpu_load))
        yield _Part(server_j, effects)

        effects = [_gpu_watts(row["gpu_model_j"], kind, entry, idle=False)]
        if kind.gpu_model or not fitted:
            # A card's idle watts do not depend on its load.
            idle_w, full_w = kind.gpu_watts[0], max(kind.gpu_watts)
            assumed_w = idle_w + (full_w - idle_w) * config.assumed_gpu_load
            loaded_j = row["assumed_gpu_j"] * (1 - idle_w / assumed_w) if assumed_w else 0.0
            effects.append(_scaled(loaded_j, _GPU_LOAD, None, gpu_load))
        if not fitted:
            effects.append(_Effect(_GPU_COUNT, None, 0.0, row["unseen_gpu_j"]))
        yield _Part(row["gpu_model_j"], effects)
    if estimated_j := sum(row["estimated_j"] for row in rows):
        error = _error_of_estimates(priced)
        yield _Part(estimated_j, [_either_way(estimated_j, _READINGS, "estimated", error)])


def _error_of_estimates(priced: Priced) -> float | None:
    """Return the error of estimates from earlier readings, on the jobs that have their own."""
    days = priced.queries.fetch("estimate_errors")
    truth, predicted = (days[name].to_numpy() for name in ("reading_j", "estimate_j"))
    return error_of_four_in_five(truth, predicted, len(days))


def _node_parts(
    priced: Priced, entries: Mapping[Kind, NodeGroup | None], rows: Sequence[Row]
) -> Iterator[_Part]:
    """Yield the modelled energy that no job was charged, in parts by what was assumed of each."""
    on_lines = [CODE[name] for name in NODE_LINES if name != "off"]
    for row in rows:
        kind, line = priced.fleet.kinds[row["kind"]], row["line"]
        entry, measured = entries[kind], line == CODE["stranded_measured"]
        if not kind.idle_w or not (measured or line in on_lines):
            continue
        j = -row["j"] if measured else row["j"]
        server_j = j * kind.watts[0] / kind.idle_w
        effects = [
            *_server_watts(server_j, 0.0, kind, entry),
            _gpu_watts(j - server_j, kind, entry, idle=True),
            *_idle_watts(server_j, entry),
        ]
        # Watts that were fitted to a meter are the mean of idle nodes, whether on or off.
        seen_up = priced.shows_nodes_up or (entry and entry.fitted_to == "meter")
        if line in (CODE["idle"], CODE["uncovered"]) and not seen_up:
            off = (min(1.0, kind.off_w / kind.idle_w), 1.0)
            effects.append(_scaled(j, _EVENTS, None, off, median_assumed=True))
        yield _Part(j, effects, covered=line != CODE["uncovered"])
