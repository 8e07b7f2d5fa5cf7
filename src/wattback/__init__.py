"""Finds where a compute cluster wastes energy, from the logs it already has."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wattback.core.errors import InputError

if TYPE_CHECKING:
    from wattback.advice.result import Advice
    from wattback.commands.advise import advise
    from wattback.commands.audit import audit
    from wattback.commands.capacity import capacity
    from wattback.commands.demo import demo
    from wattback.commands.import_history import import_history
    from wattback.commands.init import init
    from wattback.commands.jobs import jobs
    from wattback.commands.nodes import nodes
    from wattback.commands.place import place
    from wattback.commands.publish import publish
    from wattback.commands.record import record
    from wattback.commands.replay import replay
    from wattback.commands.run import run
    from wattback.commands.verify import verify
    from wattback.commands.workflow import workflow
    from wattback.ledger.jobs.result import Jobs
    from wattback.ledger.result import Audit
    from wattback.live.result import Run
    from wattback.publishing.result import Publication
    from wattback.reliability.result import Nodes
    from wattback.simulation.result import Replay
    from wattback.studies.capacity.result import Capacity
    from wattback.studies.placement.result import Placement
    from wattback.studies.workflow.result import Workflow
    from wattback.verification.result import Verification

__version__ = "0.2.0"
__all__ = [
    "Advice",
    "Audit",
    "Capacity",
    "InputError",
    "Jobs",
    "Nodes",
    "Placement",
    "Publication",
    "Replay",
    "Run",
    "Verification",
    "Workflow",
    "advise",
    "audit",
    "capacity",
    "demo",
    "import_history",
    "init",
    "jobs",
    "nodes",
    "place",
    "publish",
    "record",
    "replay",
    "run",
    "verify",
    "workflow",
]

# Imported on first use, so that `wattback --help` stays quick.
_HOMES = {name: f"commands.{name}" for name in __all__ if name.islower()} | {
    "Audit": "ledger.result",
    "Jobs": "ledger.jobs.result",
    "Capacity": "studies.capacity.result",
    "Advice": "advice.result",
    "Workflow": "studies.workflow.result",
    "Verification": "verification.result",
    "Run": "live.result",
    "Placement": "studies.placement.result",
    "Publication": "publishing.result",
    "Replay": "simulation.result",
    "Nodes": "reliability.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wattback' has no attribute {name!r}")
    return getattr(import_module(f"wattback.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
