"""The simulator, against arithmetic, closed forms and the rules that any run must keep."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import weibull_min

from tests.support.formulas import daly_expected_s
from wattback.core.spells import Spells
from wattback.reliability.record import OutageRecord
from wattback.studies.workflow import closed_forms, failures, generator, records, scores
from wattback.studies.workflow.failures import Draws, FailureLaw
from wattback.studies.workflow.graph import Graph
from wattback.studies.workflow.simulator import MODES, RecoveryPlan, Simulator


def simulator(run_s, edges=(), nodes=1):
    """Edges are (parent, child, seconds to send), in order of child."""
    parent, child, size = np.array(edges, np.int64).reshape(-1, 3).T
    ids = list(map(str, range(len(run_s))))
    graph = Graph("g", ids, np.array(run_s, float), parent, child, size.astype(float), None)
    return Simulator(graph, nodes, 1.0)


def chain(*run_s, nodes=1):
    return simulator(run_s, [(i, i + 1, 0) for i in range(len(run_s) - 1)], nodes)


def planted(*by_node, life_s=1e9, phase_s=0.0):
    """One run, on nodes with these (start, end) outages."""
    stops = np.cumsum([len(outages) for outages in by_node])
    sources = [(life_s, stop - len(o), stop) for o, stop in zip(by_node, stops, strict=True)]
    return Draws(
        np.zeros(1, np.uint64),
        np.full((1, len(by_node)), phase_s),
        nodes=np.arange(len(by_node), dtype=np.int32)[None],
        sources=np.array(sources, records.SOURCE),
        spells=np.array([spell for outages in by_node for spell in outages], records.SPELL),
    )


def makespans(sim, draws):
    return [sim.run(plan, draws)["makespan_s"][0] for plan in MODES.values()]


def mean_s(sim, plan, law, runs=200_000):
    played = sim.run(plan, failures.from_law(law, sim.nodes, runs, np.random.default_rng(0)))
    assert len(played) == runs
    return played["makespan_s"].mean()


def test_ranks_are_those_of_the_heft_paper():
    """Topcuoglu, Hariri and Wu (2002), figure 3, with each task's mean time on three processors."""
    run_s = np.array([39, 50, 43, 38, 35, 38, 33, 30, 50, 44]) / 3
    edges = [(0, 1, 18), (0, 2, 12), (0, 3, 9), (0, 4, 11), (0, 5, 14), (2, 6, 23), (1, 7, 19)]
    edges += [(3, 7, 27), (5, 7, 15), (1, 8, 16), (3, 8, 23), (4, 8, 13), (6, 9, 17), (7, 9, 11)]
    ranks = simulator(run_s, [*edges, (8, 9, 13)], 3).rank_s
    expected = [108, 77, 80, 80, 69, 63.333, 42.667, 35.667, 44.333, 14.667]
    assert ranks == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("send_s", "expected_s"), [(0, 15), (2, 17), (9, 20)])
def test_a_task_goes_where_it_finishes_first(send_s, expected_s):
    fork = simulator([10, 5, 5], [(0, 1, send_s), (0, 2, send_s)], nodes=2)
    assert fork.failure_free["makespan_s"] == expected_s


def test_the_longest_path_goes_first():
    assert simulator([5, 5, 1, 9], [(2, 3, 0)], nodes=2).failure_free["makespan_s"] == 10


def test_the_modes_on_a_case_worked_by_hand():
    # Node 0 runs task 0 and then 3, node 1 runs 1 and then 2, and 4 joins them at 30.
    sim = simulator([10, 10, 10, 20, 5], [(1, 2, 0), (0, 3, 0), (2, 4, 0), (3, 4, 0)], nodes=2)
    assert sim.failure_free["makespan_s"] == 35
    # Node 1 is down from 25 to 27, idle. It must redo 1 and 2, unless their outputs were saved.
    assert makespans(sim, planted([], [(25, 27)])) == [35, 27 + 20 + 5, 27 + 20 + 10 + 5 - 2]
    # After 30, task 4 has its inputs, and nothing on node 1 is needed.
    assert makespans(sim, planted([], [(31, 40)])) == [35, 35, 35]


def test_a_transfer_dies_with_its_source():
    fork = simulator([10, 1, 20], [(0, 1, 4), (0, 2, 4)], nodes=2)
    spans = fork.spans(RecoveryPlan(), planted([(12, 100)], []), 100)
    done = spans[spans["finished"] > 0]
    assert done[["task", "start_s"]].tolist() == [(0, 0), (0, 12), (2, 22), (1, 42)]


