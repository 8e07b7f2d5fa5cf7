"""The columns of `Mirror.table`, which has a row for each node."""

ROOM = 0  # three columns: the CPUs, memory and GPUs that pods may have of it
HELD = 3  # three columns: those that its pods hold
PODS = 6  # how many pods it has, without those of DaemonSets
EMPTY_S = 7  # predicted: when those will have ended [epoch s]
EMPTY_CHANCE = 8  # predicted: the chance that they end within the placement rule's horizon
GROUP = 9  # the group of the newest of them
WEIGHT = 10  # its place in the policies' order of nodes, as the live loop sets it
LOG_WATTS = 11  # the logarithm of its full watts for each CPU; NaN if they are a guess
CURVE = 12  # from here on: its watts at even steps of load
