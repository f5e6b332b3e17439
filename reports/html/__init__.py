"""The report on one compilation, as a page."""