def test_checkpoints_keep_work_and_cost_time():
    plan, sim = RecoveryPlan(interval_s=30, checkpoint_s=2), simulator([100])
    assert sim.without_failures(plan)["makespan_s"] == 106
    # At 63 the second checkpoint is half written: read the first, then 70 s with two more.
    assert sim.run(plan, planted([(63, 70)]))["makespan_s"][0] == 70 + 2 + 70 + 4
    assert sim.run(plan, planted([(64, 70)]))["makespan_s"][0] == 70 + 2 + 40 + 2


def test_a_trace_is_met_again_and_may_begin_in_an_outage():
    sim = simulator([60])
    assert makespans(sim, planted([(10, 30)], life_s=100, phase_s=80.0)) == [110] * 3
    assert makespans(sim, planted([(10, 30)], life_s=100, phase_s=25.0)) == [65] * 3


def test_the_formulas():
    assert 1 / closed_forms.uniform_s(1, 0.3) == pytest.approx(0.824, abs=5e-4)
    assert 1 / closed_forms.printed_s(1, 0.3) == pytest.approx(1.094, abs=5e-4)
    assert closed_forms.exponential_s([10, 10], [0.1, 0], 5) == pytest.approx(
        [15 * (math.e - 1), 10]
    )
    rng = np.random.default_rng(0)
    wasted = rng.random((rng.geometric(0.7, 200_000) - 1).sum()).sum() / 200_000
    assert 1 + wasted == pytest.approx(closed_forms.uniform_s(1, 0.3), rel=0.01)


def test_each_node_of_the_path_has_its_own_rate():
    """The expected times to the end, from each task, solve a linear system."""
    run_s, rate, repair_s = np.array([[3, 5, 2], [0.1, 0.02, 0.3], [1, 9, 4]], float)
    p = 1 - np.exp(-rate * run_s)
    forms = closed_forms.on_path(run_s, rate, repair_s)["exponential"]
    for scheme, back_to in (("micro", [0, 1, 2]), ("macro", [0, 0, 0])):
        moves = np.diag(1 - p[:-1], 1)
        moves[[0, 1, 2], back_to] += p
        expected_s = np.linalg.solve(np.eye(3) - moves, p / rate + p * repair_s)[0]
        assert forms[scheme] == pytest.approx(expected_s)


@pytest.mark.parametrize(("nodes", "waits_s"), [(1, 200), (6, 0)])
def test_a_chain_meets_the_closed_forms(nodes, waits_s):
    """With spare nodes nothing waits for a repair. A chain's outputs all die with its node."""
    sim, law = chain(300, 500, 400, nodes=nodes), FailureLaw(1_000, 200)
    micro_s = sum((1_000 + waits_s) * math.expm1(t / 1_000) for t in (300, 500, 400))
    macro_s = (1_000 + waits_s) * math.expm1(1.2)
    found = [mean_s(sim, plan, law, 100_000) for plan in MODES.values()]
    assert found == pytest.approx([micro_s, macro_s, macro_s], rel=0.01)


def test_any_busy_node_restarts_macro():
    expected_s = 1_000 / 4 * math.expm1(4 * 300 / 1_000)
    found_s = mean_s(simulator([300] * 4, nodes=4), MODES["macro"], FailureLaw(1_000, 0))
    assert found_s == pytest.approx(expected_s, rel=0.01)


def test_checkpoints_meet_daly():
    found_s = mean_s(
        simulator([1e5]), RecoveryPlan(interval_s=200, checkpoint_s=20), FailureLaw(1_000, 0), 2_000
    )
    assert found_s == pytest.approx(daly_expected_s(1e5, 200, 20, 20, 1_000), rel=0.01)


def test_two_copies_fail_only_together():
    def alive(t):
        return 1 - (1 - math.exp(-t / 1_000)) ** 2

    found_s = mean_s(simulator([1_500], nodes=2), RecoveryPlan(copies=2), FailureLaw(1_000, 0))
    assert found_s == pytest.approx(quad(alive, 0, 1_500)[0] / alive(1_500), rel=0.01)


def test_weibull_nodes_are_of_any_age():
    up = weibull_min(0.6, scale=1_000 / math.gamma(1 + 1 / 0.6))

    def first_lasts(t):
        return 1 - quad(up.sf, 0, t)[0] / 1_000

    renewed_s = (quad(up.sf, 0, 800)[0] + up.cdf(800) * 100) / up.sf(800)
    first_s = 800 - quad(lambda t: (800 - t) * up.sf(t), 0, 800)[0] / 1_000
    expected_s = first_s + (1 - first_lasts(800)) * (100 + renewed_s)
    found_s = mean_s(simulator([800]), RecoveryPlan(), FailureLaw(1_000, 100, 0.6))
    assert found_s == pytest.approx(expected_s, rel=0.01)


