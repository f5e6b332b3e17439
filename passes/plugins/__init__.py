"""Passes, patterns and dialects from outside the package; docs/reference/plugins.md describes them."""
