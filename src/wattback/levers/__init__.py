"""The ways to save energy, each in a folder of its own. See docs/writing-a-lever.md."""

from wattback.levers.candidates import Candidate, Candidates, Reason, Search
from wattback.levers.instructions import Instructions, run_lines
from wattback.levers.lever import Lever
from wattback.levers.options import Count, Options, Seconds

__all__ = [
    "Candidate",
    "Candidates",
    "Count",
    "Instructions",
    "Lever",
    "Options",
    "Reason",
    "Search",
    "Seconds",
    "run_lines",
]
