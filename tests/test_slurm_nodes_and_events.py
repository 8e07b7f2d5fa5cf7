import pytest
from helpers import at, pluck, table, us

from wattback import InputError


def test_event_states_become_kinds_of_outage(read):
    states = ["DOWN*", "DRAIN!", "IDLE~", "DOWN~", "IDLE#", "IDLE%", "MAINT", "ODD"]
    rows = [
        ("c", f"n{n}", at(0), at(1), state, "bad | dimm", "root(0)")
        for n, state in enumerate(states)
    ]
    rows += [
        ("c", "", at(0), "Unknown", "", "Cluster Registered TRES", ""),
        ("c", "n9", at(2), "Unknown", "DOWN", "x", ""),
    ]
    history = read(table("Cluster NodeName TimeStart TimeEnd State Reason User", *rows))
    assert sorted(pluck(history.outages, "node", "kind")) == [
        ("n0", "failure"),
        ("n1", "maintenance"),
        ("n2", "off"),
        ("n3", "failure"),
        ("n3", "off"),
        ("n4", "starting"),
        ("n5", "stopping"),
        ("n6", "maintenance"),
        ("n9", "failure"),
    ]
    assert (history.outages[0]["reason"], history.outages[-1]["end_us"]) == ("bad | dimm", None)
    assert [p["line"] for p in history.problems if p["action"] == "rejected"] == [9]


@pytest.mark.parametrize(
    "text",
    [
        table(
            "Name TimeStart TimeEnd NodeName Flags",
            ("a", at(0), at(1), "n[1-2]", "SPEC_NODES"),
            ("b", at(1), at(2), "n3", "MAINT,IGNORE_JOBS"),
            ("licence", at(0), at(1), "", ""),
        ),
        f"ReservationName=a StartTime={at(0)} EndTime={at(1)}\n   Nodes=n[1-2] Flags=SPEC_NODES\n\n"
        f"ReservationName=b StartTime={at(1)} EndTime={at(2)}\n   Nodes=n3 Flags=MAINT\n",
    ],
)
def test_reservations(read, text):
    assert pluck(read(text).outages, "node", "kind", "end_us") == [
        ("n1", "reserved", us(1)),
        ("n2", "reserved", us(1)),
        ("n3", "maintenance", us(2)),
    ]


def test_reservations_without_nodes_say_how_to_export_them(read):
    with pytest.raises(InputError, match=r"missing columns: NodeName.*format="):
        read(
            table(
                "Cluster Name TRES TimeStart TimeEnd UnusedWall",
                ("c", "a", "cpu=4", at(0), at(1), 0),
            )
        )


def test_a_reason_cannot_change_a_node(read):
    text = (
        "NodeName=g1 CPUTot=64\n   Gres=gpu:a100:2(S:0,1),gpu:3g.20gb:7,shard:8\n   Reason=x "
        "RealMemory=5 CPUTot=1\n"
    )
    assert pluck(read(text).nodes, "node", "cpus", "memory_bytes", "gpus", "gpu_model") == [
        ("g1", 64, None, 5, "a100")
    ]


def test_host_lists(read):
    text = "NodeName=r[1-2]n[08-10],x[7],login CPUs=2\n"
    assert pluck(read(text).nodes, "node") == [
        "login",
        "r1n08",
        "r1n09",
        "r1n10",
        "r2n08",
        "r2n09",
        "r2n10",
        "x7",
    ]


@pytest.mark.parametrize(
    "hosts", ["n[1-999999999]", "a[1-9999]b[1-9999]", "n[1-999999999999999999]"]
)
def test_an_endless_host_list_is_refused(read, hosts):
    with pytest.raises(InputError, match=r"log0.txt, line 2.*more than 200,000 hosts"):
        read(table("JobID Start End NodeList", (1, at(0), at(1), hosts)))


def test_an_event_with_a_state_and_no_node_is_counted(read):
    rows = [(node, at(0), at(1), state) for node, state in (("n1", "DOWN"), ("", ""), ("", "DOWN"))]
    history = read(table("NodeName Start End State", *rows))
    assert pluck(history.problems, "line", "action") == [(4, "rejected")]


def test_a_size_that_no_node_has_is_left_out(read):
    history = read(table("NODELIST CPUS MEMORY GRES", ("n1", -1, 2, "gpu:" + "9" * 400)))
    assert pluck(history.nodes, "cpus", "memory_bytes", "gpus") == [(None, 2**21, None)]
    assert pluck(history.problems, "line", "action") == [(2, "repaired")]
