"""The one model of time and VMEM, by which the passes choose.

No plan travels between passes, so each derives a kernel's plan from the IR that it is given. Before planning, every
array is taken to be in HBM. The prices of lowerings do not foresee `xla-arrange`, so they overstate forms whose last
dimension is narrow.
"""
