"""The types of NumPy array that the packages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Records = NDArray[Any]  # a structured array, whose fields its dtype names
Record = Any  # one row of a structured array
