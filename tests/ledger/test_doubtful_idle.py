"""Idle time on nodes that may have been off, down or not there."""

from tests.support.helpers import CLUSTER, at, close, csv

JOBS = "submit start end nodes cpus queue state"
EVENT = csv("node start end kind", ("n1", at(0), at(0), "maintenance"))


def daily(node, first, last, wait_h=0, queue="q"):
    days = range(24 * first, 24 * last, 24)
    return [(at(h - wait_h), at(h), at(h + 24), node, 4, queue, "completed") for h in days]


def doubts(result):
    assert result.idle.doubtful_kwh == close(sum(doubt.kwh for doubt in result.idle.doubts))
    return {doubt.cause: doubt.kwh for doubt in result.idle.doubts}


def test_weeks_without_a_job_at_either_end(audit):
    log = csv(JOBS, *daily("n1", 0, 30), *daily("n2", 20, 30), *daily("n3", 0, 25))
    result = audit(log)
    assert doubts(result) == close({"unused_at_edge": 20 * 2.4})
    assert result.lines["idle"].kwh == close(25 * 2.4)
    assert doubts(audit(log, until=at(24 * 5))) == close({"unused_at_edge": 5 * 2.4})
    assert doubts(audit(log, outages=EVENT)) == {}


def test_jobs_with_no_node_names_lift_a_doubt_only_if_they_could_fill_it(audit):
    named = [*daily("n1", 0, 30), *daily("n2", 20, 30), *daily("n3", 0, 25)]
    assert doubts(audit(csv(JOBS, *named, *daily("", 0, 1)))) == close({"unused_at_edge": 20 * 2.4})
    assert doubts(audit(csv(JOBS, *named, *daily("", 0, 15)))) == {}


def test_nodes_never_used_while_jobs_waited(audit):
    assert doubts(audit(csv(JOBS, *daily("n1", 0, 5)))) == {}
    waited = audit(csv(JOBS, *daily("n1", 0, 5, wait_h=2)))
    assert doubts(waited) == close({"fleet_never_used": 2 * 5 * 2.4})


def test_a_pool_larger_than_its_peak_use(audit):
    rows = [*daily("", 0, 5, wait_h=2), *daily("", 1, 2)]
    result = audit(csv(JOBS, *rows))
    assert doubts(result) == close({"fleet_never_used": 5 * 2.4})
    assert result.lines["idle"].kwh == close(9 * 2.4)


def test_a_machine_that_stood_empty_while_jobs_waited(audit):
    rows = [*daily("n[1-3]", 0, 2), *daily("n[1-3]", 3, 4, wait_h=10)]
    assert doubts(audit(csv(JOBS, *rows))) == close({"empty_with_jobs_waiting": 10 * 0.3})


def test_a_partition_that_stood_empty_while_its_jobs_waited(audit):
    rows = [*daily("n[1-2]", 0, 4), *daily("n3", 0, 2, 0, "gpu"), *daily("n3", 3, 4, 10, "gpu")]
    assert doubts(audit(csv(JOBS, *rows))) == close({"empty_with_jobs_waiting": 10 * 0.1})
    # A queue that waits while another one fills its node is only waiting its turn.
    assert doubts(audit(csv(JOBS, *rows, *daily("n3", 2, 3)))) == {}


def test_a_meter_shows_whether_the_nodes_were_up(audit, write):
    def metered(watts):
        readings = csv("time watts", *((at(hour), watts) for hour in range(121)))
        return audit(csv(JOBS, *daily("n1", 0, 5, wait_h=2)), meter=write("meter.csv", readings))

    assert doubts(metered(500)) == {}
    assert doubts(metered(320)) == close({"fleet_never_used": 2 * 5 * 2.4})


def test_idle_time_before_purged_node_events(audit):
    offs = [("n2", at(hour), at(hour + 1), "off") for hour in range(479, 720)]
    log = csv(JOBS, *daily("n1", 0, 30))
    cluster = CLUSTER.replace("n[1-3]", "n[1-2]")
    result = audit(log, cluster, csv("node start end kind", *offs))
    assert doubts(result) == close({"before_node_events": 479 * 0.1})


def test_unused_lines_are_verified_only_with_node_events(audit):
    log = csv(JOBS, *daily("n[1-2]", 0, 2))
    assert not audit(log).lines["idle"].verified
    assert audit(log, outages=EVENT).lines["idle"].verified
