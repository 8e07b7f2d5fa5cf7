"""A lever that switches empty nodes off from midnight UTC until the morning."""

from dataclasses import dataclass

from pydantic import Field

from wattback.levers import Candidate, Instructions, Lever, Options, Reason, run_lines
from wattback.policies import Plan, Power


@dataclass(frozen=True)
class Nights:
    until_hour: int = 6
    every_s: float = 300.0
    title = "empty nodes off at night"
    assumes = "The night begins at midnight UTC."
    switches_power = True

    def decide(self, view):
        if view.now_s // 3600 % 24 < self.until_hour and not len(view.queue):
            return Plan(sleep=view.held == 0, reason="night")
        return Plan(wake=view.power == Power.OFF, reason="day")


class NightsOptions(Options):
    nights_until: int | None = Field(None, ge=1, le=23, description="Hour at which nodes wake.")


class NightsLever(Lever):
    kind = "nights"
    title = "Switching nodes off at night"
    options = NightsOptions
    search_order = (35,)

    def policies(self, options, others):
        return [Nights(options.nights_until)] if options.nights_until else []

    def candidates(self, search, plan):
        if not search.audit.lines["idle"].kwh:
            return Reason("no node was idle")
        policy = Nights()
        summary = f"Switch empty nodes off from midnight to {policy.until_hour}:00 UTC."
        instructions = Instructions(
            summary,
            settings={"until_hour": policy.until_hour},
            assumptions=("Every boot succeeds.",),
            apply=run_lines(search.scheduler, summary, switches_power=True),
            needs=None if search.scheduler.runs_live else "A script of your own.",
        )
        return [Candidate(self.kind, (policy,), instructions, live=policy)]

    def saved_policies(self):
        return {"nights": Nights}


LEVER = NightsLever()
