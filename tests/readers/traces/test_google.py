import random

import pytest

import wattback
from tests.support.helpers import close, pluck, read_history, wh
from wattback.readers import source
from wattback.readers.traces.google import tasks

HOUR, ZERO = 3_600_000_000, 600_000_000
START_US = 1_304_290_800_000_000


def event(time, job, kind, machine="", cpus=0.25, task=0):
    return f"{time},,{job},{task},{machine},{kind},user,0,2,{cpus},0.01,0,0\n"


def test_a_small_cell_on_paper(write):
    events = [
        event(0, 1, 1, 5, 0.5),
        event(ZERO, 2, 1, 6),
        event(ZERO + HOUR, 1, 4, 5),
        event(ZERO + HOUR, 2, 2, 6),
        event(ZERO + HOUR, 3, 1, 5),
        event(ZERO + 2 * HOUR, 9, 3, 5),
        event(2**63 - 1, 3, 4, 5),
    ]
    write("cell/task_events/part-00000-of-00500.csv", "".join(events))
    machines = "0,5,0,p,0.5,0.5\n0,6,0,p,0.25,0.25\n"
    machines += f"{ZERO + HOUR},6,1,p,0.25,0.25\n{ZERO + 90 * HOUR},7,0,p,1,1\n"
    write("cell/machine_events/part-00000-of-00001.csv", machines)
    usage = write(
        "cell/task_usage/part-00000-of-00500.csv",
        f"{ZERO},{ZERO + HOUR // 2},1,0,5,0.1{',0' * 14}\n"
        f"{ZERO + HOUR // 2},{ZERO + HOUR},1,0,5,0.3{',0' * 14}\n",
    )
    result = wattback.audit(usage.parents[1])
    # Machine 5 is a 1022G-NTF, at 40% and then 50% load. Machine 6 is a DL365, full and then down.
    assert wh(result) == close(
        {
            "completed": 143,
            "node_failure": 268,
            "running": 156 - 35.15,
            "stranded": 35.15,
            "unavailable": 144,
        }
    )
    assert (result.input.unpaired, result.terminated_shares["server_failure"]) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_pairing_in_batches_meets_a_plain_loop(write, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tasks, "_BATCH_EVENTS", 40)
    monkeypatch.setattr(source, "BLOCK_BYTES", 1500)
    rng = random.Random(seed)
    events = [
        (
            ZERO + n // 3 * 1000,
            rng.randrange(4),
            rng.randrange(3),
            rng.choice([0, 1, 1, 2, 3, 4, 5, 6, 8]),
        )
        for n in range(400)
    ]
    words = {1: "MISSING", 2: "EVICT", 3: "FAIL", 4: "FINISH", 5: "KILL", 6: "LOST"}
    expected, running = [], {}
    for time, job, task, kind in events:
        if kind in words and (job, task) in running:
            expected.append((str(job), f".{task}", running.pop((job, task)), time, words[kind]))
        if kind == 1:
            running[job, task] = time
    last = max(time for time, _, _, kind in events if kind != 8)
    expected += [
        (str(job), f".{task}", start, last, "RUNNING") for (job, task), start in running.items()
    ]

    lines = [event(time, job, kind, 5, task=task) for time, job, task, kind in events]
    files = [write(f"part-0000{n}.csv", "".join(lines[n * 200 :][:200])) for n in (1, 0)]
    ran = [a for a in read_history(files, tmp_path).attempts if a["ran"]]
    shift = START_US - ZERO
    found = [
        (j, t, s - shift, e - shift, w)
        for j, t, s, e, w in pluck(ran, "job", "task", "start_us", "end_us", "state")
    ]
    assert sorted(found) == sorted(expected)


def test_a_bad_row_is_set_aside(read):
    history = read(
        event(ZERO, 1, 1, 5) * 3
        + event("x", 1, 1, 5)
        + event(ZERO, "", 1, 5)
        + event(ZERO + 5, 1, 4, 5)
    )
    assert pluck(history.problems, "line", "action") == [(4, "rejected"), (5, "rejected")]


@pytest.mark.parametrize(
    "text",
    [
        f"{ZERO};;1;0;5;1;user;0;2;0,25;0,01;0;0\n",
        f'{ZERO},,1,0,5,1,user,0,2,"0,25","6,1e-05",0,0\n',
        "0;5;0;p;0,5;0,5\n",
        '"600,000,000",,"1,000",0,5,1,user,0,2,0.25,0.01,0,0\n',
        "600.000.000;;1.000;0;5;1;user;0;2;0,25;0,01;0;0\n",
        "600 000 000;;1 000;0;5;1;user;0;2;0,25;0,01;0;0\n",
        "time;machine ID;event type;platform ID;CPUs;memory\n0;5;0;p;0,5;0,5\n",
    ],
)
def test_decimal_commas_are_named_as_the_cause(read, text):
    with pytest.raises(wattback.InputError, match="decimal comma"):
        read(text)


def test_odd_requests_are_counted(read):
    requests = [0.25, 0.25, 0.25, "", "NaN", "inf"]
    log = "".join(event(ZERO, job, 1, 5, cpus) for job, cpus in enumerate(requests))
    history = read(log.replace(",user", ", user"))
    assert pluck(history.attempts, "cpus", "user") == [(0.25, "user")] * 3 + [(0, "user")]
    assert pluck(history.problems, "line", "action") == [(5, "rejected"), (6, "rejected")]
    assert any("no CPU request (1)" in text for text in history.origin.assumptions)


def test_a_time_beyond_any_trace_is_set_aside(read):
    history = read(event(ZERO, 1, 1, 5, "0.25\x1f") + event(ZERO, 2, 1, 5) + event(10**18, 2, 4, 5))
    assert pluck(history.attempts, "cpus", "outcome") == [(0.25, "running")] * 2
    assert pluck(history.problems, "line", "action") == [(3, "rejected")]
