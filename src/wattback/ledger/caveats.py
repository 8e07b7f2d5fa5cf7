"""The assumptions that an audit rests on, and its warnings. None names a user, job or node."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from wattback.core.text import counted
from wattback.core.units import HOUR_S, HOUR_US
from wattback.energy import catalogue
from wattback.energy.catalogue.processors import recognise
from wattback.energy.kinds import Kind
from wattback.ledger import coverage, doubts
from wattback.ledger.fleet import ANY_NODE_W, FROM_JOBS
from wattback.ledger.pricing import Priced
from wattback.ledger.queries import Queries
from wattback.ledger.result import Idle, Line, Readings

_COUNTED_TWICE = " Without node names, jobs that shared a node may count its energy twice."
_ACTION_IN_WORDS = {
    "rejected": "set aside",
    "repaired": "repaired",
    "duplicate": "counted once",
    "unpaired": "not priced",
    "unread": "passed over",
}


def unverified_because(priced: Priced) -> str | None:
    """Return why the unused lines cannot be trusted, or None if they can."""
    fleet, window = priced.fleet, priced.window
    if not fleet.listed:
        return "there is no inventory, so nodes that ran no job are not known"
    if priced.origin.partial:
        return "jobs or nodes are missing from the log"
    if priced.extent.named and 2 * (fleet.seen - fleet.unlisted) < len(fleet.listed):
        return "under half of the listed nodes ran a job, so the log may be partial"
    if not priced.shows_nodes_up:
        return "there are no node events, so an idle node may have been off or down"
    if window.uncovered:
        return "the log does not cover all of the period"
    return None


def assumptions(priced: Priced, readings: Readings) -> tuple[str, ...]:
    """Return a sentence for each thing that the figures rest on and the log does not show."""
    found = (
        *_about_hardware(priced),
        *_about_placement(priced),
        *_about_load(priced),
        *_about_readings(readings, priced.extent.timed < priced.extent.ran),
        *priced.origin.assumptions,
        *_about_site(priced),
    )
    return tuple(found)


def warnings(
    priced: Priced,
    lines: Mapping[str, Line],
    idle: Idle | None,
    readings: Readings,
    overfull_s: float,
) -> tuple[str, ...]:
    """Return a sentence for each thing that may make the figures wrong, coverage first.

    `overfull_s` is the node time in which jobs held more than their node has.
    """
    found = (
        *_about_coverage(priced, lines),
        *_about_doubts(idle),
        *_about_idle_watts(priced),
        *_about_faulty_readings(readings, priced.extent.named == priced.extent.ran),
        *_about_fleet(priced, overfull_s),
        *priced.origin.warnings,
        *_about_rows(priced, lines),
    )
    return tuple(found)


def of_attempts(priced: Priced, readings: Readings) -> tuple[list[str], list[str]]:
    """Return those assumptions, and those warnings, that bear on the energy of jobs."""
    extent = priced.extent
    assumed = [
        *_about_hardware(priced),
        *_about_placement(priced),
        *_about_load(priced),
        *_about_readings(readings, extent.timed < extent.ran),
        *priced.origin.assumptions,
    ]
    warned = [
        *_about_faulty_readings(readings, extent.named == extent.ran),
        *_about_fleet(priced, overfull_s=0),
        *priced.origin.warnings,
        *about_problems(priced.queries),
    ]
    return assumed, warned


def _about_hardware(priced: Priced) -> Iterator[str]:
    nodes = priced.fleet.nodes
    if any(node.kind.guessed and not node.kind.guess for node in nodes):
        yield "cluster.toml marks some nodes' watts as partly guessed (watts_guessed)."
    yield from _about_guessed_servers([node.kind for node in nodes if node.kind.guess])
    if any(not node.kind.guessed for node in nodes):
        yield "Node power is modelled from the curves in cluster.toml, linear between their points."
    if errors := [n.entry.watts_error for n in nodes if n.entry and n.entry.fitted_to]:
        tested = [error for error in errors if error is not None]
        held_out = f", and predicted four in five later days within {max(tested, default=0):.1%}"
        yield f"Watts in cluster.toml were fitted to readings{held_out if tested else ''}."
    yield from dict.fromkeys(_about_gpu(kind) for kind in priced.fleet.kinds if kind.gpu_model)
    yield from _about_stated_modes([node.kind for node in priced.fleet.listed])
    inferred = sum(node.described_by == FROM_JOBS and not node.kind.pool for node in nodes)
    if inferred and priced.fleet.seen:
        yield (
            f"The size of {counted(inferred, 'node')} is inferred: the most that each, or nodes "
            "named like it, held at once."
        )


def _about_stated_modes(kinds: Sequence[Kind]) -> Iterator[str]:
    stated = Counter((kind.mode.setting, kind.mode.source) for kind in kinds if kind.mode)
    for (setting, source), count in stated.items():
        basis = f"rest on {source}" if source else "are the site's own"
        yield (
            f"The energy of {counted(count, 'node')} is priced in the power mode that cluster.toml "
            f"states: {setting}. Its figures {basis}. Run times stay as logged."
        )


def _about_guessed_servers(kinds: Sequence[Kind]) -> Iterator[str]:
    """Yield what the catalogue takes these nodes for, the commonest first."""
    if not kinds:
        return
    servers = Counter(f"{k.guess} ({k.watts[0]:,.0f} to {k.watts[-1]:,.0f} W)" for k in kinds)
    names = "; ".join(name for name, _ in servers.most_common(4))
    more = "; and others" if len(servers) > 4 else ""
    text = (
        f"Node power is guessed from SPECpower results: {names}{more}. Those servers are tuned "
        "to idle low, and compute nodes often idle far higher."
    )
    if not all(kind.cpu_model for kind in kinds):
        text += " Without `watts`, a `cpu_model` in cluster.toml gives a better guess."
    yield text
    if any(kind.gpus for kind in kinds):
        yield (
            "A GPU host's guessed watts include the fans, switches and power supplies that its "
            "cards need, as metered on servers with eight A100s. Smaller hosts may draw far less."
        )


def _about_gpu(kind: Kind) -> str:
    """Return the assumption about GPUs whose watts are the catalogue's."""
    gpu = catalogue.GPUS[kind.gpu_model or catalogue.DEFAULT_GPU]
    start = f"GPUs with no watts given are taken for {gpu.description}: {gpu.idle_w:g} W idle, and"
    if kind.gpu_watts[-1] >= kind.gpu_limit_w:
        return f"{start} up to their limit of {gpu.limit_w:g} W."
    return f"{start} {gpu.watts[-1]:g} W on average when busy, of a limit of {gpu.limit_w:g} W."


