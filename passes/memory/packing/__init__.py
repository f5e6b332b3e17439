"""Places buffers with known lifetimes in one address range.

Inside the compiler the search never reads the clock, so builds are reproducible.
"""

from .packer import height, lower_bound, pack
from .problem import Interval
