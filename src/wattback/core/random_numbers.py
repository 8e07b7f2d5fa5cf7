"""Random numbers for compiled code, whose state is one integer that lives in the caller's array."""

from typing import Any

import numpy as np

from wattback.core.arrays import Ints
from wattback.core.jit import inner

# SplitMix64's state advances by this for each number. It is 2**64 over the golden ratio.
SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)


@inner
def splitmix64(state: Any) -> Any:
    """Return 64 random bits for a `uint64` state.

    This is the output function of SplitMix64: Steele, Lea and Flood, "Fast splittable pseudorandom
    number generators" (2014), doi:10.1145/2660193.2660195. Nearby states give unrelated bits, so it
    also turns a seed into the start of a stream.
    """
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inner
def quick_uniform(state: Ints) -> float:
    """Return a number strictly between 0 and 1, and advance the generator in `state[0]`.

    It is the top 31 bits of a linear congruential generator. That is enough to vary a search, but
    streams from nearby seeds are related: use `splitmix64` for anything that is averaged.
    """
    state[0] = np.int64(np.uint64(state[0]) * np.uint64(6364136223846793005) + np.uint64(1))
    return float(((state[0] >> 33) & 0x7FFFFFFF) + 0.5) / 2.0**31
