"""The command-line tools: thin shells over `api`."""

import gc

from ..support.collector import rare_garbage_collection

with rare_garbage_collection():  # these imports are most of a short command's time
    from . import common

    gc.freeze()  # what they made stays, so no collection needs to walk it
