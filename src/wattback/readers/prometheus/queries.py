"""The PromQL. Names are those of kube-state-metrics 2, cAdvisor, Kepler and dcgm-exporter.

Prometheus does the reducing, so that replies grow with what happened and not with time.
`last_over_time` over one step sees each scrape once, where a bare selector would repeat it for five
minutes into a gap.
"""

from wattback.readers.kubernetes import cpus, gpus
from wattback.readers.kubernetes.objects import LEAVING_TAINTS, POWER_TAINT
from wattback.readers.prometheus.client import Query

POD = ("namespace", "pod", "uid")
CONTAINER = (*POD, "container")
POWER_STEPS = 5  # a node's power is averaged over this many steps
_USER = ("namespace", "pod", "container")

# Scrapes in each hour, which tell where there is data and how fine it is.
SCRAPES = Query((), lambda *_: "max(count_over_time(kube_node_info[1h]))", 3600)


def _containers(name: str, more: str = "") -> str:
    return f'{{__name__=~"kube_pod_(init_)?container_{name}"{more}}}'


def _each_span(text: str, *labels: str, merge: str = "max") -> Query:
    """Return a query of one value for each span, whose length `text` calls SPAN."""
    whole = f"{merge} by ({', '.join(labels)}) ({text})"
    return Query(labels, lambda since, until: whole.replace("SPAN", f"{until - since}s"))


def _window(step_s: int) -> str:
    """Return a range just short of one step.

    Prometheus 2 includes both ends of a range, so a scrape on the minute would count twice.
    """
    return f"{1000 * step_s - 1}ms"


def _each_step(text: str, step_s: int, *labels: str) -> Query:
    """Return a query of one value for each step, whose length `text` calls STEP."""
    return Query(labels, lambda *_: text.replace("STEP", _window(step_s)), step_s)


def _in_turn(text: str, step_s: int) -> tuple[str, str]:
    """Return the expression as it was a step ago, and as it is now."""
    before = text.replace("[STEP]", f"[{_window(step_s)}] offset {step_s}s")
    return f"({before})", f"({text.replace('STEP', _window(step_s))})"


def _first_seen(text: str, step_s: int, *labels: str) -> Query:
    """Return a query of each series at the step at which it appears, and at each span's start."""
    before, after = _in_turn(text, step_s)

    def promql(since: int, _: int) -> str:
        return f"{after} unless ({before} and on () vector(time()) > {since + step_s})"

    return Query(labels, promql, step_s)


def _last_seen(text: str, step_s: int, *labels: str) -> Query:
    """Return a query of each value at the last step that had it, and at each span's end."""
    before, after = _in_turn(text, step_s)

    def promql(_: int, until: int) -> str:
        return f"{before} unless ({before} == {after} and on () vector(time()) <= {until})"

    return Query(labels, promql, step_s, late=1)


def _latest(selector: str, window: str = "STEP") -> str:
    return f"last_over_time({selector}[{window}])"


def of_nodes(step_s: int) -> dict[str, Query]:
    """Return the queries about nodes, by the name of the table that each fills."""
    there = f"max by (node) ({_latest('kube_node_info')})"
    taint = f'kube_node_spec_taint{{key=~"{"|".join((POWER_TAINT, *LEAVING_TAINTS))}"}}'
    unready = 'kube_node_status_condition{condition="Ready", status="true"}'
    power = _latest("DCGM_FI_DEV_POWER_USAGE", "SPAN")
    cards = f'max by (host, UUID) (label_join({power}, "host", "", "Hostname", "hostname"))'
    return {
        "beats": _each_step("max(count_over_time(kube_node_info[STEP]))", step_s),
        "scrapes": _each_step("max(timestamp(kube_node_info))", step_s),
        "arrivals": _first_seen(there, step_s, "node"),
        "departures": _last_seen(there, step_s, "node"),
        "capacities": _each_span(
            "max_over_time(kube_node_status_capacity[SPAN])", "node", "resource"
        ),
        "births": _each_span(_latest("kube_node_created", "SPAN"), "node"),
        "node_labels": _each_span(
            _latest("kube_node_labels", "SPAN"),
            *("node", "label_node_kubernetes_io_instance_type"),
            *(f"label_{name}" for name in (*gpus.LABELS, *cpus.LABELS)),
        ),
        "card_counts": _each_span(cards, "host", merge="count"),
        "unready": _each_step(f"{_latest(unready)} == 0", step_s, "node"),
        "cordons": _each_step(f"{_latest('kube_node_spec_unschedulable')} == 1", step_s, "node"),
        "taints": _each_step(
            f'label_replace({_latest(taint)}, "mark", "$1", "value", "(.*)")',
            step_s,
            *("node", "key", "mark"),
        ),
    }


