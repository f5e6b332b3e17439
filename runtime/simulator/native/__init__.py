"""Runs the timing engine, which is written in a small part of Python, as machine code."""

from .calling import NativeFunction
