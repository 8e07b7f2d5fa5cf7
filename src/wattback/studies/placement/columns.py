"""Generates the recipes worth using, by column generation with HiGHS.

    minimise Σ cost(stage, kind)·machines(recipe, stage),  such that every VM has a slot

The method is Gilmore and Gomory's (1961), doi:10.1287/opre.9.6.849, to which we add time. Run times
are cut into stages, longest first. The linear program chooses how many machines of each recipe to
open in each stage, at the cost of the stage's shortest run. A slot that its stage does not need
passes to a shorter VM. The duals price each type in each stage, and a recipe that is worth more
than its machine joins the program. Rounding up one recipe at a time gives whole machines. The bound
is looser where a stage holds several run times.
"""

import time

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.studies.placement.model import Batch, Packing
from wattback.studies.placement.recipes import best_recipe, recipe_scratch

MAX_TYPES = 500
_MAX_ROWS, _MAX_STAGES = 800, 250
_UNPLACED = 1e3  # longest uptimes: the cost of a VM that the inventory has no room for
_QUICK_STEPS, _PROOF_STEPS = 1_000, 1_000_000  # of one search for a recipe
_STAGE_BIAS = 3  # a judgement: in rounding, this many stages earlier outweigh any fraction
_DUAL_SIMPLEX, _PRIMAL_SIMPLEX = 1, 4  # HiGHS's values of simplex_strategy
_PROOF_WORK = 5_000_000_000  # steps times sizes


