"""Lets an estimate skip the steady trips of a loop, whatever is in flight between them.

A *window* is one or more trips, from one backward jump to the same one again. The windows after it must repeat it if:

- at its end the machine has the outlook that it had at its start: the same results, copies and messages are on their
  way, and due in as many cycles (`windows.py`);
- the scalars that differ decide no branch, size or semaphore, and move no copy to another number of granules.

The second is shown by a probe (`probe.py`), which follows how each scalar changes from one window to the next
(`drift.py`), and finds for how many windows that stays so. All but the last of these are skipped: the counters and
the scalars move on, and everything under way becomes later. That changes no figure. The last is simulated, which
computes the scalars that have no formula, and checks the bounds of the addresses that move.

One difference is tolerated. A channel or a link that is never idle ends each window at another fraction of a cycle.
Then the outlooks may differ by one cycle, if the window has at least 2^17 cycles and skipping saves much work. The
total is then off by at most one cycle a window, which is under 0.001%.

`skipper.py` decides which loops to probe, and when.
"""

from .skipper import Skipper
