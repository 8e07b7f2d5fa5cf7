"""A kind of `Observation.doubt` that an adapter can give."""


class SetupFault(str):
    """Why nodes cannot be switched safely. Shadow mode switches none, so it carries on."""

    __slots__ = ()