class RecipeProgram:
    """The linear program over recipes.

    It has a row for each type in each stage that has VMs of it, and then one for each kind of
    machine. Every `until` is on the monotonic clock.
    """

    def __init__(self, batch: Batch, kind_cost: Floats) -> None:
        import highspy

        self.batch, self.kind_cost, self.types = batch, kind_cost, len(batch.sizes)
        vms = batch.longest_first
        stage = _stages(batch)
        # Its shortest run is the least that a machine opened in a stage can cost.
        shortest_s = batch.run_s[vms][np.diff(stage, append=-1) != 0]
        self.unit_s = float(batch.run_s.max())
        self.cost = shortest_s / self.unit_s
        cells = np.bincount(stage * self.types + batch.type[vms], None, len(self.cost) * self.types)
        cells = cells.reshape(-1, self.types)
        # By stage and type: the VMs that a machine opened then may take, and their first row.
        self.have = np.cumsum(cells[::-1], axis=0)[::-1].copy()
        self.row: Ints = np.cumsum(cells.T > 0).reshape(self.types, -1).T - (cells > 0)
        self.demand = cells.T[cells.T > 0]
        rows = len(self.demand)
        self.scratch = recipe_scratch(*batch.sizes.shape)
        self.columns: list[tuple[int, int, Ints, Ints]] = []  # stage, kind, types, counts
        self.highs = highspy.Highs()
        for option, value in (("output_flag", False), ("presolve", "off")):
            self.highs.setOptionValue(option, value)
        lower = np.append(self.demand, np.zeros(len(kind_cost)))
        upper = np.append(np.full(rows, np.inf), batch.count.clip(max=len(batch)))
        none = np.zeros(len(lower), np.int32)
        self.highs.addRows(len(lower), lower, upper, 0, none, none[:0], np.empty(0))
        for row, first in enumerate(np.isin(np.arange(rows), self.row[0])):
            if first:
                self._add_column(_UNPLACED, [row], [1])
            else:
                self._add_column(0, [row - 1, row], [-1, 1])
        self.first_recipe = rows

    @staticmethod
    def prepare() -> None:
        """Compile the search for recipes, so that no time limit pays for that."""
        one, zero = np.ones((1, 1)), np.zeros(1, np.int64)
        best_recipe((one, one[0], zero), zero, 0, one, 0, 1, recipe_scratch(1, 1))

    def solve(self, until: float) -> float:
        """Add recipes while any pays, and return a lower bound on the cost, or 0 if unproven."""
        bound, proof_steps = 0.0, min(_PROOF_STEPS, _PROOF_WORK // self.batch.sizes.size)
        while self._run(until, primal=True):
            known = len(self.columns)
            self._add_recipes(_QUICK_STEPS, until)
            if len(self.columns) == known:
                bound = max(bound, self._add_recipes(proof_steps, until))
            if len(self.columns) == known:
                break
        return bound * self.unit_s

    def rounded(self, until: float) -> Packing:
        """Return a packing of whole machines. VMs left when time is up have no load."""
        fixed = np.zeros(len(self.columns), np.int64)
        stage = np.array([column[0] for column in self.columns])
        while self._run(until, primal=False):
            uses = np.array(self.highs.getSolution().col_value[self.first_recipe :])
            whole = np.maximum(fixed, (uses + 1e-6).astype(np.int64))
            part = uses - whole
            if part.max(initial=0) < 1e-6:
                return self._packing_of(whole)
            whole[np.argmax(np.where(part < 1e-6, -np.inf, part - stage / _STAGE_BIAS))] += 1
            for column in np.flatnonzero(whole > fixed):
                self.highs.changeColBounds(self.first_recipe + column, whole[column], np.inf)
            fixed = whole
        return self._packing_of(fixed)

    def _packing_of(self, uses: Ints) -> Packing:
        """Return the packing that uses each recipe that often. Long VMs get slots first."""
        batch = self.batch
        chosen = [self.columns[column] for column in np.flatnonzero(uses)]
        uses = uses[uses > 0]
        recipes = np.zeros((len(chosen), self.types), np.int64)
        for row, (_, _, types, counts) in enumerate(chosen):
            recipes[row, types] = counts
        stage, kind = (np.array([column[i] for column in chosen], np.int64) for i in (0, 1))
        # Each recipe's machines are spread evenly over their stage, so types run out together.
        column = np.repeat(np.arange(len(uses)), uses)
        turn = np.arange(len(column)) - np.repeat(np.cumsum(uses) - uses, uses)
        column = column[np.argsort(stage[column] + (turn + 0.5) / uses[column], kind="stable")]
        load = np.full(len(batch), -1)
        vms = batch.longest_first
        by_type = np.split(vms[np.argsort(batch.type[vms], kind="stable")], np.cumsum(self.have[0]))
        for type_, own in enumerate(by_type[:-1]):
            slots = np.repeat(np.arange(len(column)), recipes[column, type_])[: len(own)]
            load[own[: len(slots)]] = slots
        filled, load[load >= 0] = np.unique(load[load >= 0], return_inverse=True)
        return Packing(load, kind[column][filled])

    def _run(self, until: float, primal: bool) -> bool:
        """Solve the program, and return whether that was done in time."""
        if (left_s := until - time.monotonic()) <= 0:
            return False
        self.highs.setOptionValue("time_limit", self.highs.getRunTime() + left_s)
        self.highs.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX if primal else _DUAL_SIMPLEX)
        self.highs.run()
        return bool(self.highs.getModelStatus().name == "kOptimal")

    def _add_recipes(self, steps: int, until: float) -> float:
        """Add the recipes that are worth more than their machine, and return Farley's bound.

        That is the VMs' total value at the dual prices, over the best ratio of a machine's value to
        its cost. It is 0 if time ran out, or if a search for a recipe was cut short.
        """
        batch = self.batch
        duals = np.array(self.highs.getSolution().row_dual)
        prices = np.where(self.have > 0, duals[self.row].clip(0), 0)
        prices = np.maximum.accumulate(prices[::-1])[::-1].copy()
        recipe, _, _ = self.scratch
        volume = batch.sizes.sum(1) + 1e-12
        best_ratio = 1e-12  # the largest value that any machine can hold, over its cost
        for stage, (price, have) in enumerate(zip(prices, self.have, strict=True)):
            stock = batch.sizes, price, have
            priced = np.argsort(-price / volume)[: np.count_nonzero(price)]
            for kind, kind_dual in enumerate(duals[len(self.demand) :]):
                cost, types = self.cost[stage] * self.kind_cost[kind], priced
                while n := len(types):
                    if time.monotonic() > until:
                        return 0.0
                    value, proven = best_recipe(
                        stock, types, n, batch.capacity, kind, steps, self.scratch
                    )
                    best_ratio = max(best_ratio, (value + 1e-9) / cost if proven else np.inf)
                    if value <= (cost - kind_dual) * (1 + 1e-6) + 1e-6:
                        break
                    used = recipe[:n] > 0
                    self._add_recipe(stage, kind, types[used], recipe[:n][used])
                    # With one stage, more recipes of other types save rounds of the program.
                    if len(prices) > 1 or steps > _QUICK_STEPS:
                        break
                    types = types[~used]
        return float((prices * -np.diff(self.have, axis=0, append=0)).sum() / best_ratio)

    def _add_recipe(self, stage: int, kind: int, types: Ints, counts: Ints) -> None:
        rows = [*self.row[stage, types], len(self.demand) + kind]
        self._add_column(self.cost[stage] * self.kind_cost[kind], rows, [*counts, 1])
        self.columns.append((stage, kind, types, counts))

    def _add_column(self, cost: float, rows: list[int], values: list[int]) -> None:
        self.highs.addCol(cost, 0, np.inf, len(rows), np.array(rows, np.int32), np.array(values))


def _stages(batch: Batch) -> Ints:
    """Return each VM's stage, longest VM first.

    Stages are narrow where run times are far apart or VMs are many, and there are as many as the
    rows allow. With few jobs, each run time is a stage of its own.
    """
    vms, types = batch.longest_first, len(batch.sizes)
    run_s, level = np.unique(-batch.run_s[vms], return_inverse=True)
    volume = np.bincount(level, batch.sizes.sum(1)[batch.type[vms]])
    loss = np.cumsum(np.sqrt((volume + 1e-12) * np.diff(run_s, prepend=run_s[0])))
    levels, type_ = np.divmod(np.unique(level * types + batch.type[vms]), types)
    max_stages = _MAX_STAGES
    while True:
        stage = np.arange(len(run_s))
        if len(run_s) > max_stages:
            stage = np.minimum((loss / loss[-1] * max_stages).astype(np.int64), max_stages - 1)
        if max_stages == 1 or len(np.unique(stage[levels] * types + type_)) <= _MAX_ROWS:
            return np.unique(stage, return_inverse=True)[1][level]
        max_stages = max_stages * 3 // 4