def _about_placement(priced: Priced) -> Iterator[str]:
    extent = priced.extent
    pools = [node for node in priced.fleet.nodes if node.kind.pool]
    if unnamed := extent.ran - extent.named:
        sizes = " or ".join(f"{pool.kind.cpus:g}" for pool in pools)
        yield (
            f"With no node names, {counted(unnamed, 'run')} are each priced on a typical node "
            f"of {sizes} CPUs, filled with jobs like it. The unused part of busy nodes then "
            "counts as idle, but for the nodes that the widest running job keeps on."
        )
    if count := sum(
        p.kind.count + p.kind.borrowed_nodes for p in pools if p.described_by == FROM_JOBS
    ):
        yield f"The cluster is taken to be as large as its peak use: {counted(count, 'node')}."
    if extent.ran and not extent.with_cpus and not extent.with_gpus:
        yield "The log has no CPU or GPU counts, so each job holds the whole of its nodes."
    if extent.multi_node > extent.with_node_sizes:
        yield "A job's CPUs, memory and GPUs are split over its nodes in proportion to their sizes."
    if priced.window.timed and not priced.shows_nodes_up:
        yield "No node events were given, so this assumes that nodes were on, and in service."
    asked = priced.settings.since_us is not None or priced.settings.until_us is not None
    if asked and extent.timed < extent.ran:
        yield "Runs with no start time count whole, if they were submitted in the period."


def _about_load(priced: Priced) -> Iterator[str]:
    extent, config = priced.extent, priced.settings.config
    if unmeasured := extent.ran - extent.with_cpu_time:
        yield (
            f"For the log's {counted(unmeasured, 'run')} with no CPU time, held CPUs run at "
            f"{config.assumed_cpu_load:.0%} load (assumed_cpu_load)."
        )
    if extent.with_cpu_time:
        yield "Measured CPU time is spread evenly over a run. It can be too low for killed jobs."
    if priced.queries.context["has_gpus"]:
        yield (
            f"Held GPUs with no measured load run at {config.assumed_gpu_load:.0%} "
            "(assumed_gpu_load)."
        )
    if extent.with_gpu_load and not priced.origin.traits.has_mean_gpu_load:
        yield (
            "Slurm's gres/gpuutil is a peak, so GPU energy is an upper bound, and unused GPUs a "
            "lower one."
        )


