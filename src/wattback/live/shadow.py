"""Shadow mode: the real cluster's jobs, on nodes whose state is imagined. It never acts."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

from wattback.core.arrays import Ints
from wattback.live.adapter import Action, Node, Observation, Service, Verb
from wattback.policy.view import Power, Site


@dataclass
class Shadow:
    """What the actions so far would have done to each node, by name."""

    power: dict[str, tuple[Power, float]] = field(default_factory=dict)  # not on, and since when
    quarantined: dict[str, float] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)
    late: dict[str, float] = field(default_factory=dict)  # woken by a job: when last really busy
    looked_s: float = inf

    def act(self, action: Action, now_s: float) -> Mapping[str, str]:
        for name in action.nodes:
            if action.verb in {Verb.SLEEP, Verb.WAKE}:
                state = Power.STOPPING if action.verb == Verb.SLEEP else Power.STARTING
                self.power[name] = state, now_s
            elif action.verb == Verb.LIFT:
                self.quarantined.pop(name, None)
            elif action.until_s is not None:
                self.quarantined[name] = action.until_s
            elif action.weight is not None:
                self.weights[name] = action.weight
        return {}

    def imagine(self, real: Observation, site: Site, pool: Ints, now_s: float) -> Observation:
        """Work on a node that would be off moves to an idle one of its pool, or else wakes it."""
        nodes = [self._alone(node, n, site, now_s) for n, node in enumerate(real.nodes)]
        idle: dict[int, deque[int]] = defaultdict(deque)
        for n, node in enumerate(nodes):
            if (node.power, node.service) == (Power.ON, Service.FREE) and not self._used(node):
                idle[pool[n]].append(n)
        for n, node in enumerate(nodes):
            if not (node.marked and self._used(node)) or node.name in self.late:
                continue
            if idle[pool[n]]:
                other = idle[pool[n]].popleft()
                nodes[other] = nodes[other]._replace(held=node.held, idle_since_s=node.idle_since_s)
                nodes[n] = node._replace(held=0.0)
                continue
            if node.power != Power.STARTING:
                stopped_s = self.power[node.name][1] + site.stop_s[n]
                self.power[node.name] = Power.STARTING, max(now_s, stopped_s)
            self.late[node.name] = now_s
            nodes[n] = node._replace(power=Power.STARTING, held=node.held or 1.0)
        self.looked_s = now_s
        return replace(real, nodes=nodes)

    def _used(self, node: Node) -> bool:
        return node.held > 0 or node.idle_since_s > self.looked_s

    def _alone(self, node: Node, n: int, site: Site, now_s: float) -> Node:
        name = node.name
        if name in self.weights:
            node = node._replace(weight=self.weights[name])
        if node.power != Power.ON or node.service != Service.FREE:
            self.power.pop(name, None)
            self.late.pop(name, None)
            # What the site itself has switched off is no saving of ours.
            return node._replace(service=node.service or Service.EXCLUDED, marked=False)
        if name in self.quarantined:
            until_s = self.quarantined[name]
            node = node._replace(service=Service.QUARANTINED, quarantined_until_s=until_s)
        if name in self.power:
            state, since_s = self.power[name]
            if state == Power.STOPPING and now_s >= since_s + site.stop_s[n]:
                state = Power.OFF
            if state == Power.STARTING and now_s >= since_s + site.boot_s[n]:
                del self.power[name]
            else:
                node = node._replace(power=state, marked=True)
        if name in self.late:
            # Its job would have begun a boot later, and so ended a boot later.
            if node.held:
                self.late[name] = now_s
            elif node.marked or now_s < self.late[name] + site.boot_s[n]:
                node = node._replace(held=1.0)
            else:
                del self.late[name]
        return node
