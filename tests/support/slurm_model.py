"""A model of slurmctld in memory, which answers `scontrol` and `squeue` as text.

Its rules are those of node_mgr.c and power_save.c, as seen on 22.05 and 24.11 with
ReturnToService=0. They include the harmful ones: a power-down clears DRAIN, a boot erases the
reason, and DRAIN requeues the jobs of a booting node. Each job takes whole nodes.
"""

import uuid
from dataclasses import dataclass, field
from math import inf

from wattback import InputError

STEP_S = 10  # Slurm's power_save_interval
BOOT_S, SUSPEND_TIMEOUT_S, RESUME_TIMEOUT_S = 100, 120, 200
SITE_WEIGHT = 10


@dataclass
class Job:
    number: int
    size: int
    run_s: float
    only: str | None
    submit_s: float
    nodes: list[str] = field(default_factory=list)
    start_s: float | None = None


@dataclass
class ModelNode:
    name: str
    flags: set[str] = field(default_factory=set)
    reason: str = ""
    weight: int = SITE_WEIGHT
    job: Job | None = None
    busy_s: float = 0.0
    switched_s: float = 0.0  # when it was last told to stop or to boot
    up_s: float = inf  # when its slurmd will register
    boot: str = "normal"  # or "late", or "never"


class SlurmModel:
    tick_s, boot_s, stop_s, give_up_s = 60, BOOT_S, SUSPEND_TIMEOUT_S, RESUME_TIMEOUT_S

    def __init__(self, release, names, protected):
        self.release, self.protected, self.name = release, protected, uuid.uuid4().hex
        self.now_s = 1_772_409_600.0
        self.nodes = {name: ModelNode(name, busy_s=self.now_s) for name in names}
        self.jobs, self.submitted, self.started, self.ended = [], 0, [], []
        self.silent_until_s = self.unknown_until_s = 0.0

    # What a test does.

    def time(self):
        return self.now_s

    monotonic = time

    def sleep(self, seconds):
        end_s = self.now_s + seconds
        while (next_s := (self.now_s // STEP_S + 1) * STEP_S) <= end_s:
            self.now_s = next_s
            self._step()
        self.now_s = end_s

    def submit(self, size=1, ticks=0.0, only=None):
        self.submitted += 1
        self.jobs.append(Job(self.submitted, size, ticks * self.tick_s, only, self.now_s))
        return self.submitted

    def cancel_waiting(self):
        for job in [job for job in self.jobs if job.start_s is None]:
            self._free(job)
            self.jobs.remove(job)

    def set_boot(self, name, boot):
        self.nodes[name].boot = boot

    def restart(self):
        """slurmctld is silent for a while, forgets weights, and then waits for the nodes."""
        self.silent_until_s, self.unknown_until_s = self.now_s + 70, self.now_s + 130
        for node in self.nodes.values():
            node.weight = SITE_WEIGHT

    def runs(self):
        """Return the jobs that started, and those that ran to their end."""
        return sorted(self.started), sorted(self.ended)

    # Slurm's commands.

    def call(self, command, _timeout_s=None):
        if self.now_s < self.silent_until_s:
            raise InputError("Unable to contact slurm controller")
        if command[0] == "squeue":
            end = command[-1].rpartition(":")[2]
            return "".join(end.join(self._job_row(job)) + end + "\n" for job in self.jobs).encode()
        if command[1] == "update":
            settings = dict(setting.split("=", 1) for setting in command[2:])
            for name in settings.pop("NodeName").split(","):
                self._update(self.nodes[name], **settings)
            return b""
        return self._show(command[5]).encode()

    def _show(self, what):
        if what == "node":
            return "".join(map(self._node_line, self.nodes.values()))
        if what == "config":
            return (
                f"ClusterName = {self.name}\nSLURM_VERSION = {self.release}.5\n"
                "SuspendProgram = /off\nResumeProgram = /on\nSuspendTime = 31536000 sec\n"
                f"SuspendExcNodes = {self.protected}\n"
            )
        return "PartitionName=batch SuspendTime=GLOBAL\n" if what == "partition" else ""

    def _node_line(self, node):
        base = "DOWN" if "DOWN" in node.flags else "ALLOCATED" if node.job else "IDLE"
        if base == "IDLE" and self.now_s < self.unknown_until_s and not self._is_away(node):
            base = "UNKNOWN"
        state = "+".join([base, *sorted(node.flags - {"DOWN"})])
        return (
            f"NodeName={node.name} CPUAlloc={4 if node.job else 0} CPUTot=4 Gres=(null) "
            f"RealMemory=1000 AllocMem=0 State={state} ThreadsPerCore=1 Weight={node.weight} "
            f"Partitions=batch LastBusyTime={node.busy_s:.0f} AllocTRES="
            + (f" Reason={node.reason} [root@1]\n" if node.reason else "\n")
        )

    def _job_row(self, job):
        state = "RUNNING" if job.start_s else "CONFIGURING" if job.nodes else "PENDING"
        return (
            *(str(job.number), state, "ann", "batch", "1", f"cpu={4 * job.size}", "UNLIMITED"),
            *(f"{job.submit_s:.0f}", f"{job.start_s or self.now_s:.0f}", "N/A"),
            *(job.nodes[0] if job.nodes else "n/a", ",".join(job.nodes), "Resources"),
            *(str(job.number), "0", "work"),
        )

    def _update(self, node, State=None, Reason="", Weight=None):  # noqa: N803 (scontrol's names)
        flags = node.flags
        node.reason = Reason or node.reason
        node.weight = int(Weight or node.weight)
        if State == "POWER_UP":
            if "POWERED_DOWN" in flags:
                flags.add("POWER_UP")
            return
        if State in {"POWER_DOWN", "POWER_DOWN_FORCE"}:
            if State == "POWER_DOWN_FORCE":
                self._requeue(node)
            if "POWERING_DOWN" not in flags:
                flags.add("POWER_DOWN")
            return
        if State == "DOWN" or (State == "DRAIN" and flags & {"POWERED_DOWN", "POWERING_UP"}):
            self._requeue(node)
        if State in {"DOWN", "DRAIN"}:
            flags.add(State)
        elif State == "UNDRAIN":
            flags.discard("DRAIN")
        elif State == "RESUME":
            if not flags & {"DOWN", "DRAIN", "POWERING_DOWN"}:
                raise InputError("Invalid node state specified")
            flags -= {"DOWN", "DRAIN"}
        if not flags & {"DOWN", "DRAIN"}:
            node.reason = ""

    # What Slurm does by itself.

    def _step(self):
        for job in [job for job in self.jobs if (job.start_s or inf) + job.run_s <= self.now_s]:
            self.ended.append(job.number)
            self._free(job)
            self.jobs.remove(job)
        if self.now_s < self.silent_until_s:
            return
        for node in self.nodes.values():
            if node.up_s <= self.now_s:
                self._register(node)
        self._schedule()
        for node in self.nodes.values():
            self._save_power(node)

    def _register(self, node):
        expected = "POWERING_UP" in node.flags
        node.flags -= {"NOT_RESPONDING", "POWERING_UP", "POWERED_DOWN", "POWER_UP"}
        node.up_s, node.busy_s = inf, self.now_s
        if not expected:
            node.reason = ""
            if self.release == "22.05" or "DRAIN" not in node.flags:
                self._set_down(node, "Node unexpectedly rebooted")

    def _schedule(self):
        barred = {"DOWN", "DRAIN", "POWER_DOWN", "POWERING_DOWN"}
        for job in self.jobs:
            if not job.nodes:
                free = [
                    node
                    for node in self.nodes.values()
                    if not node.job and not node.flags & barred and job.only in {None, node.name}
                ]
                if len(free) >= job.size:
                    for node in sorted(free, key=lambda n: (self._is_away(n), n.weight))[
                        : job.size
                    ]:
                        node.job = job
                        job.nodes.append(node.name)
            ready = job.nodes and not any(self._is_away(self.nodes[name]) for name in job.nodes)
            if ready and job.start_s is None:
                job.start_s = self.now_s
                self.started.append(job.number)

    def _save_power(self, node):
        flags, since_s = node.flags, self.now_s - node.switched_s
        if "POWERED_DOWN" in flags and (node.job or "POWER_UP" in flags):
            flags -= {"POWERED_DOWN", "POWER_UP"}
            flags |= {"POWERING_UP", "NOT_RESPONDING"}
            took_s = {"normal": BOOT_S, "late": RESUME_TIMEOUT_S + 70, "never": inf}[node.boot]
            node.switched_s, node.up_s = self.now_s, min(node.up_s, self.now_s + took_s)
            if self.release == "22.05" or not flags & {"DOWN", "DRAIN"}:
                node.reason = ""
        elif "POWER_DOWN" in flags and not node.job and "POWERING_UP" not in flags:
            flags -= {"POWER_DOWN", "POWERED_DOWN", "DRAIN", "NOT_RESPONDING"}
            flags.add("POWERING_DOWN")
            node.switched_s, node.up_s = self.now_s, inf
        elif "POWERING_DOWN" in flags and since_s >= SUSPEND_TIMEOUT_S:
            flags.remove("POWERING_DOWN")
            flags.add("POWERED_DOWN")
        elif "POWERING_UP" in flags and since_s > RESUME_TIMEOUT_S:
            flags -= {"POWERING_UP", "POWER_DOWN", "DRAIN"}
            flags.add("POWERED_DOWN")
            self._set_down(node, "ResumeTimeout reached")

    def _set_down(self, node, reason):
        node.flags.add("DOWN")
        if self.release == "22.05" or not node.reason:
            node.reason = reason
        elif f" : {reason}" not in node.reason:
            node.reason += f" : {reason}"
        self._requeue(node)

    def _requeue(self, node):
        if job := node.job:
            self._free(job)
            job.start_s = None

    def _free(self, job):
        for name in job.nodes:
            self.nodes[name].job, self.nodes[name].busy_s = None, self.now_s
        job.nodes = []

    @staticmethod
    def _is_away(node):
        return bool(node.flags & {"POWERING_DOWN", "POWERED_DOWN", "POWERING_UP"})
