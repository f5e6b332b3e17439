"""Chooses for the whole graph how the dimensions of each value are ordered, cut and joined."""
