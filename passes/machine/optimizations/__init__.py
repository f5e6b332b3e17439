"""Passes that improve machine code before it is scheduled.

The savings in their remarks are static estimates, in which copies take no time. One can be negative where a pass
prepares for a later one.
"""
