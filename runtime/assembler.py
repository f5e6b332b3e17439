"""Converts assembly text to executable images, and back."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..support.errors import Error, Position, nearest
from ..targets.chip import Chip
from ..targets.instruction import Instruction, Label
from ..targets.syntax import KernelText, parse_assembly
from .directives import Header, directives_of
from .encoding import decode, encode
from .image import Image
from .program import ENTRY, BundleChecker, Kernel

_STARTS_AS_ASSEMBLY = re.compile(r"(?:\s|//[^\n]*+)*+(?:kernel\s|\.[a-z])")


def is_assembly(text: str) -> bool:
    return bool(_STARTS_AS_ASSEMBLY.match(text))


def assemble(text: str, file: str = "<assembly>", chip: Chip | None = None, cores: int | None = None) -> Image:
    """Builds an image from assembly text. `chip` and `cores`, if given, override the text's directives."""
    try:
        directives, kernels = parse_assembly(text, file)
        header = Header(directives, chip, cores)
        names = [kernel.name for kernel in kernels]
        for place, kernel in enumerate(kernels):
            if kernel.name in names[:place]:
                raise Error(f"the kernel '{kernel.name}' is defined twice", kernel.position)
            _check(kernel, names, header.chip)
        if ENTRY not in names:
            raise Error(f"there is no kernel '{ENTRY}' to start in", Position(file, 1, 1))
    except Error as error:
        error.quote(file, text)
        raise
    image = header.image(encode([Kernel(k.name, [item for item, _ in k.items]) for k in kernels]))
    lines = {k.name: [str(p) for item, at in k.items if not isinstance(item, Label) for p in at] for k in kernels}
    return replace(image, assembled_from=lines)


def _check(kernel: KernelText, kernel_names: list[str], chip: Chip) -> None:
    labels, checker = list[str](), BundleChecker(chip)
    for item, positions in kernel.items:
        if isinstance(item, Label):
            if item.name in labels:
                raise Error(f"the label '{item.name}' is defined twice", positions[0])
            labels.append(item.name)
    for item, positions in kernel.items:
        if isinstance(item, Label):
            continue
        try:
            checker.check(item)
        except Error as error:
            error.position = positions[0]
            raise
        for instruction, position in zip(item, positions):
            what, known = ("kernel", kernel_names) if instruction.opcode.name == "call" else ("label", labels)
            for target in instruction.operands:
                if isinstance(target, Label) and target.name not in known:
                    raise Error(f"there is no {what} '{target.name}'{nearest(target.name, known)}", position)


def bundle_text(bundle: Sequence[Instruction]) -> str:
    return str(bundle[0]) if len(bundle) == 1 else f"{{ {'; '.join(map(str, bundle))} }}"


def disassemble(image: Image) -> str:
    """Returns assembly text that assembles to the same code, buffers and memory."""
    lines = [*directives_of(image), ""]
    for kernel in decode(image.code):
        lines.append(f"kernel {kernel.name} {{")
        lines += [f"{item.name}:" if isinstance(item, Label) else f"  {bundle_text(item)}" for item in kernel.items]
        lines.append("}\n")
    return "\n".join(lines)
