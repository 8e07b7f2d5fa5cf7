"""The range of a total that rests on assumptions, and the input that would narrow it most."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wattback.core.ranges import Range
from wattback.core.units import KWH_J
from wattback.energy.kinds import Kind
from wattback.ledger.lines import CODE, NODE_LINES
from wattback.ledger.pricing import Priced
from wattback.ledger.result import Totals, Uncertainty

MIN_LOAD_SHARE = 0.5  # of the assumed load, which the true one may be; our judgement
# The inputs that would narrow the range, as the report names them.
_SERVER = "your nodes' idle and full-load watts, as `watts` in cluster.toml"
_GPU = "your GPUs' idle and full-load watts, as `gpu_watts` in cluster.toml"
_CPU_LOAD = "measured CPU time (on Slurm, add TotalCPU to sacct's --format, and drop --allocations)"
_GPU_LOAD = "measured GPU load (on Slurm, add TRESUsageInTot to --format, and drop --allocations)"
_GPU_COUNT = "each job's GPUs (on Slurm, add gres/gpu to AccountingStorageTRES)"
_EVENTS = "the times when nodes were off, as --outages (on Slurm, `sacctmgr -P show event`)"


class _Part(NamedTuple):
    """Modelled joules, and the factors by which each missing input could change them.

    Unless `counted`, the joules are not in the total, and might have to be added to it.
    """

    j: float
    factors_by_input: Mapping[str, tuple[float, float]]
    covered: bool = True
    counted: bool = True


def estimate(
    priced: Priced, node_rows: Sequence[Mapping[str, Any]], whole: Totals, covered: Totals
) -> Uncertainty:
    """Return the ranges of the totals, and the input that would narrow them most.

    The modelled energy is cut into parts. Each input that a part lacks has a low and a high factor:

        low  = total + sum over parts of energy * (product of low factors - 1)
        high = total + sum over parts of energy * (product of high factors - 1)

    So all errors are taken to lean the same way at once, and the range is no confidence interval.
    The factors on watts are in `energy.catalogue`. Cost and carbon vary in proportion to the
    energy.
    """
    kinds = priced.fleet.kinds
    parts = [*_job_parts(priced, kinds), *_node_parts(priced, kinds, node_rows)]
    widths: dict[str, float] = {}
    covered_parts = [part for part in parts if part.covered]
    for part in parts:
        for missing_input, (low, high) in part.factors_by_input.items():
            width_j = part.j * (high - low) if part.covered else 0.0
            widths[missing_input] = widths.get(missing_input, 0.0) + width_j
    whole_kwh = _range(whole.total_kwh, parts)
    covered_kwh = _range(covered.total_kwh, covered_parts)
    return Uncertainty(
        total_kwh=whole_kwh,
        covered_kwh=covered_kwh,
        cost=_scaled_range(whole.cost, whole.total_kwh, whole_kwh),
        co2_kg=_scaled_range(whole.co2_kg, whole.total_kwh, whole_kwh),
        covered_cost=_scaled_range(covered.cost, covered.total_kwh, covered_kwh),
        covered_co2_kg=_scaled_range(covered.co2_kg, covered.total_kwh, covered_kwh),
        best_input=max(widths, key=lambda missing_input: widths[missing_input], default=_SERVER),
    )


def _scaled_range(amount: float | None, kwh: float, span: Range) -> Range | None:
    """Return the range of an amount that is proportional to `kwh`. Prices can be negative."""
    if amount is None:
        return None
    return Range(*sorted(amount * edge / kwh if kwh else amount for edge in (span.low, span.high)))


def _range(kwh: float, parts: Sequence[_Part]) -> Range:
    low_j = high_j = 0.0
    for part in parts:
        low = high = 1.0
        for factors in part.factors_by_input.values():
            low, high = low * factors[0], high * factors[1]
        in_total = 1 if part.counted else 0
        low_j += part.j * (low - in_total)
        high_j += part.j * (high - in_total)
    return Range(max(0.0, kwh + low_j / KWH_J), kwh + high_j / KWH_J)


def _job_parts(priced: Priced, kinds: Sequence[Kind]) -> Iterator[_Part]:
    """Yield the modelled energy of the jobs, in parts by what was assumed of each."""
    config = priced.settings.config
    cpu_load = (MIN_LOAD_SHARE, 1 / (config.assumed_cpu_load or 1))
    gpu_load = (MIN_LOAD_SHARE, 1 / (config.assumed_gpu_load or 1))
    for row in priced.queries.given(keys="kind").rows("sums_by_keys"):
        kind = kinds[row["kind"]]
        server, gpu = {_SERVER: kind.uncertainty}, {_GPU: kind.gpu_uncertainty}
        yield _Part(row["server_model_j"] - row["assumed_load_j"], server)
        yield _Part(row["assumed_load_j"], server | {_CPU_LOAD: cpu_load})
        yield _Part(row["gpu_model_j"] - row["assumed_gpu_j"], gpu)
        # A card's idle watts do not depend on its load.
        idle_w, full_w = kind.gpu_watts[0], max(kind.gpu_watts)
        assumed_w = idle_w + (full_w - idle_w) * config.assumed_gpu_load
        loaded_j = row["assumed_gpu_j"] * (1 - idle_w / assumed_w) if assumed_w else 0.0
        yield _Part(row["assumed_gpu_j"] - loaded_j, gpu)
        yield _Part(loaded_j, gpu | {_GPU_LOAD: gpu_load})
        yield _Part(row["unseen_gpu_j"], gpu | {_GPU_COUNT: (0.0, 1.0)}, counted=False)


def _node_parts(
    priced: Priced, kinds: Sequence[Kind], rows: Sequence[Mapping[str, Any]]
) -> Iterator[_Part]:
    """Yield the modelled energy that no job was charged, in parts by what was assumed of each."""
    for row in rows:
        kind, line = kinds[row["kind"]], row["line"]
        measured = line == CODE["stranded_measured"]
        if not kind.idle_w or not (measured or line in [CODE[n] for n in NODE_LINES if n != "off"]):
            continue
        j = -row["j"] if measured else row["j"]
        may_be_off = line in (CODE["idle"], CODE["uncovered"]) and not priced.shows_nodes_up
        off = {_EVENTS: (min(1.0, kind.off_w / kind.idle_w), 1.0)} if may_be_off else {}
        server_j = j * kind.watts[0] / kind.idle_w
        covered = line != CODE["uncovered"]
        yield _Part(server_j, {_SERVER: kind.uncertainty} | off, covered)
        yield _Part(j - server_j, {_GPU: kind.gpu_uncertainty} | off, covered)
