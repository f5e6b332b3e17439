"""The report on one compilation, as a page. docs/reports.md describes it."""
