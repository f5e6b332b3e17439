"""Places buffers in HBM."""

from collections import defaultdict
from collections.abc import Container, Mapping

from ...analysis.aliasing import Buffer, Liveness, overwritable
from ...dialects import tpu
from .chains import Chain, Chains
from .occupancy import Occupancy
from .packing import Interval, height, pack
from .xla_sharing import lodgers, xla_overwrites


class HbmPlan:
    """Arguments, results and constants lie side by side, and the temporaries are packed above them.

    With `reuse`, a result takes the place of a donated argument, a kernel's output that of an input which it is the
    last to read, and temporaries borrow the places of results that are not made yet and of spent donated arguments.
    """

    def __init__(
        self,
        liveness: Liveness,
        kernels: Mapping[str, tpu.KernelOp],
        reuse: bool,
        elsewhere: Container[Buffer] = (),
        space: str = "hbm",
        as_xla: bool = False,
    ) -> None:
        """Plans one memory. With "host" as the space, it lays out host memory in the same way."""
        self.liveness = liveness
        self.buffers = [b for b in liveness.buffers if (b.space or "hbm") == space and b not in elsewhere]
        self.chains = Chains(self.buffers)
        if reuse:
            pairs = overwritable(liveness, kernels, in_vmem=False)
            self._join_chains([pair for pair in pairs if not as_xla or xla_overwrites(*pair, kernels)])
        self.offsets: dict[Buffer, int] = {}
        self.fixed: list[Buffer] = []
        """The arguments, results and constants that have a place of their own."""
        self.fixed_bytes, lasting = 0, list[list[int]]()
        for role in ("argument", "result", "constant"):
            for buffer in liveness.results if role == "result" else self.buffers:
                if buffer.role == role and buffer not in self.offsets and buffer in self.chains:
                    self._place(self.chains[buffer], self.fixed_bytes)
                    for member in self.chains[buffer]:
                        span = [*liveness.reserved(member)]
                        if lasting and lasting[-1][:2] == span and sum(lasting[-1][2:]) == self.fixed_bytes:
                            lasting[-1][3] += buffer.bytes  # a model's weights make one entry
                        else:
                            lasting.append([*span, self.fixed_bytes, buffer.bytes])
                    self.fixed.append(buffer)
                    self.fixed_bytes += buffer.bytes
        self.packed = [chain for chain in self.chains.distinct() if chain[0] not in self.offsets]
        if reuse and as_xla:
            for chain, host in lodgers(liveness, [self.chains[buffer] for buffer in self.fixed], self.packed):
                self._place(chain, self.offsets[host[0]])
        elif reuse:
            self._borrow(lasting)
        self.packed = [chain for chain in self.packed if chain[0] not in self.offsets]
        self.intervals = list(map(_interval, self.packed))
        """The lifetimes and sizes of the temporaries that need HBM of their own."""

    def _join_chains(self, pairs: list[tuple[Buffer, Buffer]]) -> None:
        join = self.chains.join
        for old, new in pairs:
            if old.is_donated and new.is_result:
                join(old, new)
        spent: dict[int, list[Buffer]] = defaultdict(list)
        for buffer in sorted(self.buffers, key=lambda buffer: -buffer.end):
            if buffer.is_donated and not buffer.is_result and self.chains[buffer][-1] is buffer:
                spent[buffer.bytes].append(buffer)
        for new in self.buffers:
            donors = spent[new.bytes]
            if new.role == "result" and self.chains[new][0] is new and donors and donors[-1].end <= new.start:
                join(donors.pop(), new)
        for old, new in pairs:
            if old.role == "temporary":
                join(old, new)

    def _place(self, chain: Chain, offset: int) -> None:
        self.offsets.update(dict.fromkeys(chain, offset))

    def _borrow(self, taken: list[list[int]]) -> None:
        lasting = Occupancy()
        for entry in taken:
            lasting.add(*entry)
        for chain in sorted(self.packed, key=lambda chain: -chain[0].bytes):
            start, end, size = _interval(chain)
            if size and (offset := lasting.lowest(start, end, size, self.fixed_bytes)) is not None:
                lasting.add(start, end, offset, size)
                self._place(chain, offset)

    def pack(self) -> int:
        """Places the temporaries, and returns the bytes that the program needs."""
        offsets = pack(self.intervals)
        for chain, offset in zip(self.packed, offsets):
            self._place(chain, self.fixed_bytes + offset)
        return self.fixed_bytes + height(self.intervals, offsets)

    def peak(self) -> tuple[int, int]:
        """Returns the most bytes of packed temporaries that are live at once, and how often that peak occurs."""
        load = self.liveness.load(self.intervals)
        return int(load.max()), int((load == load.max()).sum())

    def busiest_time(self) -> int:
        """Returns the time at which the packed temporaries are largest, or all the buffers if there are none."""
        intervals = self.intervals or [(*self.liveness.reserved(b), b.bytes) for b in self.buffers]
        return int(self.liveness.load(intervals).argmax())


def _interval(chain: Chain) -> Interval:
    return chain[0].start, chain[-1].end, chain[0].bytes
