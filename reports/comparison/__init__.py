"""Two reports side by side, matched by source.

Reports hold no Python text, so a line that is inserted beside one with the same ops and shapes may be taken for it.
"""
