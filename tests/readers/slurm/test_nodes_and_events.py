import json

import pytest

from tests.support.helpers import at, pluck, read_history, table, us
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
        ("g1", 64, None, 6, "a100")  # a card holds two 3g instances, so seven take four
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


def test_maintenance_hides_the_sign_of_a_node_that_is_off(read):
    off, maintenance = 1 << 12, 1 << 15
    by_reason = table(
        "NodeName Start End State Reason",
        ("a", at(0), at(1), "MAINT", "Powered down after SuspendTimeout"),
        ("b", at(0), at(1), "INVAL", "Low RealMemory"),
    )
    by_bits = table(
        "NodeName Start End State StateRaw Reason",
        ("c", at(0), at(1), "DRAIN$", 2 + 512 + off + maintenance, "fan"),
        ("d", at(0), at(1), "MAINT", 2 + maintenance, "Powered down by mistake"),
    )
    outages = read(by_reason, by_bits).outages
    assert sorted(row["node"] for row in outages if row["kind"] == "off") == ["a", "c"]
    assert sorted(row["node"] for row in outages if row["kind"] == "maintenance") == list("abcd")


def test_a_node_stays_off_when_its_drain_is_lifted(read):
    events = table(
        "NodeName Start End State",
        *((node, at(1), at(2), "DRAIN~") for node in ("used", "unused", "woken", "by_hand")),
        ("woken", at(2), at(3), "DRAIN#"),
        ("by_hand", at(8), at(9), "IDLE~"),
    )
    jobs = table("JobID Start End NodeList", (1, at(0), at(9), "n1"), (2, at(5), at(6), "used"))
    later = [row for row in read(jobs, events).outages if row["start_us"] == us(2)]
    assert pluck(later, "node", "kind", "end_us") == [
        ("unused", "off", us(9)),
        ("used", "off", us(5)),
        ("woken", later[2]["kind"], us(3)),
        ("woken", later[3]["kind"], us(3)),
    ]
    assert {later[2]["kind"], later[3]["kind"]} == {"starting", "maintenance"}


def sinfo_group(state, *names):
    cpus = {"minimum": 4, "maximum": 4}
    return {"node": {"state": [state]}, "nodes": {"nodes": names}, "cpus": cpus}


@pytest.mark.parametrize(
    "inventory",
    [
        "NodeName=DEFAULT CPUs=4 State=future\nNodeName=n[2-3]\nNodeName=n1 State=UNKNOWN\n",
        "NodeName=n1 CPUTot=4\n   State=IDLE+DYNAMIC_FUTURE\n"
        "NodeName=n[2-3] CPUTot=4\n   State=FUTURE\n",
        table("NODELIST CPUS MEMORY STATE", ("n1", 4, 9, "idle"), ("n[2-3]", 4, 9, "futr")),
        json.dumps({"sinfo": [sinfo_group("IDLE", "n1"), sinfo_group("FUTURE", "n2", "n3")]}),
        json.dumps(
            {
                "nodes": [
                    {"name": name, "cpus": 4, "state": state}
                    for name, state in (("n1", ["IDLE"]), ("n2", "future"), ("n3", ["FUTURE"]))
                ]
            }
        ),
    ],
    ids=["conf", "scontrol", "sinfo", "sinfo-json", "scontrol-json"],
)
def test_a_future_node_is_hardware_only_if_it_ran_a_job(read, inventory):
    jobs = table("JobID Start End NodeList", (1, at(0), at(1), "n2"))
    events = table("NodeName Start End State", ("n3", at(0), "Unknown", "FUTR"))
    history = read(jobs, inventory, events)
    assert (pluck(history.nodes, "node", "cpus"), history.outages) == ([("n1", 4), ("n2", 4)], [])


def test_included_files_and_continued_lines(write, tmp_path):
    conf = write(
        "etc/slurm.conf",
        "ClusterName=West\nNodeName=DEFAULT CPUs=8\nInclude racks/*.conf\n"
        "include /no/such/folder/%c.conf # copied here\n#Include old.conf\nInclude lost.conf\n",
    )
    write("etc/racks/a.conf", "NodeName=a1 \\ # big\nCPUs=2 \\\nGres=gpu:1\nInclude more.conf\n")
    write("etc/more.conf", "NodeName=b1\n")
    west = write("etc/west.conf", "NodeName=DEFAULT Gres=gpu:2\nNodeName=w1")
    history = read_history([conf, west], tmp_path)
    assert pluck(history.nodes, "node", "cpus", "gpus") == [
        ("a1", 2, 1),
        ("b1", 8, None),
        ("w1", 8, 2),
    ]
    assert ["line 6: the included file lost.conf" in w for w in history.origin.warnings] == [True]


@pytest.mark.parametrize(
    ("name", "cause"), [("slurm.conf", "makes a loop"), ("gone.conf", "gone.conf was not found")]
)
def test_an_include_that_leads_nowhere_is_refused(write, tmp_path, name, cause):
    write("nodes.conf", f"Include {name}\n")
    with pytest.raises(InputError, match=cause):
        read_history([write("slurm.conf", "Include nodes.conf\n")], tmp_path)
