"""The range of a total that rests on guessed hardware, and the input that would narrow it most."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wattback.energy.kinds import SURE, Kind
from wattback.ledger.lines import CODE, NODE_LINES
from wattback.ledger.pricing import Priced
from wattback.ledger.result import Range, Uncertainty
from wattback.units import KWH_J

LOWEST_LOAD = 0.5  # of the assumed one, where cluster.toml states none
_SERVER = "your nodes' idle and full-load watts, as `watts` in cluster.toml"
_GPU = "your GPUs' idle and full-load watts, as `gpu_watts` in cluster.toml"
_CPU_LOAD = "measured CPU time: add TotalCPU to sacct's --format, and drop --allocations"
_GPU_LOAD = "measured GPU load: add TRESUsageInTot to sacct's --format, and drop --allocations"
_EVENTS = "when nodes were off: give `sacctmgr -P show event` as --outages"


class _Part(NamedTuple):
    """Modelled joules, and the factors by which each missing input could change them."""

    j: float
    doubts: Mapping[str, tuple[float, float]]
    covered: bool = True


def estimate(
    priced: Priced, node_rows: Sequence[Mapping[str, Any]], total_kwh: float, covered_kwh: float
) -> Uncertainty | None:
    kinds = priced.fleet.kinds
    if all(kind.doubt == SURE and kind.gpu_doubt == SURE for kind in kinds):
        return None
    parts = [*_job_parts(priced, kinds), *_node_parts(priced, kinds, node_rows)]
    widths: dict[str, float] = {}
    for part in parts:
        for need, (low, high) in part.doubts.items():
            widths[need] = widths.get(need, 0.0) + part.j * (high - low) * part.covered
    return Uncertainty(
        total_kwh=_range(total_kwh, parts),
        covered_kwh=_range(covered_kwh, [part for part in parts if part.covered]),
        best_input=max(widths, key=lambda need: widths[need], default=_SERVER),
    )


def _range(kwh: float, parts: Sequence[_Part]) -> Range:
    low_j = high_j = 0.0
    for part in parts:
        low = high = 1.0
        for factors in part.doubts.values():
            low, high = low * factors[0], high * factors[1]
        low_j, high_j = low_j + part.j * (low - 1), high_j + part.j * (high - 1)
    return Range(max(0.0, kwh + low_j / KWH_J), kwh + high_j / KWH_J)


def _job_parts(priced: Priced, kinds: Sequence[Kind]) -> Iterator[_Part]:
    stated = priced.settings.config.model_fields_set
    cpu_load = SURE if "assumed_cpu_load" in stated else (LOWEST_LOAD, 1.0)
    gpu_load = SURE if "assumed_gpu_load" in stated else (LOWEST_LOAD, 1.0)
    for row in priced.queries.given(keys="kind").rows("team_sums"):
        kind = kinds[row["kind"]]
        server, gpu = {_SERVER: kind.doubt}, {_GPU: kind.gpu_doubt}
        yield _Part(row["server_model_j"] - row["assumed_load_j"], server)
        yield _Part(row["assumed_load_j"], server | {_CPU_LOAD: cpu_load})
        yield _Part(row["gpu_model_j"] - row["assumed_gpu_j"], gpu)
        yield _Part(row["assumed_gpu_j"], gpu | {_GPU_LOAD: gpu_load})


def _node_parts(
    priced: Priced, kinds: Sequence[Kind], rows: Sequence[Mapping[str, Any]]
) -> Iterator[_Part]:
    for row in rows:
        kind, line = kinds[row["kind"]], row["line"]
        measured = line == CODE["stranded_measured"]
        if not kind.idle_w or not (measured or line in [CODE[n] for n in NODE_LINES if n != "off"]):
            continue
        j = -row["j"] if measured else row["j"]
        may_be_off = line == CODE["idle"] and not priced.outage_extent["row_count"]
        off = {_EVENTS: (min(1.0, kind.off_w / kind.idle_w), 1.0)} if may_be_off else {}
        server_j = j * kind.watts[0] / kind.idle_w
        covered = line != CODE["uncovered"]
        yield _Part(server_j, {_SERVER: kind.doubt} | off, covered)
        yield _Part(j - server_j, {_GPU: kind.gpu_doubt} | off, covered)
