"""Writes the tables of the manual that come from the code. `make docs` runs it, and a test holds them current."""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import Field, fields
from functools import partial
from importlib import import_module
from pathlib import Path

from tpu_opt.api import Options, list_patterns
from tpu_opt.dialects import tpu, xla
from tpu_opt.passes.pipeline.stages import STAGES
from tpu_opt.passes.pipeline.table import PIPELINE, Step
from tpu_opt.passes.registry import PASSES
from tpu_opt.targets.accuracy import ALL, measured_errors
from tpu_opt.targets.chip import chip_names, load_chip
from tpu_opt.targets.isa import OPCODES, OPERAND_KINDS, Opcode
from tpu_opt.tools.common import Parser
from xdsl.ir import Dialect
from xdsl.irdl import VariadicDef

_TABLE = re.compile(r"(<!-- generated: ([\w-]+) -->\n?).*?(<!-- end -->)", re.DOTALL)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _form(opcode: Opcode) -> str:
    operands = list(opcode.operands)
    for place, default in zip(range(-len(opcode.defaults), 0), opcode.defaults):
        operands[place] += f"={default}"
    return f"`{' '.join([opcode.name, ', '.join(operands)]).strip()}{f' -> {opcode.result}' if opcode.result else ''}`"


def _summary(thing: type) -> str:
    """The first sentence of its own docstring."""
    return re.split(r"(?<=[\w`)]\.) (?=[A-Z`])", " ".join((thing.__doc__ or "").split()), maxsplit=1)[0]


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _instructions() -> str:
    def timing(op: Opcode) -> str:
        return f"**Slot `{op.slot}`{f', unit `{op.unit}`' if op.unit else ''}, `{op.latency}`**"

    rows = []
    for heading in dict.fromkeys(map(timing, OPCODES.values())):
        rows += [(heading, ""), *((_form(op), op.meaning) for op in OPCODES.values() if timing(op) == heading)]
    return _table(["Form", "Meaning"], rows)


def _operands() -> str:
    return _table(["Kind", "Takes"], ((f"`{kind}`", meaning) for kind, meaning in OPERAND_KINDS.items()))


def _chips() -> str:
    def cell(key: str, value: object) -> object:
        if key.endswith("_bytes") and isinstance(value, int) and value:
            power = (value.bit_length() - 1) // 10
            return f"{value >> 10 * power} {' KMG'[power]}iB"
        return str(value).lower()

    chips = [vars(load_chip(name)) for name in sorted(chip_names(), key=lambda name: name.lstrip("v"))]
    cells = {key: [cell(key, chip[key]) for chip in chips] for key in chips[0] if key != "name"}
    shared = [key for key, values in cells.items() if len(set(values)) == 1]
    rows = ([f"`{key}`", *values] for key, values in cells.items() if key not in shared)
    table = _table(["Parameter", *(chip["name"] for chip in chips)], rows)
    return table + "\n" + _table(["Parameter", "Every chip"], ([f"`{key}`", cells[key][0]] for key in shared))


def _passes() -> str:
    def table(names: Iterable[str]) -> str:
        return _table(["Pass", "Runs with", "Options", "What it does"], map(row, names))

    def row(name: str) -> list[str]:
        needs = [f"-O{step.level}" * bool(step.level), step.switch] if (step := first.get(name)) else []
        options = (field.name.replace("_", "-") for field in fields(PASSES[name]))
        return [f"`{name}`", _names(filter(None, needs)), _names(options), _summary(PASSES[name])]

    first: dict[str, Step] = {}
    for step in PIPELINE:
        first.setdefault(step.name, step)
    sections = {f"Up to `{stage}`": [name for name in first if first[name].stage == stage] for stage in STAGES[1:]}
    sections["Outside the pipeline"] = [name for name in PASSES if name not in first]
    return "".join(f"\n## {heading}\n\n{table(names)}" for heading, names in sections.items())


