"""The report on one compilation, as a page.

A kernel is bound by the largest of its matrix, vector, DMA, host and synchronisation times, or by latency if none
reaches half of its time. A source line is the innermost frame outside `site-packages`, or else the line of the input.
"""