def _about_readings(readings: Readings, untimed: bool) -> Iterator[str]:
    if readings.kept:
        yield f"Meter readings replace the model for {counted(readings.kept, 'run')}."
    if readings.shared:
        yield (
            f"{counted(readings.shared, 'reading')} came from shared nodes, and are apportioned "
            "by the model, not added."
        )
    if readings.missing:
        yield (
            f"Readings are blank or zero for {counted(readings.missing, 'run')}: their energy "
            "is modelled, and not taken for zero."
        )
    if readings.estimated_kwh:
        which = "other" if untimed else "earlier"
        yield (
            f"For runs with no usable reading, {readings.estimated_kwh:,.0f} kWh are modelled from "
            f"the readings of {which} jobs of the same user, queue or hardware."
        )


def _about_site(priced: Priced) -> Iterator[str]:
    settings = priced.settings
    config = settings.config
    yield "Completed jobs count as useful, though the state does not prove that their results were."
    if config.remap or config.states or config.outage_rules:
        yield "The site's rules in cluster.toml change some outcomes or kinds of outage."
    if priced.window.timed:
        yield f"Times without a zone are in {settings.tz.key}."
    has_fixed_load = config.fixed_watts and priced.window.timed
    if has_fixed_load:
        yield (
            f"A fixed load of {config.fixed_watts:,.0f} W is in the facility's energy, cost and "
            "carbon, but in no line of the ledger. No policy saves any of it."
        )
    elif config.fixed_watts:
        yield "The log spans no time, so fixed_watts is left out."
    if config.pue:
        energy = "that of the nodes and the fixed load" if has_fixed_load else "node energy"
        pue = "each month's PUE" if settings.pue_varies else f"a PUE of {settings.pue:g}"
        yield f"Facility energy, cost and carbon are {energy} times {pue}."
    elif has_fixed_load:
        yield "No PUE was given, so nothing is added for cooling."
    else:
        yield "No PUE was given, so cooling is left out. So are switches and storage."
    yield from settings.rates.assumptions()
    if config.tariff.demand_charge:
        yield (
            f"Each kW of a calendar month's highest quarter-hour at the facility costs "
            f"{config.tariff.demand_charge:g}. A part of a month pays its share of the month's "
            "time, on its own peak. A job draws evenly over its run, so real peaks may be higher."
        )


def _about_coverage(priced: Priced, lines: Mapping[str, Line]) -> Iterator[str]:
    window = priced.window
    if not priced.extent.ran:
        yield "No job ran in these files, so nothing is known of how the nodes were used."
    elif window.uncovered:
        period_h = (window.until_us - window.since_us) / HOUR_US
        uncovered_h = sum(end - start for start, end in window.uncovered) / HOUR_US
        length_us: Counter[str] = Counter()
        for since, until, cause in window.gaps:
            length_us[cause] += until - since
        causes = "; ".join(coverage.CAUSES[cause] for cause, _ in length_us.most_common())
        hours = f"{uncovered_h:,.1f}" if uncovered_h >= 0.1 else "under 0.1"
        mend = ""
        if uncovered_h > period_h / 2:
            mend = " Export a longer period, with the jobs that were still running at its end."
        yield (
            f"The log does not show all that ran for {hours} of {period_h:,.1f} hours: "
            f"{causes}. Unused energy there is `uncovered`, not idle, and is left out of the total."
            f"{mend}"
        )
    unused = any(line.kwh for line in lines.values() if line.group == "unused")
    if unused and (reason := unverified_because(priced)):
        yield f"The unused lines are unverified: {reason}."


def _about_doubts(idle: Idle | None) -> Iterator[str]:
    if idle and idle.doubts:
        parts = "; ".join(f"{doubts.CAUSES[d.cause]} ({d.kwh:,.1f} kWh)" for d in idle.doubts)
        yield (
            f"{idle.doubtful_kwh:,.1f} kWh of the idle energy is doubtful, since the nodes may "
            f"have been off, down or not there: {parts}. Node events, a meter, or the nodes' "
            "dates in cluster.toml would settle it."
        )


def _about_idle_watts(priced: Priced) -> Iterator[str]:
    entries = Counter(node.entry for node in priced.fleet.listed)
    doubtful_w = sum(entry.doubtful_idle_w * count for entry, count in entries.items() if entry)
    if any(entry and entry.idle_watts_range for entry in entries):
        config = priced.settings.config
        doubtful_w += config.fixed_watts if config.fixed_watts_guessed else 0
        yield (
            f"The meter could not tell the nodes' idle power from a fixed load, so "
            f"{doubtful_w:,.0f} W is doubtful: it may stay on when nodes are switched off, and no "
            "saving is claimed from it. An idle node's measured watts, or the true fixed_watts, "
            "would settle it."
        )


