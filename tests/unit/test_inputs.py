"""Programs in the forms that people have them in."""

import codecs
import gzip
import importlib.util
import io
import zipfile

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.frontend import decoding
from tpu_opt.frontend.stablehlo import binary

PROGRAMS = {
    "stablehlo": """// café
func.func @"größe"(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = stablehlo.constant dense<[1.5, -2.0]> : tensor<2xf32>  // a comment
  %y = stablehlo.multiply %x, %c : tensor<2xf32>
  return %y : tensor<2xf32>
}
""",
    "hlo": """// café
größe {
  x = f32[2] parameter(0), metadata={op_name="größe"}
  c = f32[2] constant({1.5, /* a comment */ -2})  // another
  ROOT é = f32[2] multiply(x, c)
}
""",
    "xla": """// café
func.func @"größe"(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = xla.constant dense<[1.5, -2.0]> : tensor<2xf32>
  %y = xla.multiply %x, %c : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
""",
}
SAVED = {
    "utf-8": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no last newline": lambda text: text.strip().encode(),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "marked big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "marked utf-8": lambda text: text.encode("utf-8-sig"),
}
X = np.float32([2, 3])
BYTECODE = b"ML\xefR\x0dStableHLO_v1.0.0\x00"
PROTOBUF = b"\x0a\x01m\x12\x04main\x1a\x7f"


@pytest.mark.parametrize("language", PROGRAMS)
@pytest.mark.parametrize("saved", SAVED)
def test_every_way_of_saving_gives_the_same_values(language, saved, tmp_path):
    path = tmp_path / "modèle 模型"
    path.write_bytes(SAVED[saved](PROGRAMS[language]))
    assert api.interpret(path, X)[0].tolist() == [3, -6]


@pytest.mark.parametrize("language", PROGRAMS)
@pytest.mark.parametrize("saved", ["crlf", "powershell", "gzip"])
def test_errors_keep_their_line(language, saved):
    text = PROGRAMS[language].replace("multiply", "multiplyy")
    with pytest.raises(api.Error) as caught:
        api.interpret(SAVED[saved](text), X)
    assert "multiplyy" in text.split("\n")[caught.value.position.line - 1]
    assert "multiplyy" in caught.value.source_line


@pytest.mark.parametrize("language", PROGRAMS)
def test_truncated_text_is_a_located_error(language):
    text = PROGRAMS[language].rstrip()
    for end in range(len(text)):
        with pytest.raises(api.Error) as caught:
            api.interpret(text[:end].encode(), X)
        assert caught.value.position, text[:end]


def test_a_syntax_error_names_what_can_be_typed():
    with pytest.raises(api.Error, match=r"(?m)unexpected 'tensor'; expected ':'$"):
        api.interpret('func.func @main(%x: tensor<f32>) { %y = "stablehlo.abs"(%x) {} tensor<f32> }', X)


def zipped():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("model.hlo", PROGRAMS["hlo"])
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no program"),
        (gzip.compress(PROGRAMS["hlo"].encode())[:-9], "gzip file is damaged"),
        (PROGRAMS["hlo"].encode("utf-16")[:-1], "UTF-16 text is damaged"),
        (zipped(), "this is a zip file"),
        (b"HloModule m\nab\0", ":2:3: error: the file has a NUL byte"),
        (PROGRAMS["hlo"].encode("cp1252"), ":1:7: error: the file is not UTF-8 text: it has the byte 0xE9"),
        ("HloModule m".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("HloModule m".encode("utf-32"), "it is UTF-32"),
        (b"HloModule \x1b[1;32mm\x1b[0m", ":1:11: error: the file has a terminal's colour codes"),
        (b"HloModule m\r\n\x1a", ":2:1: error: the file has a Ctrl-Z"),
        ("// a\n".encode("utf-8-sig") * 2, ":1:5: error: the file has a byte-order mark after this line"),
    ],
    ids=["empty", "gzip", "utf-16", "zip", "nul", "cp1252", "unmarked", "utf-32", "colours", "ctrl-z", "joined"],
)
def test_unreadable_files_name_their_cause(content, message):
    with pytest.raises(api.Error, match=message):
        api.interpret(content)


def test_gzip_has_a_limit(monkeypatch):
    content = PROGRAMS["hlo"].encode()
    monkeypatch.setattr(decoding, "MOST_UNPACKED_BYTES", len(content))
    assert api.interpret(gzip.compress(content), X)[0].tolist() == [3, -6]
    with pytest.raises(api.Error, match="unpacks to more than the limit"):
        api.interpret(gzip.compress(content + b" "), X)


def test_a_small_gzip_file_cannot_fill_memory(monkeypatch):
    monkeypatch.setattr(decoding, "ALWAYS_UNPACKED_BYTES", 1 << 16)
    noise = np.random.default_rng(0).bytes(1 << 16).hex()
    assert api.interpret(gzip.compress(f"// {noise}\n{PROGRAMS['hlo']}".encode()), X)[0].tolist() == [3, -6]
    with pytest.raises(api.Error, match="more than the limit of 65,536"):
        api.interpret(gzip.compress(b" " * len(noise) + PROGRAMS["hlo"].encode()), X)


def test_a_string_may_keep_the_mark_and_the_line_ends_of_its_file():
    assert api.interpret("\ufeff" + PROGRAMS["hlo"].replace("\n", "\r\n"), X)[0].tolist() == [3, -6]


def wrapped(message):
    return bytes([0x0A, len(message)]) + message


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (BYTECODE, "MLIR bytecode"),
        (PROTOBUF, "an HLO protobuf"),
        (wrapped(PROTOBUF), "an HLO protobuf"),
        (wrapped(wrapped(PROTOBUF)) + b"\x12\x00", "an HLO protobuf"),
    ],
    ids=["bytecode", "module", "dump", "snapshot"],
)
def test_binary_forms_are_named_without_jaxlib(content, name, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(api.Error, match=f"this is {name}, and reading that needs jaxlib"):
        api.interpret(content)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
@pytest.mark.slow
def test_binary_forms_are_read_through_jaxlib(monkeypatch):
    for name, value in binary.OFFLINE.items():
        monkeypatch.setenv(name, value)
    import jax

    table = np.arange(40, dtype=np.float32)  # long enough for XLA's printer to leave it out by default
    function = jax.jit(lambda x: x[:, None] * table)
    lowered, exported, bytecode = function.lower(X), jax.export.export(function)(X), io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(bytecode)
    protobuf = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    for source in (lowered, exported, exported.mlir_module_serialized, bytecode.getvalue(), protobuf):
        np.testing.assert_array_equal(api.interpret(source, X)[0], np.outer(X, table))
    for damaged in (BYTECODE, PROTOBUF):
        with pytest.raises(api.Error, match="jaxlib cannot read"):
            api.interpret(damaged)
