"""`--prometheus`, against a real one that was backfilled and against servers that misbehave."""

import json
import threading
import tomllib
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pyarrow.parquet as pq
import pytest

import wattback
from tests.support import kubernetes_cluster as real
from tests.support import kubernetes_story as stories
from tests.support.helpers import cli, close, pluck, us
from tests.support.kubernetes_cluster import write_kubeconfig
from tests.support.kubernetes_story import Pod, Run, Scraper
from wattback.history import store
from wattback.readers.kubernetes import api
from wattback.readers.prometheus import client
from wattback.readers.prometheus.client import TOKEN_VARIABLE, Prometheus, Query

START = us(0) // 10**6
HOUR = 3600
BY_HAND = START + 20 * 24 * HOUR  # where the cases that are worked by hand begin
STORY = stories.generate(START, days=8, nodes=2, pods=320)
CLUSTER = """
[[nodes]]
names = "a,b,c,metered"
cpus = 16
watts = [100, 400]

[[nodes]]
names = "gpu"
cpus = 16
watts = [100, 400]
gpus = 2
gpu_watts = [50, 350]
"""


def by_hand(hours):
    return BY_HAND + round(hours * HOUR)


def job(name, node, *runs, cpus=16, gone=100):
    runs = [Run(by_hand(a), by_hand(b), "", reason, used) for a, b, reason, used in runs]
    return Pod(name, "lab", f"Job/{name}", node, cpus, 1, runs[0].start, by_hand(gone), runs)


def cases():
    """Stretches of up to ten hours, each with nodes of its own."""
    gap = Scraper(by_hand(0), by_hand(10) + 1, gaps=[(by_hand(4) + 1, by_hand(6))], offset_s=0)
    yield from gap.node("a")
    yield from gap.node("b", [(by_hand(7), by_hand(9), "failure")])
    ours = {"node": "b", "key": "wattback/power", "value": "off"}
    yield gap.series("kube_node_spec_taint", ours, by_hand(7), by_hand(9), 1)
    yield from gap.node("c", life=(by_hand(1), by_hand(3) + 1))
    yield from gap.pod(job("through", "a", (1, 8, "Completed", 16), cpus=8))

    metered = Scraper(by_hand(20), by_hand(30) + 1, offset_s=0)
    yield from metered.node("metered")
    yield from metered.node("gpu", nvidia_com_gpu=2)
    yield from metered.pod(job("weighed", "metered", (21, 25, "Completed", 16)))
    yield metered.series(
        "kepler_node_platform_joules_total",
        {"instance": "metered", "mode": "dynamic", "source": "acpi"},
        *(by_hand(20), by_hand(30), lambda t: 333 * ((t - BY_HAND) % (23 * HOUR))),
    )
    made_up = {"instance": "gpu", "mode": "dynamic", "source": "trained_power_model"}
    yield metered.series("kepler_node_platform_joules_total", made_up, 0, 2**40, lambda t: 150 * t)
    yield from metered.pod(job("train", "gpu", (21, 23, "Error", 16)))
    who, span = (
        {"namespace": "lab", "pod": "train", "container": "main"},
        (by_hand(21), by_hand(23)),
    )
    cards = who | {"uid": "uid-train", "resource": "nvidia_com_gpu"}
    yield metered.series("kube_pod_container_resource_requests", cards, *span, 2)
    for gpu, watts in enumerate((140, 260)):
        labels = {f"exported_{k}": v for k, v in who.items()} | {"pod": "dcgm", "gpu": gpu}
        yield metered.series("DCGM_FI_DEV_POWER_USAGE", labels, *span, watts)

    quick = Scraper(by_hand(40), by_hand(50) + 1, offset_s=0)
    yield from quick.node("a")
    crashes = [(41 + n / 10 + 0.002, 41 + n / 10 + 0.005, "Error", 1) for n in range(6)]
    yield from quick.pod(job("flaky", "a", *crashes, (42, 43, "Completed", 16)))

    # Four ends with no timestamp, spread evenly over a minute.
    for hour, every_s in ((80, 60), (90, 15)):
        late = Scraper(by_hand(hour), by_hand(hour + 6), every_s, offset_s=0)
        yield from late.node("a")
        for n in range(4):
            start = hour + 1 + n
            end = start + (1807.5 + 15 * n) / HOUR
            pod = job(f"gone{hour}-{n}", "a", (start, end, None, 16), gone=end)
            yield from late.pod(pod)
    yield from holdings()

    # A node with cards that it does not offer, and a kube-state-metrics that shows no claims.
    claimed = Scraper(by_hand(120), by_hand(122), offset_s=0)
    yield from claimed.node("claimed")
    labels = {"node": "claimed", "label_nvidia_com_gpu_count": 2}
    yield claimed.series("kube_node_labels", labels, 0, 2**40, 1)
    yield from claimed.pod(job("unseen", "claimed", (120.5, 121, "Completed", 1), gone=122))


