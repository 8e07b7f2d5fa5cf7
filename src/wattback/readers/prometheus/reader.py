"""Fetches a period's series into tables, and has them read as nodes and container runs."""

import math
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from wattback.core import progress
from wattback.core.database import run_on, scalar
from wattback.core.errors import InputError
from wattback.core.units import DAY_S, HOUR_S, SECOND_US, from_us
from wattback.history.history import History, Span
from wattback.readers import formats
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.kubernetes import runs
from wattback.readers.prometheus import containers, nodes, queries, requests, use
from wattback.readers.prometheus.client import Prometheus, Query
from wattback.readers.prometheus.period import SampledPeriod

_FINEST_S = 60
_NEEDED = {
    "capacities": "kube_node_status_capacity",
    "pods": "kube_pod_info",
    "starts": "kube_pod_container_state_started",
    "requests": "kube_pod_container_resource_requests",
}


def read(
    url: str, asked: Span, hardware: use.Hardware, options: ReadOptions, folder: Path
) -> History:
    """Return the History of the period `asked`, with its files in `folder`."""
    folder.mkdir()
    with closing(Prometheus(url)) as server:
        fill = partial(_fill, server, asked, hardware)
        return formats.gather(server.name, "prometheus", fill, options, folder)


def _fill(server: Prometheus, asked: Span, hardware: use.Hardware, intake: Intake) -> None:
    """Fetch every query, and stage the nodes, outages and runs that they show."""
    period = _survey(server, asked)
    step_s = period.step_s
    _fetch(server, queries.of_nodes(step_s) | queries.of_pods(step_s), period, intake)
    if scalar(intake.db, "SELECT count(*) FROM pods WHERE exported_pod <> ''"):
        raise InputError(
            f"{server.name}: its pods have the labels of kube-state-metrics' own. Scrape that with "
            "honor_labels: true."
        )
    partial_before = list(server.partial)
    _fetch(server, queries.of_use(step_s, hardware.cpu_meters), period, intake)
    progress.tell("Piecing runs together")
    period = nodes.covered(intake, period, asked, partial_before)
    runs.begin(intake)
    nodes.add(intake, server.name, period)
    containers.add(intake, server.name, period)
    requests.add(intake, period)
    use.add(intake, server.name, period, hardware)
    intake.rows[server.name] = scalar(
        intake.db, "SELECT count(*) + (SELECT count(*) FROM node_rows) FROM runs"
    )
    runs.finish(intake)
    intake.assumptions.append(
        f"Prometheus was read in steps of {step_s} s. An end that it gives no time for is midway "
        "between two sightings; a run that fell between two steps counts with no length."
    )
    if server.partial:
        intake.warnings.append(
            "Prometheus said that some of its replies were partial, so runs or their use may be "
            "missing. Unused energy is `uncovered` where runs may be."
        )


def _survey(server: Prometheus, asked: Span) -> SampledPeriod:
    """Return the part of the period that has data, and a step that each scrape fits in."""
    if asked[0] >= asked[1]:
        raise InputError("--since must come before --until, and before now.")
    progress.tell(f"Asking {server.name} what it has")
    since_s, until_s = max(0, asked[0] // SECOND_US), -(-asked[1] // SECOND_US)
    hours = (since_s // HOUR_S * HOUR_S, -(-until_s // HOUR_S) * HOUR_S)
    pages = list(server.pages(queries.SCRAPES, *hours, 90 * DAY_S, HOUR_S))
    ends, scrapes = (np.concatenate([page[name] for page in pages]) for name in ("t", "value"))
    if not len(ends):
        raise InputError(
            f"{server.name}: it has no kube_node_info from {from_us(asked[0]):%Y-%m-%d %H:%M} to "
            f"{from_us(asked[1]):%Y-%m-%d %H:%M} (UTC). Does it scrape kube-state-metrics, and "
            "keep data that long?"
        )
    # Hours at an edge are not full, so a young Prometheus is taken to scrape as most do.
    every_s = HOUR_S / np.quantile(scrapes, 0.75, method="higher") if len(ends) > 2 else 0
    step_s = _FINEST_S * max(1, math.ceil(every_s / _FINEST_S - 0.1))
    if not server.partial:
        since_s = max(since_s, int(ends.min()) - HOUR_S - step_s)
        until_s = min(until_s, int(ends.max()) + step_s)
    server.partial.clear()
    return SampledPeriod(since_s // step_s * step_s, -(-until_s // step_s) * step_s, step_s)


def _fetch(
    server: Prometheus, wanted: Mapping[str, Query], period: SampledPeriod, intake: Intake
) -> None:
    """Make a table of each query's points."""
    for name, query in wanted.items():
        grain_s = query.step_s or period.step_s
        since_s = period.since_s // grain_s * grain_s
        until_s = -(-period.until_s // grain_s) * grain_s
        verb = f"CREATE TABLE {name} AS"
        for number, page in enumerate(server.pages(query, since_s, until_s, DAY_S, grain_s), 1):
            progress.tell(f"Asking Prometheus for {name.replace('_', ' ')}, page {number}")
            run_on(intake.db, page, f"{verb} FROM block")
            verb = f"INSERT INTO {name}"
        if name in _NEEDED and not scalar(intake.db, f"SELECT count(*) FROM {name}"):
            raise InputError(
                f"{server.name}: it has no {_NEEDED[name]} in the period. It needs "
                "kube-state-metrics 2 or later, with that metric not dropped."
            )
