"""One run of the kernel, which can be advanced to any time and given plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wattback.core import parallel
from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.spells import Spells
from wattback.core.units import SECOND_US
from wattback.policy.plan import NOTHING, Hold, Plan
from wattback.policy.protocol import Policy
from wattback.policy.rates import KnownRates
from wattback.policy.view import View
from wattback.simulation import initial_state, mapped, without
from wattback.simulation.changed import as_changed
from wattback.simulation.kernel import effects, events
from wattback.simulation.kernel import records as k
from wattback.simulation.mode_spells import ModeSpells
from wattback.simulation.pacer import Pacer
from wattback.simulation.rules import changes_since, in_force
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

_NO_COMMANDS = np.empty((0, 2), np.int64)
_ANY_NODE = np.zeros(1, np.int64)  # for a command that is about all nodes


@dataclass(frozen=True, eq=False)
class Trace:
    """What happened in one run, in the workload's microseconds.

    `policies` are those that decided, with their state at the end.
    """

    scenario: Scenario
    changed: Workload  # the jobs and nodes, as the scenario's rules made them
    deferrable: Flags  # the tasks that a rule lets policies defer
    starts: Records  # START, of kernel.records
    runs: Records  # RUN
    placed: Records  # PLACED
    switches: Records  # SWITCH
    holds: Spells  # when policies kept new jobs off nodes
    states: Records  # each task's last state
    policies: tuple[Policy, ...]
    reordered: bool  # whether a placement rule or an order of nodes chose where jobs went
    order: Floats | None  # the last order of nodes that a policy gave
    modes: tuple[ModeSpells, ...] = ()  # when nodes were in power modes


@dataclass(slots=True)
class Seen:
    """How many rows of the kernel's lists of ended jobs, seats and failures a policy has seen."""

    ended: int = 0
    seats: int = 0
    failed: int = 0


