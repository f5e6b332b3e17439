"""Places buffers with known lifetimes in one address range."""

from .packer import height, lower_bound, pack
from .problem import Interval