def _about_faulty_readings(readings: Readings, named: bool) -> Iterator[str]:
    if readings.missing and readings.kept:
        yield (
            f"{counted(readings.missing, 'run')} had no meter reading, so their energy is "
            "estimated."
        )
    if readings.impossible:
        yield (
            f"{counted(readings.impossible, 'meter reading')} could not have been drawn by the "
            "hardware, so the model replaces them. Check `watts` in cluster.toml; if the readings "
            'cover only the CPUs and memory, set `meter_covers = "cpu"`.'
        )
    if readings.unchecked:
        yield (
            f"{counted(readings.unchecked, 'meter reading')} are kept unchecked, since the "
            f"hardware is not known.{'' if named else _COUNTED_TWICE}"
        )


def _about_fleet(priced: Priced, overfull_s: float) -> Iterator[str]:
    fleet, extent, window = priced.fleet, priced.extent, priced.window
    if fleet.listed and fleet.unlisted:
        yield (
            f"Jobs ran on {counted(fleet.unlisted, 'node')} missing from the inventory; their "
            "size and power are guessed. The table by_node marks them."
        )
    guessed = (node.kind for node in (*fleet.listed, *fleet.nodes) if node.kind.guess)
    for name in dict.fromkeys(kind.cpu_model for kind in guessed):
        if name and not recognise(name):
            yield (
                f"The catalogue does not know the cpu_model {name!r}, so it is not used to guess "
                "watts. Give a name like Xeon Gold 6248R or EPYC 7763, a generation like Ice Lake "
                "or Zen 3, or the nodes' `watts`."
            )
    if too_low := sum(node.kind.full_w < ANY_NODE_W[0] for node in fleet.listed):
        yield (
            f"cluster.toml gives {counted(too_low, 'node')} under {ANY_NODE_W[0]:g} W at full "
            "load. If those are kW, multiply them by 1,000."
        )
    if fleet.unlisted_outages:
        yield (
            f"Outages of {counted(fleet.unlisted_outages, 'node')} outside the inventory are not "
            "priced."
        )
    if priced.outage_extent.row_count and extent.ran and fleet.pooled:
        yield "The jobs have no node names, so outages are counted but not priced."
    if fleet.gpus_unpriced:
        yield (
            f"Jobs held GPUs on {counted(fleet.gpus_unpriced, 'node')} for which cluster.toml "
            "gives none, so GPUs add no energy there. Add `gpus` and `gpu_watts`."
        )
    elif extent.gpu_jobs and not any(node.kind.gpus for node in fleet.nodes):
        yield (
            "Jobs held GPUs, but no node has any, so GPUs add no energy. Add `gpus` to "
            "cluster.toml."
        )
    if priced.queries.context["has_gpus"] and (hours := _unseen_gpu_hours(priced)):
        yield (
            f"The log does not say which GPUs some jobs held, so {hours:,.0f} GPU-hours on their "
            "nodes are priced at idle power, and the range allows for more. Export AllocTRES, "
            "with gres/gpu in Slurm's AccountingStorageTRES, or give a `gpus` column."
        )
    if overfull_s > 0:
        places = sum(node.kind.pool or bool(extent.named) for node in fleet.nodes)
        share = overfull_s * 1e6 / (window.until_us - window.since_us) / places
        where = "a node" if extent.named else "the cluster"
        amount = f"{share:.1%}" if share >= 0.0005 else "under 0.1%"
        yield (
            f"Jobs held more than {where} has for {amount} of the time (overcommit, suspended "
            "jobs, or a size set too low). Its draw is then capped at full load."
        )
    if extent.clusters > 1:
        yield (
            f"The log mixes {extent.clusters} clusters, which are priced together. A node name "
            "that two of them used at the same time is shown with each one's name after it."
        )


def _unseen_gpu_hours(priced: Priced) -> float:
    """Return the GPU-hours that jobs may have held, though the log does not say so."""
    rows = priced.queries.given(keys="kind").rows("sums_by_keys")
    return float(sum(row["unseen_gpu_s"] or 0 for row in rows)) / HOUR_S


def _about_rows(priced: Priced, lines: Mapping[str, Line]) -> Iterator[str]:
    unknown = lines["unknown"]
    if unknown.attempts:
        yield (
            f"How {counted(unknown.attempts, 'run')} ended ({unknown.kwh:,.1f} kWh) is not "
            "known. Give a state column, and map a site's own words under [states] in cluster.toml."
        )
    yield from about_problems(priced.queries)


def about_problems(queries: Queries) -> Iterator[str]:
    """Yield a warning for each reason why the readers repaired rows or set them aside."""
    for row in queries.rows("problem_counts"):
        things = counted(row["row_count"], "file" if row["action"] == "unread" else "row")
        yield f"{things} {_ACTION_IN_WORDS[row['action']]}: {row['reason']}."