def holdings():
    """Pods that run from hour 111 to 113, and hold other than their containers' first requests."""
    scraper = Scraper(by_hand(110), by_hand(114), offset_s=0)
    life = (by_hand(111), by_hand(114))

    def pod(name, node, ending="Completed", reason=None, **requests):
        """A request is an amount, or a function of the time."""
        made = job(name, node, (111, 113, ending, 0), gone=114 if ending else 113)
        made.reason = reason
        yield from (lines for lines in scraper.pod(made) if "resource_requests" not in lines)
        for resource, amount in requests.items():
            labels = who(name) | {"container": "main", "resource": resource}
            yield scraper.series("kube_pod_container_resource_requests", labels, *life, amount)

    def who(name):
        return {"namespace": "lab", "pod": name, "uid": f"uid-{name}"}

    yield from scraper.node("a")
    for name in ("labelled", "watched", "silent"):
        yield from scraper.node(name, nvidia_com_gpu=8)
        yield from pod(f"on-{name}", name, cpu=1, nvidia_com_gpu=1)
    labels = {"node": "labelled", "label_nvidia_com_gpu_replicas": 4}
    cpuid = {"vendor_id": "AMD", "family": 25, "id": 1}
    labels |= {f"label_feature_node_kubernetes_io_cpu_model_{k}": v for k, v in cpuid.items()}
    yield scraper.series("kube_node_labels", labels, *life, 1)
    yield scraper.series("DCGM_FI_DEV_POWER_USAGE", {"Hostname": "watched", "UUID": "x"}, *life, 70)
    yield from pod("part", "watched", cpu=1, nvidia_com_gpu=1, nvidia_com_gpucores=30)
    yield from pod("gaudi", "a", cpu=1, habana_ai_gaudi=2)
    yield from pod("claims", "a", cpu=1)
    yield scraper.series("kube_pod_resourceclaim_info", who("claims"), *life, 1)
    yield from pod("grown", "a", cpu=lambda t: 2 if t < by_hand(112.5) else 10)
    yield from pod("refused", "a", cpu=lambda t: 2 if t < by_hand(112) else 64)
    yield from pod("pod-level", "a")
    whole = {"namespace": "lab", "pod": "pod-level", "resource": "cpu"}
    yield scraper.series("kube_pod_resource_request", whole, *life, 3)
    yield from pod("pod-deadline", "a", "Error", "Other", cpu=1)
    yield from pod("job-deadline", "a", None, cpu=1)
    overdue = {"namespace": "lab", "job_name": "job-deadline", "reason": "DeadlineExceeded"}
    yield scraper.series("kube_job_status_failed", overdue, by_hand(113), by_hand(114), 1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not real.can_start(real.PROMETHEUS):
        pytest.skip("needs Prometheus: run `make test-real`")
    folder = tmp_path_factory.mktemp("prometheus")
    real.backfill(folder, (*Scraper(START - 600, STORY.until + 600).story(STORY), *cases()))
    # A day of the story is more than this, so spans must be halved.
    with real.running_prometheus(folder, "--query.max-samples=40000") as url:
        yield url


def hours(since, until):
    return {"since": str(by_hand(since)), "until": str(by_hand(until))}


def wh_by_node(result, line):
    rows = result.tables["by_node"].to_pylist()
    return {row["node"]: 1000 * row[f"{line}_kwh"] for row in rows if row[f"{line}_kwh"] > 1e-9}


# One test, so that one Prometheus serves all its parts when tests run side by side.
@pytest.mark.real
def test_kubernetes_through_a_real_prometheus(server, tmp_path, write):
    cluster = write("by-hand.toml", CLUSTER)
    check_both_tellings_agree(server, tmp_path)
    check_gaps_and_overlapping_imports(server, cluster, tmp_path / "history")
    check_power(server, cluster)
    check_ends_lie_between_scrapes(server, cluster)
    check_partial_replies(server, cluster)
    check_what_pods_held(server, tmp_path / "held")
    (listed,) = tomllib.loads(wattback.init(prometheus=server, **hours(40, 50)))["nodes"]
    assert (listed["names"], listed["cpus"]) == ("a", 16)
    flaky = wattback.audit(prometheus=server, cluster=cluster, **hours(40, 50))
    assert (flaky.lines["failed"].attempts, flaky.lines["completed"].attempts) == (6, 1)
    assert flaky.tables["loops"]["attempts"].to_pylist() == [6]
    with pytest.raises(wattback.InputError, match="no kube_node_info from"):
        wattback.audit(prometheus=server, **hours(60, 70))


def check_both_tellings_agree(server, folder):
    stories.write_tables(STORY, folder)
    period = ("--cluster", folder / "cluster.toml", "--since", START, "--until", STORY.until)
    done = cli("audit", "--prometheus", server, *period, "--json")
    assert done.returncode == 0, done.stderr
    told = json.loads(done.stdout)
    plain = wattback.audit(
        folder / "jobs.csv",
        outages=folder / "outages.csv",
        **{name[2:]: str(value) for name, value in zip(period[::2], period[1::2], strict=True)},
    )
    for name, line in plain.lines.items():
        assert told["lines"][name]["kwh"] == close(line.kwh, rel=0.02), name
        assert told["lines"][name]["attempts"] == line.attempts, name
    reached = "completed failed out_of_memory node_failure preempted idle stranded unavailable"
    assert all(plain.lines[name].kwh > 0.1 for name in reached.split())
    assert told["total_kwh"] == close(plain.total_kwh, rel=0.002)
    assert (told["outages"]["count"], told["warnings"]) == (4, [])


def check_gaps_and_overlapping_imports(server, cluster, folder):
    for part in (hours(0, 3.5), hours(2, 10)):
        wattback.import_history(prometheus=server, output=folder, **part)
    for source in ({"prometheus": server}, {}):
        result = wattback.audit([] if source else folder, cluster=cluster, **source, **hours(0, 10))
        # It asked for half of the node and used all of it: 50 + 300 W, through the gap.
        assert wh_by_node(result, "completed") == close({"a": 7 * 350})
        assert wh_by_node(result, "uncovered") == close(
            {"a": 100, "b": 200, "metered": 200, "gpu": 400}, rel=0.01
        )
        assert wh_by_node(result, "off") == close({"b": 2 * 10}, rel=0.01)
        assert wh_by_node(result, "idle")["c"] == close(200, rel=0.02)
        assert (result.outages.failures, result.lines["running"].attempts) == (0, 0)
        assert [file.format for file in result.input.files] == ["prometheus"]


def check_power(server, cluster):
    result = wattback.audit(prometheus=server, cluster=cluster, **hours(20, 30))
    # The counter starts again at hour 23.
    assert result.lines["completed"].measured_kwh == close(4 * 0.333, rel=0.005)
    assert result.lines["failed"].kwh == close(2 * (400 + 140 + 260) / 1000, rel=0.005)
    assert result.lines["failed"].measured_kwh == 0


def check_ends_lie_between_scrapes(server, cluster):
    for hour in (80, 90):
        result = wattback.audit(prometheus=server, cluster=cluster, **hours(hour, hour + 6))
        assert result.lines["unknown"].cpu_hours == close(16 * 4 * 1830 / HOUR, rel=0.001)


def check_what_pods_held(server, folder):
    wattback.import_history(prometheus=server, output=folder, **hours(110, 114))
    history = store.read(folder)
    attempts, nodes = (
        pq.read_table(list(history.files[table])).to_pylist() for table in ("attempts", "nodes")
    )
    assert dict(pluck(nodes, "node", "gpus")) == {
        "a": None,
        "labelled": 2,
        "watched": 1,
        "silent": 8,
    }
    assert {row["node"]: row["cpu_model"] for row in nodes if row["cpu_model"]} == {
        "labelled": "Milan"
    }
    gpus = {"on-labelled": 1 / 4, "on-watched": 1 / 8, "on-silent": 1, "part": 0.3, "gaudi": 2}
    held = {name: cards for name, cards in pluck(attempts, "name", "gpus") if cards != 0}
    assert held == gpus | {"claims": None}
    cpus = {name: count for name, count in pluck(attempts, "name", "cpus") if count != 1}
    assert cpus == close(
        {"grown": (1.5 * 2 + 0.5 * 10) / 2, "refused": 2, "pod-level": 3}, rel=0.01
    )
    late = {row["name"] for row in attempts if row["outcome"] == "timed_out"}
    assert late == {"pod-deadline", "job-deadline"}
    warnings = " ".join(history.origin.warnings)
    assert "no GPU labels" in warnings and "resource claim" in warnings
    unseen = wattback.audit(prometheus=server, **hours(120, 122))
    assert any("resource claim" in warning for warning in unseen.warnings)


def check_partial_replies(server, cluster):
    def relay(form):
        reply = httpx2.get(server + form["path"], params=form, trust_env=False)
        lacking = "kube_pod_info" in form["query"]
        return reply.status_code, reply.json() | {"warnings": ["a store is down"] * lacking}

    with answering(relay) as (url, _):
        result = wattback.audit(prometheus=url, cluster=cluster, **hours(20, 30))
    assert (result.lines["idle"].kwh, result.lines["uncovered"].kwh > 1) == (0, True)
    assert any("partial" in warning for warning in result.warnings)


@contextmanager
def answering(answer):
    """A server whose `answer` is given each request's form, and returns a status and a body."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            asked.append(
                dict(parse_qsl(url.query), path=url.path, auth=self.headers["Authorization"])
            )
            status, body, *headers = answer(asked[-1])
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{http.server_port}", asked
        finally:
            http.shutdown()


def points(form, **more):
    times = range(int(form["start"]), int(form["end"]) + 1, int(form["step"]))
    series = {"metric": {}, "values": [[t, "1"] for t in times]}
    return 200, {"status": "success", "data": {"result": [series]}, **more}


@pytest.fixture
def minutes(monkeypatch):
    """Asks for each of the first minutes, and returns those that came, and the partial spans."""
    monkeypatch.setattr(client, "_PAUSES_S", (0, 0))

    def ask(url, count):
        server = Prometheus(url)
        try:
            pages = list(server.pages(Query((), lambda *_: "up", 60), 0, 60 * count, 10**9, 60))
        finally:
            server.close()
        return [t / 60 for page in pages for t in page["t"].to_pylist()], server.partial

    return ask


def test_a_rate_limit_is_waited_out_and_the_span_is_kept(minutes, monkeypatch):
    pauses = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=pauses.append))
    refusal = 429, {"error": "too many outstanding requests"}, ("Retry-After", "7")
    with answering(lambda form: points(form) if pauses else refusal) as (url, asked):
        assert minutes(url, 60) == (list(range(1, 61)), [])
    assert (pauses, asked[0]) == ([7], asked[1])


def test_the_api_servers_rate_limit_is_waited_out(monkeypatch, tmp_path):
    pauses = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=pauses.append))
    refusal = 429, {"message": "too many requests"}, ("Retry-After", "3")
    with answering(lambda _: (200, {"kind": "Node"}) if pauses else refusal) as (url, _):
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", {"server": url}, "testonly")
        with closing(api.Api(kubeconfig)) as server:
            assert (server.call("GET", "/api/v1/nodes/a"), pauses) == ({"kind": "Node"}, [3])


def test_pages_keep_under_the_limit_and_give_each_point_once(minutes):
    with answering(points) as (url, asked):
        assert minutes(f"{url}/prom/graph?g0.expr=up", 25_000) == (list(range(1, 25_001)), [])
    assert [(int(a["end"]) - int(a["start"])) / 60 + 1 for a in asked] == [11_000, 11_000, 3_000]
    assert asked[0]["path"] == "/prom/api/v1/query_range"


@pytest.mark.parametrize(
    "refusal",
    [
        (422, {"error": "query processing would load too many samples"}),
        (504, ""),
        (200, " " * 2000),
    ],
)
def test_a_span_that_is_too_much_is_halved(minutes, monkeypatch, refusal):
    monkeypatch.setattr(client, "REPLY_BYTES", 1000)

    def answer(form):
        return refusal if int(form["end"]) - int(form["start"]) > 1800 else points(form)

    with answering(answer) as (url, _):
        assert minutes(url, 100)[0] == list(range(1, 101))


def test_broken_and_partial_replies_are_asked_for_again(minutes):
    odd = iter([(200, '{"status":"succ'), (502, "Bad gateway")])
    with answering(lambda form: next(odd, None) or points(form)) as (url, _):
        assert minutes(url, 3) == ([1, 2, 3], [])
    with answering(lambda form: points(form, warnings=["store 2 is down"])) as (url, asked):
        assert (minutes(url, 3), len(asked)) == (([1, 2, 3], [(0, 180)]), 2)
    with answering(lambda form: points(form, warnings=["PromQL warning: odd"])) as (url, _):
        assert minutes(url, 3)[1] == []


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, "s3cret is wrong"), f"Check {TOKEN_VARIABLE}"),
        ((400, {"error": "bad header s3cret"}), r"bad header \*\*\*"),
        ((200, "<html>"), "no Prometheus API"),
        ((302, ""), "redirect"),
        ((500, ""), "answered 500"),
        ((422, {"error": "too many samples"}), "cannot answer for even 60 s"),
        ((200, {"data": {"result": [{"values": 3}]}}), "malformed"),
    ],
)
def test_failures_are_explained_without_the_token(minutes, monkeypatch, reply, message):
    monkeypatch.setenv(TOKEN_VARIABLE, "s3cret\n")
    with (
        answering(lambda _: reply) as (url, asked),
        pytest.raises(wattback.InputError, match=message) as error,
    ):
        minutes(url, 4)
    assert "s3cret" not in str(error.value)
    assert asked[0]["auth"] == "Bearer s3cret"


def test_a_password_in_the_address_is_used_and_not_shown(minutes):
    with (
        answering(lambda _: (403, "")) as (url, asked),
        pytest.raises(wattback.InputError) as error,
    ):
        minutes(url.replace("//", "//me:hunter2@"), 1)
    assert str(error.value).startswith(f"{url}: ")
    assert asked[0]["auth"] == "Basic bWU6aHVudGVyMg=="


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prometheus": "prometheus:9090", "since": "1d"}, "address like"),
        ({"prometheus": "", "since": "1d"}, "address like"),
        ({"prometheus": "unused"}, "--prometheus needs --since"),
        ({"prometheus": "unused", "since": "1d", "slurm": True}, "Choose one"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(wattback.InputError, match=message):
        wattback.audit(**options)