def of_pods(step_s: int) -> dict[str, Query]:
    """Return the queries about pods and containers, by the name of the table that each fills."""
    started, ended = _containers("state_started"), _containers("status_terminated_reason")
    alive = f"{_latest(started)} > 0 unless on ({', '.join(CONTAINER)}) {_latest(ended)} == 1"
    reasons = '{__name__=~"kube_pod_status_(disruption_)?reason", reason!="SchedulingGated"}'
    backing_off = _containers("status_waiting_reason", ', reason="CrashLoopBackOff"')
    needs = _containers("resource_requests", f", resource=~`cpu|memory|{gpus.RESOURCES}`")
    resizable = _containers("resource_requests", ', resource=~"cpu|memory"')
    sized = f"max by ({', '.join(CONTAINER)}, resource) ({_latest(resizable)})"
    of_whole_pod = 'kube_pod_resource_request{resource=~"cpu|memory"}'
    overdue = 'kube_job_status_failed{reason=~"Dead[Ll]ineExceeded"}'
    phases = 'kube_pod_status_phase{phase=~"Succeeded|Failed"}'

    def seen(name: str, *labels: str) -> Query:
        return _last_seen(_latest(_containers(name)), step_s, *CONTAINER, *labels)

    return {
        "pods": _each_span(
            _latest("kube_pod_info", "SPAN"),
            *(*POD, "cluster", "node", "created_by_kind", "created_by_name", "exported_pod"),
        ),
        "alive": _last_seen(alive, step_s, *CONTAINER),
        "starts": _each_span(f"max_over_time({started}[SPAN]) > 0", *CONTAINER),
        "restarts": seen("status_restarts_total"),
        "reasons": seen("status_terminated_reason", "reason"),
        "earlier_reasons": seen("status_last_terminated_reason", "reason"),
        "earlier_ends": seen("status_last_terminated_timestamp"),
        "loops": _each_span(f"max_over_time({backing_off}[SPAN]) == 1", *CONTAINER),
        "requests": _each_span(_latest(needs, "SPAN"), *CONTAINER, "resource"),
        # The size before each resize, at the step that first shows another.
        "resizes": Query(
            (*CONTAINER, "resource"), lambda *_: " != ".join(_in_turn(sized, step_s)), step_s
        ),
        "pod_requests": _each_span(
            f"min_over_time({of_whole_pod}[SPAN])",
            *("namespace", "pod", "exported_namespace", "exported_pod", "resource"),
        ),
        "claims": _each_span(_latest("kube_pod_resourceclaim_info", "SPAN"), *POD),
        "overdue_jobs": _first_seen(f"{_latest(overdue)} > 0", step_s, "namespace", "job_name"),
        "creations": _each_span(_latest("kube_pod_created", "SPAN"), *POD),
        "completions": _each_span(_latest("kube_pod_completion_time", "SPAN"), *POD),
        "deletions": _each_step(_latest("kube_pod_deletion_timestamp"), step_s, *POD),
        "policies": _each_span(f"{_latest('kube_pod_restart_policy', 'SPAN')} == 1", *POD, "type"),
        "phases": _each_span(f"max_over_time({phases}[SPAN]) == 1", *POD, "phase"),
        "pod_reasons": _each_span(f"{_latest(reasons, 'SPAN')} == 1", *POD, "reason"),
        "unplaced": _last_seen(_latest("kube_pod_status_unschedulable"), step_s, *POD),
    }


def of_use(step_s: int, cpu_meters: bool) -> dict[str, Query]:
    """Return the queries of CPU use and power, by the name of the table that each fills.

    `irate` and `rate` allow for counters that start again. With `cpu_meters`, a node's reading is
    that of its processors and memory.
    """
    # `rate` would read low over a container's first and last minutes, and `irate` over a restart.
    counter = 'container_cpu_usage_seconds_total{container!~"|POD"}'
    used = f"(irate({counter}[{3 * step_s}s]) unless resets({counter}[{3 * step_s}s]) > 0)"
    old = '{source!="trained_power_model"}'  # Kepler up to 0.9 makes up what it cannot measure
    readings = [
        "avg_over_time(kepler_platform_watts[STEP])",
        f"rate(kepler_node_platform_joules_total{old}[STEP])",
    ]
    processors = [
        'rate(kepler_node_cpu_joules_total{zone=~"package|dram"}[STEP])',
        f"rate(kepler_node_package_joules_total{old}[STEP])",
    ]
    host, span_s = ("node_name", "exported_instance", "instance"), POWER_STEPS * step_s
    watts = " or ".join(
        f"sum by ({', '.join(host)}) ({one})" for one in (processors if cpu_meters else readings)
    )
    return {
        "cpu_use": _each_span(f"avg_over_time({used}[SPAN:{step_s}s])", *_USER, merge="avg"),
        "gpu_watts": _each_span(
            "avg_over_time(DCGM_FI_DEV_POWER_USAGE[SPAN]) < 5000",
            *(*_USER, *(f"exported_{label}" for label in _USER), "modelName"),
            merge="avg",
        ),
        "node_watts": Query(
            host, lambda *_: f"({watts}) > 0".replace("STEP", f"{span_s}s"), span_s
        ),
        "cpu_meters": _each_span(_latest("kepler_node_cpu_joules_total", "SPAN"), merge="count"),
    }
