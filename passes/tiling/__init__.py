"""Turns fusions into kernels.

Windows and scratch blocks have exact sizes, but temporaries depend on the layouts that the code generator picks. So the
search for a tile leaves some VMEM free, and `passes/fitting.py` then learns the real figure. The room for spills is a
rule and not a proof: a kernel that still overruns its arena is a located error.
"""