def test_intervals_hold_the_truth_19_times_in_20():
    sim, truth_s = simulator([500]), 1_100 * math.expm1(0.5)
    draws = failures.from_law(FailureLaw(1_000, 100), 1, 200_000, np.random.default_rng(0))
    samples = sim.run(RecoveryPlan(), draws)["makespan_s"].reshape(500, -1)
    held = [e.low <= truth_s <= e.high for e in map(scores.estimate, samples)]
    assert 0.92 < np.mean(held) < 0.98


@pytest.mark.parametrize("seed", range(120))
def test_any_run_keeps_the_rules(seed):
    rng = np.random.default_rng(seed)
    height, width, nodes = rng.integers(1, 7, 3).tolist()
    graph = generator.generate(10, rng.choice([0, 0.3, 2]), height, width, seed)
    sim = Simulator(graph, nodes, 1e9)
    safe, copies = rng.random(len(graph)) < rng.choice([0, 0.5, 1]), rng.integers(1, 4, len(graph))
    plan = [MODES["macro"], RecoveryPlan(safe), RecoveryPlan(safe, copies=copies)][seed % 3]
    draws = failures.from_law(FailureLaw(graph.run_s.sum() / 2 + 20, 5), nodes, 1, rng)
    spans, run = sim.spans(plan, draws, 10**6), sim.run(plan, draws)[0]
    outages, work = spans[spans["task"] < 0], spans[spans["task"] >= 0]
    done = work[work["finished"] > 0]
    assert set(done["task"]) == set(range(len(graph))) and not run["left"]
    assert done["end_s"] - done["start_s"] == pytest.approx(graph.run_s[done["task"]])
    assert run["busy_s"] == pytest.approx((work["end_s"] - work["start_s"]).sum())
    for node in range(nodes):
        own = np.sort(spans[spans["node"] == node], order=["start_s", "end_s"])
        assert (own["start_s"][1:] >= own["end_s"][:-1]).all()

    def exists(made, span, send_s):
        """Whether that output could have reached the span's node by its start."""
        arrives_s = made["end_s"] + send_s * (made["node"] != span["node"])
        wipes = outages["start_s"][outages["node"] == made["node"]]
        wiped = ((wipes >= made["end_s"]) & (wipes < span["start_s"])).any()
        kept = np.broadcast_to(plan.safe, len(graph))[made["task"]] or not wiped
        return kept and arrives_s <= span["start_s"] + 1e-9

    for parent, child, send_s in zip(graph.parent, graph.child, sim.transfer_s, strict=True):
        if seed % 3 < 2:  # a transfer may go on from another replica
            for span in work[work["task"] == child]:
                assert any(exists(made, span, send_s) for made in done[done["task"] == parent])
        first_s = done["end_s"][done["task"] == parent].min()
        assert (work["start_s"][work["task"] == child] >= first_s).all()
    if plan.macro:
        restart_s = work["end_s"][work["finished"] == 0].max(initial=0)
        assert set(done["task"][done["start_s"] >= restart_s]) == set(range(len(graph)))
    elif safe.all() and seed % 3 == 1:
        assert len(done) == len(graph)


def fleet(seed=0, nodes=12):
    rng = np.random.default_rng(seed)
    node = rng.choice(nodes, 300, p=np.arange(nodes) / np.arange(nodes).sum())
    start = rng.uniform(0, 1e7, len(node))
    spells = Spells(node, start, start + 5e4).merged()
    joined = np.where(np.arange(nodes) == 5, 6e6, 0.0)
    names, kind = tuple(map(str, range(nodes))), np.zeros(nodes, np.int64)
    record = OutageRecord(names, kind, joined, np.full(nodes, 1e7), spells, spells[:0], 0.0, 1e7)
    return failures.within(record, 0, 1e7)


def test_sampled_nodes_are_distinct_in_service_and_up():
    record = fleet()
    draws = failures.from_trace(record, 4, 500, np.random.default_rng(0))
    assert (np.diff(np.sort(draws.nodes)) > 0).all()
    assert (record.joined[draws.nodes] <= draws.starts[:, None]).all()
    for start, nodes in zip(draws.starts, draws.nodes, strict=True):
        assert not record.down_at(np.array([start]))[0, nodes].any()


def test_the_choice_of_nodes_never_sees_the_future():
    record, times = fleet(), np.array([1e6, 4.5e6, 6.9e6])
    past, other = record.failures, fleet(seed=1).failures
    spells = (past[past.start <= 7e6] + other[other.start > 7.1e6]).merged()
    changed = OutageRecord(**vars(record) | {"failures": spells})
    risks, same = (np.array(list(failures.forecaster(r, 1e5)(times))) for r in (record, changed))
    assert risks == pytest.approx(same)
    assert risks[-1, 0] < risks[-1, -1]
