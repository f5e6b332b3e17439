"""Chooses for the whole graph how the dimensions of each value are ordered, cut and joined.

Prices inside a loop count once for each trip. A proposal must save a share of a launch, so small programs stay as they
are written.
"""
