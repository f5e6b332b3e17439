"""The passes that give every value a buffer.

They never move an argument, a result or a constant out of HBM, and never split an op to make its arrays smaller. A
recomputed value is the same bit for bit. One that was updated in place, or that comes from a loop or the host, is not
recomputed.
"""
