"""Random machine code: nested loops, branches, recurrences through registers and memory, and matrix units."""

import random

ARRAYS, ARRAY_ROWS, ROW = 3, 512, 512
ARRAY_BYTES = ARRAY_ROWS * ROW
MEMORY_BYTES = ARRAYS * ARRAY_BYTES


class RandomCode:
    """`text` is a module that reads its argument into VMEM, works on it there, and gives all of it back."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.lines, self.count = [], 0
        self.mxus = rng.choice([1, 2, 4])
        self.emit(f"dma hbm[0], vmem[0], #0, #{MEMORY_BYTES}", "dmawait #0")
        self.variables = [self.new("v", f"vld [{n * ROW}]") for n in range(rng.randint(1, 3))]
        words = [self.new("s", "vtos " + self.new("v", f"vld [{n * ROW}]")) for n in range(3)]
        self.unknowns = [self.new("s", f"sand {word}, #7") for word in words]
        for _ in range(rng.randint(1, 3)):
            self.loop(list(self.variables), [], 1)
        self.emit(*(f"vst {variable}, [{8 * n * ROW}]" for n, variable in enumerate(self.variables)))
        self.emit(f"dma vmem[0], hbm[{MEMORY_BYTES}], #0, #{MEMORY_BYTES}", "dmawait #0", "halt")
        chip = {
            "mxus": self.mxus,
            "matrix_registers": self.mxus * rng.choice([3, 8, 8]),
            "vector_registers": rng.choice([8, 16, 64, 64]),
            "scalar_registers": rng.choice([12, 32]),
            "scalar_slots": rng.choice([1, 2, 2]),
            "vector_slots": rng.choice([1, 4]),
            "branch_cycles": rng.choice([1, 4, 4]),
            "xlu_latency": rng.choice([16, 128]),
        }
        array = f"tensor<{MEMORY_BYTES // 4}xi32, #tpu.storage<hbm at"
        target = ", ".join(f"{key} = {value}" for key, value in chip.items())
        self.text = "\n".join(
            [
                f'builtin.module attributes {{tpu.target = #tpu.target<"v5e", {target}>}} {{',
                f"%in = tpu.buffer role = argument : {array} 0>>",
                f"%out = tpu.buffer role = result : {array} {MEMORY_BYTES}>>",
                f"tpu.code @main vmem = [{MEMORY_BYTES}, 8000000], smem = [0, 4096] {{",
                *(f"  tpu.{line}" for line in self.lines),
                "}}",
            ]
        )

    def emit(self, *lines):
        self.lines += lines

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def new(self, file, operation, suffix=""):
        self.emit(f"{operation} -> {(name := self.fresh(f'%{file}') + suffix)}")
        return name

    def address(self, counters):
        """Counters stay below 16, so this stays inside its array."""
        rng, start = self.rng, self.rng.randrange(ARRAYS) * ARRAY_BYTES
        terms = [str(start + rng.choice([0, 0, 8, 8, 16, 24, 3]) * ROW)]
        if len(counters) > 1 and rng.random() < 0.5:
            terms.append(self.new("a", f"lea [{rng.choice(counters)}*{8 * ROW}]"))
        if counters and rng.random() < 0.9:
            index = counters[-1]
            if rng.random() < 0.15:
                index = self.new("s", rng.choice([f"sadd {index}, #1", f"smul {index}, #2", f"sand {index}, #1"]))
            terms.append(f"{index}*{8 * ROW}")
        return f"[{'+'.join(terms)}{f' in {start}:{start + ARRAY_BYTES}' * (rng.random() < 0.97)}]"

    def loop(self, values, counters, depth):
        rng, top = self.rng, self.fresh("@loop")
        last = rng.choice([*self.unknowns, *(f"#{n}" for n in (0, 1, 2, 3, 5, 6, 7, 11, 12))])
        counter = self.new("s", f"smov #{rng.choice([0, 0, 0, 1])}")
        self.emit(f"label {top}")
        self.statements(list(values), [*counters, counter], depth)
        step, test = f"sadd {counter}, #{rng.choice([1, 1, 2])} -> {counter}", self.fresh("%p")
        self.emit(*rng.sample([step, f"plt {counter}, {last} -> {test}"], 2), f"jump {top} if {test}")

    def branch(self, values, counters, depth):
        rng, skip, end = self.rng, self.fresh("@skip"), self.fresh("@end")
        less = self.new("s", f"slt {rng.choice(counters + self.unknowns)}, #{rng.randint(1, 6)}")
        test = self.new("p", f"{rng.choice(['peq', 'pne'])} {less}, #0")
        self.emit(f"jump {skip} if {test}")
        self.statements(list(values), counters, depth, 4)
        if rng.random() < 0.5:
            return self.emit(f"label {skip}")
        self.emit(f"jump {end}", f"label {skip}")
        self.statements(list(values), counters, depth, 4)
        return self.emit(f"label {end}")

    def product(self, values):
        unit = f".{self.rng.randrange(self.mxus)}"
        tiles = [self.new("m", "mclear", unit) for _ in range(3)]
        for tile in tiles[:2]:
            small = self.new("v", "vitof " + self.new("v", f"vand {self.rng.choice(values)}, #7"))
            self.emit(f"mpush {small}, #0 -> {tile}", f"mpush {small}, #8 -> {tile}")
        self.emit(f"matmul.acc {tiles[0]}, {tiles[1]}, #{self.rng.choice([8, 64])} -> {tiles[2]}")
        return self.new("v", f"mpop {tiles[2]}, #0")

    def statements(self, values, counters, depth, most=24):
        rng = self.rng
        nests = depth < 3 and rng.random() < 0.35
        values.append(self.new("v", f"vld {self.address(counters)}"))
        for _ in range(rng.randint(1, most)):
            x, y = rng.choice(values[-3:]), rng.choice(values)
            kinds = {"load": 4, "op": 8, "store": 2, "assign": 1, "unit": 2, "scalar": 1, "matmul": 0.4}
            kinds |= {"loop": 2, "branch": 3} if nests else {}
            match rng.choices(list(kinds), list(kinds.values()))[0]:
                case "load":
                    values.append(self.new("v", f"vld {self.address(counters)}"))
                case "op":
                    values.append(self.new("v", f"{rng.choice(['vaddi', 'vxor', 'vsubi', 'vmuli'])} {x}, {y}"))
                case "store":
                    self.emit(f"vst {x}, {self.address(counters)}{rng.choice(['', '', '', ', #1, #3'])}")
                case "assign":
                    variable = rng.choice(self.variables)
                    total = self.new("v", f"vaddi {variable}, {x}")
                    self.emit(f"vmov {total} -> {variable}")
                case "unit":
                    values.append(self.new("v", rng.choice([f"vrot.lane {x}, #3", f"vrcp {x}"])))
                case "scalar":
                    values.append(self.new("v", f"vaddi {x}, {rng.choice(counters)}"))
                case "matmul":
                    values.append(self.product(values))
                case "loop":
                    self.loop(values, counters, depth + 1)
                case _:
                    self.branch(values, counters, depth + 1)
        last = self.new("v", f"vxor {values[-1]}, {rng.choice(values)}")
        self.emit(f"vst {last}, {self.address(counters)}")