def _flags(tool: str) -> str:
    def row(action: argparse.Action) -> list[str]:
        value = "|".join(action.choices or ()) or action.metavar or action.dest.upper()
        values = () if action.nargs == 0 else value if isinstance(value, tuple) else (value,)
        return [f"`{' '.join([action.option_strings[0], *values])}`", action.help or ""]

    shared = {action.option_strings[0] for action in Parser("", "", "")._actions if action.option_strings}
    actions = import_module(f"tpu_opt.tools.{tool}")._parser()._actions
    own = (action for action in actions if action.option_strings and action.option_strings[0] not in shared)
    return _table(["Flag", "Meaning"], (row(action) for action in own if action.help != argparse.SUPPRESS))


def _options() -> str:
    def row(option: Field) -> list[str]:
        default = "" if option.default in (None, ()) else f"`{option.default}`"
        return [f"`{option.name}`", default, _names(option.metadata["choices"]), option.metadata["help"]]

    return _table(["Option", "Default", "Values", "Meaning"], map(row, fields(Options)))


def _errors() -> str:
    found = {(row["kind"], row["family"], row["chip"]): row for row in measured_errors()}
    chips = [ALL, *sorted({chip for *_, chip in found} - {ALL}, key=lambda name: name.removeprefix("v"))]

    def row(kind: str, family: str) -> list[str]:
        cells = (f"{x['time']:.2f} ({x['programs']})" if (x := found.get((kind, family, c))) else "" for c in chips)
        peak = found[kind, family, ALL]["peak"]
        return [
            {"xla": "XLA", "pallas": "Pallas"}[kind],
            family.replace("_", " "),
            *cells,
            f"{peak:.2f}" if peak else "",
        ]

    firsts = (ALL, "fitting", "held out")
    groups = sorted({key[:2] for key in found}, key=lambda key: (key[0] != "xla", key[1] not in firsts, key[1]))
    return _table(["Kind", "Programs", *chips, "Peak HBM"], (row(*group) for group in groups))


def _mean_errors() -> str:
    xla, pallas = (
        next(row for row in measured_errors() if (row["kind"], row["family"], row["chip"]) == (kind, ALL, ALL))
        for kind in ("xla", "pallas")
    )
    return (
        f"{xla['time']:.2f} on {xla['programs']} XLA programs, "
        f"and {pallas['time']:.2f} on {pallas['programs']} Pallas kernels"
    )


def _patterns() -> str:
    return _table(["Family", "Pattern", "Finds"], ((p.family, f"`{p.name}`", p.description) for p in list_patterns()))


def _ops(dialect: Dialect) -> str:
    def row(kind: type[xla.Op]) -> list[str]:
        named = kind.get_irdl_definition().operands
        operands = _names(key + "..." * isinstance(operand, VariadicDef) for key, operand in named)
        return [f"`{kind.name}`", f"`{kind.__name__}`", operands, _names(kind.FIELDS), _summary(kind)]

    kinds = sorted((kind for kind in dialect.operations if issubclass(kind, xla.Op)), key=lambda kind: kind.name)
    return _table(["Op", "Class", "Operands", "Fields", "Note"], map(row, kinds))


def _choices() -> str:
    kinds = (kind for dialect in (xla.XLA, tpu.TPU) for kind in dialect.operations if issubclass(kind, xla.Op))
    found = {(name, field.what) for kind in kinds for name, field in kind.FIELDS.items()}
    rows = ([f"`{name}`", what.removeprefix("one of ")] for name, what in sorted(found) if what.startswith("one of "))
    return _table(["Field", "Values"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "instructions": _instructions,
    "operands": _operands,
    "chips": _chips,
    "errors": _errors,
    "mean-errors": _mean_errors,
    "passes": _passes,
    "options": _options,
    "patterns": _patterns,
    "choices": _choices,
    "xla": partial(_ops, xla.XLA),
    "tpu": partial(_ops, tpu.TPU),
    **{f"tpu-{tool}": partial(_flags, tool) for tool in ("opt", "compile", "run", "sim")},
}


def refreshed(text: str) -> str:
    return _TABLE.sub(lambda match: match[1] + TABLES[match[2]]() + match[3], text)


if __name__ == "__main__":
    docs = Path(__file__).parent
    for page in (docs.parent / "README.md", *docs.rglob("*.md")):
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
