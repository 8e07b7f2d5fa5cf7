"""The ledger's lines, and the groups that they fall into."""

from wattback.history.schema import OUTAGE_KINDS

GROUPS = {
    "useful": ("completed",),
    "overhead": ("checkpoint", "transition"),
    "lost": ("failed", "out_of_memory", "node_failure", "preempted"),
    "perhaps_lost": ("timed_out", "cancelled"),
    "not_known": ("running", "unknown", "uncovered"),
    "unused": ("idle", "stranded", "unavailable", "reserved", "off"),
}
LINES = tuple(line for lines in GROUPS.values() for line in lines)
GROUP_OF = {line: group for group, lines in GROUPS.items() for line in lines}
# Lines that no attempt is charged to.
NODE_LINES = ("transition", "uncovered", *GROUPS["unused"])
JOB_LINES = tuple(line for line in LINES if line not in NODE_LINES)

# In SQL a line is its place in LINES. The one extra code is the part of `stranded` that a
# meter measured, which is not added to any total.
CODE = {line: code for code, line in enumerate((*LINES, "stranded_measured"))}

# A node's state is 0 in service, its outage's place in STATES, or ABSENT.
STATES = {kind: code for code, kind in enumerate(OUTAGE_KINDS, 1)}
ABSENT = len(STATES) + 1
LINE_OF_OUTAGE = {
    "off": "off",
    "starting": "transition",
    "stopping": "transition",
    "failure": "unavailable",
    "maintenance": "unavailable",
    "reserved": "reserved",
}
