"""The replay's event kernel, compiled by Numba.

Start with `records`, which says what the arrays hold, and `events`, which is the loop. Throughout,
`j` is a row of `sim.tasks`, `n` of `sim.nodes`, `z` of `sim.zones` and `p` of `sim.allocations`.
"""
