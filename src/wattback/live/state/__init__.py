"""What the loop remembers between cycles, beside the journal, and the file that holds it.

No safety rule needs this state: without it, the policies start afresh. It holds what they have
learnt, the last snapshot, and the nodes that shadow mode imagines.
"""
