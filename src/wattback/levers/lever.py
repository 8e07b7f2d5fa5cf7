"""What a lever gives the rest of wattback. Its folder holds all that is particular to it."""

from collections.abc import Mapping
from typing import Any, ClassVar

from wattback.levers.candidates import Candidate, Candidates, Reason, Search
from wattback.levers.options import Options
from wattback.policy.protocol import AnyPolicy


class Lever:
    """One way to save energy.

    Every command loads every lever, `--help` too. So the module that defines one should be quick
    to import, and its methods should import whatever needs Numba.
    """

    kind: ClassVar[str]  # names it in JSON
    title: ClassVar[str]  # names it in a report, as in "Switching idle nodes off"
    options: ClassVar[type[Options]] = Options  # those that it adds to `replay`
    # `advise` tries levers in the order of these numbers, each beside the actions found before it.
    # A lever with several numbers is tried again if it has not paid yet.
    search_order: ClassVar[tuple[int, ...]] = (100,)
    # The kinds of lever without which this one saves little. It is measured together with them.
    pays_beside: ClassVar[tuple[str, ...]] = ()

    def policies(self, options: Any, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        """Return the policies that its options ask `replay` for, beside the `others` so far."""
        return []

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        """Return the settings worth trying beside the plan so far, or why there are none."""
        raise NotImplementedError

    def saved_policies(self) -> Mapping[str, type]:
        """Return the dataclasses that a policy file may hold, by their `kind` in the file."""
        return {}
