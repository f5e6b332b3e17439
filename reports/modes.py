"""Says which question a figure answers, and how far such answers were from real chips."""

from typing import Any

from ..support.wording import count_text

MODES = {
    "none": "our best code; --emulate=xla predicts jax.jit on a real chip",
    "xla": "XLA's decisions, to predict jax.jit on a real chip",
}


def error_text(error: dict[str, Any] | None) -> str:
    if error is None:
        return "the error of this mode on this chip was not measured"
    factor, peak = f"a factor of {error['time']:.2f}", error["peak"] and f" and peak HBM by {error['peak']:.2f}"
    if error["kind"] == "pallas":  # their authors fixed the code, so they judge the machine and not the compiler
        programs = count_text(error["programs"], "Pallas program")
        return f"on {programs} timed on this chip, the machine model alone was off by {factor} on average"
    programs = count_text(error["programs"], "program")
    return f"on {programs} timed on this chip, times were off by {factor}{peak or ''} on average"


def mode_text(emulate: str | None, error: dict[str, Any] | None) -> str:
    words = error_text(error)
    return f"{MODES[emulate or 'none']}. {words[0].upper()}{words[1:]}."
