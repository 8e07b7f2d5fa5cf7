"""Work in threads gives what it gives in order, keeps to its count, and stops when it should."""

import signal
import threading

import pytest

from wattback.core import parallel, progress, resources


@pytest.mark.parametrize("count", [1, 2, 3])
def test_nested_work_keeps_its_order_and_its_count_of_threads(count):
    lock, working, most = threading.Lock(), set(), []
    meeting, squares, made = threading.Barrier(count), parallel.Memo(), []

    def square(n):
        with lock:
            working.add(n)
            most.append(len(working))
            made.append(n)
        threading.Event().wait(0.002)
        working.remove(n)
        return n * n

    def sum_to(n):
        return sum(parallel.each(lambda i: squares.get(i, lambda: square(i)), range(n + 1)))

    with parallel.workers(count):
        assert parallel.each(sum_to, range(9)) == [n * (n + 1) * (2 * n + 1) // 6 for n in range(9)]
        # They can meet only if all work at once.
        assert sorted(parallel.each(lambda _: meeting.wait(30), range(count))) == [*range(count)]
    assert sorted(made) == [*range(9)] and max(most) <= count


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_stops_the_other_threads(error):
    began, ended, steps = threading.Event(), [], []

    def endless():
        try:
            while True:
                progress.tell("working")
                began.set()
        finally:
            ended.append(True)

    def fail():
        began.wait(30)
        if error is ValueError:
            raise ValueError
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with parallel.workers(2), progress.listening(steps.append), pytest.raises(error):
            parallel.together(lambda: parallel.together(endless, int), fail)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert ended == [True] and set(steps) == {"working"}


@pytest.mark.parametrize(
    ("line", "files", "expected_gb"),
    [
        ("0::/user/ann", {"user/ann/memory.max": "max", "user/memory.max": "3000000000"}, 3),
        ("0::/user/ann", {"user/ann/memory.high": "2000000000\n"}, 2),
        ("4:memory:/job\n3:cpu:/x", {"memory/job/memory.limit_in_bytes": "1000000000"}, 1),
        ("0::/", {}, 8 * 1.024),
    ],
)
def test_memory_is_the_least_that_any_group_allows(
    line, files, expected_gb, write, tmp_path, monkeypatch
):
    write("proc/self/cgroup", line)
    write("proc/meminfo", "MemTotal: 90000000 kB\nMemAvailable: 7000000 kB\n")
    write("proc/self/status", "Name: python\nRssAnon: 1000000 kB\n")
    for name, text in files.items():
        write(f"groups/{name}", text)
    monkeypatch.setattr(resources, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path / "groups")
    assert resources.memory_bytes() == pytest.approx(expected_gb * 1e9)
