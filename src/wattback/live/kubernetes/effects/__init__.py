"""Kubernetes' handler for each effect: a function for each of its verbs.

Such a function checks the nodes again, acts on those that are still eligible, and returns each of
the others with the cause. It may raise `ApiError`.
"""

from collections.abc import Callable, Mapping

from wattback.live.adapter import Action, Verb
from wattback.live.kubernetes.editor import Editor
from wattback.live.kubernetes.effects import hold, order, switch

HANDLERS: Mapping[Verb, Callable[[Editor, Action], dict[str, str]]] = {
    Verb.SLEEP: switch.sleep,
    Verb.WAKE: switch.wake,
    Verb.FINISH: switch.finish,
    Verb.QUARANTINE: hold.quarantine,
    Verb.LIFT: hold.lift,
    Verb.WEIGH: order.set_weight,
}