class Simulation:
    """One run, which can be advanced to any time. Times are the workload's microseconds."""

    def __init__(self, workload: Workload, scenario: Scenario) -> None:
        self.rules = in_force(workload, scenario)
        self._changes_since = changes_since(workload, scenario)
        workload = as_changed(workload, self.rules, self._changes_since)
        self._workload, self._scenario = workload, scenario
        self.now = 0
        self._sim = initial_state.build(workload, scenario, self.rules)
        self._pacer = Pacer(workload, self.rules)
        rates = workload.settings.rates
        self._has_rates = rates.price is not None or rates.carbon_g is not None
        self._commands: list[Ints] = []  # for the kernel's next step
        self._held: dict[int, tuple[int, int]] = {}  # the start and end of each node's hold
        self._past_holds: list[tuple[int, int, int]] = []  # the node, the start and the end
        self._ordered = self._ever_ordered = False
        # The kernel pauses at these times, the last first, for memory to be freed and for Ctrl-C.
        step = mapped.BLOCK_ROWS
        self._pauses: list[int] = sorted(
            workload.column("start")[step::step].tolist(), reverse=True
        )
        self._last_order: Floats | None = None
        # These share the kernel's memory, so that making a View copies nothing.
        self._counts = self._sim.state[["queue", "running", "ended", "seats", "failed"]]
        self._node_columns = [
            _read_only(self._sim.nodes[name])
            for name in ("power", "since_s", "usable", "held", "idle_since_s")
        ]
        self._queue, self._running = _read_only(self._sim.queue), _read_only(self._sim.running)
        self._command_all(effects.REFRESH)

    def advance(self, until: int) -> None:
        """Run all events up to this time, and review any power limit whenever that is due."""
        while (review := self._pacer.next_review) <= until:
            # The limit's hours begin and end before anything else happens at that instant.
            if review > self.now:
                self._end_holds_until(review - 1)
            self._sim.state["now"] = self.now = review
            self._sim = self._pacer.review(self._sim, review)
            self._command(effects.SET_MODES, _ANY_NODE)
        self._end_holds_until(until)

    def _end_holds_until(self, until: int) -> None:
        """Run all events up to this time, and end each hold as it runs out."""
        while self._held and (soonest := min(end for _, end in self._held.values())) <= until:
            self._run_kernel(soonest)
            for node in [n for n, (_, end) in self._held.items() if end == soonest]:
                self._past_holds.append((node, *self._held.pop(node)))
                self._command(effects.END_HOLD, np.array([node]))
        self._run_kernel(until)

    def _run_kernel(self, until: int) -> None:
        while self._pauses and self._pauses[-1] < until:
            self._run_events(max(self.now, self._pauses.pop()))
            mapped.release()
            parallel.stop_if_asked()
        self._run_events(until)

    def _run_events(self, until: int) -> None:
        commands = np.concatenate(self._commands) if self._commands else _NO_COMMANDS
        self._commands = []
        while not events.advance(self._sim, commands, until):
            self._sim, commands = initial_state.grown(self._sim), _NO_COMMANDS
        self.now = until
        self._pacer.note_changes(self._sim)

    @property
    def may_overcommit(self) -> Flags:
        """Which tasks may start without room. A baseline marks those that had none."""
        return mapped.column(self._sim.tasks, "may_overcommit")

    def start_acting(self, switching: bool) -> None:
        """Put the placement rules and the order in force, and if `switching` the time-out."""
        state, timeout = self._sim.state, self.rules.idle_timeout
        state["places_by_rule"], state["ordered"] = self.rules.places_jobs, self._ordered
        state["stops_held_nodes"] = switching and self._scenario.switches_power
        if timeout and switching:
            state["idle_timeout"] = timeout.after_s * SECOND_US
            state["warm_pool"], state["min_on"] = timeout.warm_pool, timeout.min_on
        self._command_all(effects.REFRESH)

    def stop_acting(self) -> None:
        """Undo `start_acting`, and turn every node on at no cost."""
        state = self._sim.state
        state["places_by_rule"] = state["ordered"] = state["stops_held_nodes"] = False
        state["idle_timeout"] = k.NONE
        self._command_all(effects.RESTORE)

    def view(self, seen: Seen) -> View:
        """Return what a policy sees now, and move `seen` past the ends and failures in it."""
        if self._commands:
            self._run_kernel(self.now)
        sim, (power, since_s, usable, held, idle_since_s) = self._sim, self._node_columns
        queue, running, ended, seats, failed = self._counts.item()
        new_seats = sim.seats[seen.seats : seats]
        if len(new_seats):
            new_seats = new_seats.copy()
            new_seats["ended"] -= seen.ended
        now_s, settings = (self._workload.origin_us + self.now) / SECOND_US, self._workload.settings
        view = View(
            now_s,
            self._workload.site,
            power,
            since_s,
            usable,
            held,
            idle_since_s,
            self._queue[:queue],
            self._running[:running],
            sim.ended[seen.ended : ended],
            new_seats,
            sim.failed[seen.failed : failed],
            KnownRates(settings.rates, settings.tz, now_s) if self._has_rates else None,
        )
        seen.ended, seen.seats, seen.failed = ended, seats, failed
        return view

    def apply(self, plan: Plan) -> None:
        """Pass each effect of a plan to its handler. They take place at the kernel's next step."""
        if plan is NOTHING:
            return
        if plan.order is not None:
            self._order_nodes(plan.order)
        if plan.modes is not None:
            self._set_modes(plan.modes)
        if plan.defer and self.now >= self._changes_since:
            self._defer_jobs(plan.defer)
        for hold in plan.quarantine:
            self._hold_node(hold)
        self._switch_nodes(plan.wake, plan.sleep)

    def _order_nodes(self, order: Floats) -> None:
        """Send new jobs to the nodes with the lowest numbers. Equal numbers end the order."""
        self._last_order = np.array(order, float)
        initial_state.reorder(self._sim, self._last_order)
        self._sim.state["ordered"] = self._ordered = bool(np.ptp(self._last_order))
        self._ever_ordered |= self._ordered
        self._command_all(effects.REFRESH)

    def _set_modes(self, modes: tuple[str, ...]) -> None:
        """Put each node in the first of these modes that it has. They outlast the policy."""
        if modes != self._pacer.asked and self.now >= self._changes_since:
            self._sim = self._pacer.ask_for(self._sim, modes)
            self._command(effects.SET_MODES, _ANY_NODE)

    def _defer_jobs(self, earliest_s: Mapping[int, float]) -> None:
        """Keep waiting jobs from starting before these times, and end their `min_wait`.

        A job that is put off may no longer overfill nodes as in the log, which would hide a wait.
        """
        tasks, rows = self._sim.tasks, self._sim.numbered[list(earliest_s)]
        due = np.array(list(earliest_s.values())) * SECOND_US - self._workload.origin_us
        due = due.round().clip(max=k.NEVER).astype(np.int64)
        is_later = due > np.maximum(self.now, tasks["due"][rows]) + 1  # which is rounding
        is_later &= ~tasks["continued"][rows]
        tasks["due"][rows[is_later]] = due[is_later]
        fitting = rows[is_later & ~self._workload.unfit[rows]]
        tasks["may_overcommit"][fitting], tasks["deferred"][fitting] = False, True
        self._command(effects.DEFER, rows[is_later | (tasks["state"][rows] == k.QUEUED)])

    def _hold_node(self, hold: Hold) -> None:
        """Keep new jobs off a node until the hold ends. A node on hold keeps its first end."""
        until = round(min(k.NEVER, hold.until_s * SECOND_US - self._workload.origin_us))
        if hold.node not in self._held and until > self.now:
            self._command(effects.HOLD, np.array([hold.node]))
            self._held[hold.node] = (self.now, until)

    def _switch_nodes(self, wake: Ints, sleep: Ints) -> None:
        """Start those of `wake` that are off, and stop those of `sleep` that are idle."""
        if len(wake):
            self._command(effects.WAKE, wake)
        if len(sleep):
            self._command(effects.SLEEP, sleep)

    def _command(self, command: int, nodes: Ints) -> None:
        rows = np.empty((len(nodes), 2), np.int64)
        rows[:, 0], rows[:, 1] = command, nodes
        self._commands.append(rows)

    def _command_all(self, command: int) -> None:
        self._command(command, np.arange(len(self._sim.nodes)))

    def trace(self, policies: Sequence[Policy] = ()) -> Trace:
        """Return what has happened so far."""
        sim, state = self._sim, self._sim.state[0]
        holds = [*self._past_holds, *((node, *span) for node, span in self._held.items())]
        node, start, end = np.array(holds, np.int64).reshape(-1, 3).T
        return Trace(
            scenario=self._scenario,
            changed=self._workload,
            deferrable=np.broadcast_to(self.rules.rows["min_wait"] > 0, len(sim.tasks)),
            starts=sim.starts[: state["starts"]],
            runs=sim.runs[: state["runs"]],
            placed=sim.placed[: state["placed"]],
            switches=without.switches_with(sim.switches[: state["switches"]], self._workload),
            holds=Spells(node, start.astype(float), end.astype(float)),
            states=mapped.column(sim.tasks, "state"),
            policies=tuple(policies),
            reordered=self._ever_ordered or self.rules.places_jobs,
            order=self._last_order,
            modes=self._pacer.spells(),
        )


def _read_only(array: Records) -> Records:
    shown = array.view()
    shown.flags.writeable = False
    return shown
