"""The compiled generators, against published values and Python's own integers."""

import numpy as np

from wattback.core.jit import jit
from wattback.core.random_numbers import SPLITMIX_STEP, quick_uniform, splitmix64


@jit
def first_numbers(bits, uniforms, state):
    for i in range(len(bits)):
        bits[i] = splitmix64(np.uint64(i + 1) * SPLITMIX_STEP)
        uniforms[i] = quick_uniform(state)


def test_the_streams_are_the_standard_ones():
    bits, uniforms = np.zeros(3, np.uint64), np.zeros(3)
    first_numbers(bits, uniforms, np.array([7]))
    # The reference splitmix64.c gives these from the seed 0.
    assert bits.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    state = 7
    for uniform in uniforms:
        state = (state * 6364136223846793005 + 1) % 2**64
        assert uniform == ((state >> 33) + 0.5) / 2**31
