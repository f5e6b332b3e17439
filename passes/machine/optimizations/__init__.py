"""Passes that improve machine code before it is scheduled."""
