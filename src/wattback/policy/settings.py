"""Types for a policy's settings. A policy file is checked against them."""

from typing import Annotated

from pydantic import Field

_TOO_LARGE = 1e12

Number = Annotated[float, Field(allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, lt=_TOO_LARGE)]
Positive = Annotated[float, Field(gt=0, lt=_TOO_LARGE)]
WholeNumber = Annotated[int, Field(ge=0, lt=_TOO_LARGE)]
