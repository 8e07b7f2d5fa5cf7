"""Generated job logs whose answers are arithmetic. Nodes have 4 CPUs and draw 100 to 300 W."""

from tests.support.helpers import at, csv


def cluster(count, watts="[100, 300]", first=1):
    return f'[[nodes]]\nnames = "n[{first}-{first + count - 1}]"\ncpus = 4\nwatts = {watts}\n'


def log(rows):
    """Each row is a job, its submit, start and end in hours, its state, node and user."""
    timed = (
        (job, *map(at, hours), state, node, 4, user) for job, *hours, state, node, user in rows
    )
    return csv("job submit start end state nodes cpus user", *timed)


def full(nodes, days, hours=4):
    """Every node always busy, with jobs that complete."""
    return [
        (f"{n}-{h}", h, h, h + hours, "completed", f"n{n}", f"u{(n + h // hours) % 7}")
        for n in nodes
        for h in range(0, 24 * days + 1, hours)
    ]


def office_hours(nodes, days, notice_h=0):
    """Each node busy from 9 to 17, with a job submitted this long before."""
    return [
        (f"{n}-{d}", 24 * d + 9 - notice_h, 24 * d + 9, 24 * d + 17, "completed", f"n{n}", "ann")
        for n in nodes
        for d in range(days + 1)
    ]
