"""Programs that can be made at any size, to show how compile time grows."""

from tpu_opt import api
from tpu_opt.examples.transformer_block import gelu, layer_norm, softmax
from tpu_opt.frontend.hlo import write_hlo

T = "tensor<128x128xf32>"
DOT = f"contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"


def function(arguments: list[str], lines: list[str], result: str) -> str:
    head = f"func.func @main({', '.join(f'{name}: {T}' for name in arguments)}) -> {T} {{"
    return "\n".join([head, *lines, f"return {result} : {T}", "}"])


def chain(ops: int, steps: list[str]) -> str:
    lines = [f"%{n + 1} = stablehlo.{steps[n % len(steps)].format(f'%{n}')}" for n in range(ops)]
    return function(["%0", "%w"], lines, f"%{ops}")


def deep(ops: int) -> str:
    return chain(ops, [f"dot_general {{}}, %w, {DOT}", f"add {{}}, %w : {T}", f"tanh {{}} : {T}", f"negate {{}} : {T}"])


def elementwise(ops: int) -> str:
    return chain(ops, [f"add {{}}, %w : {T}", f"abs {{}} : {T}", f"multiply {{}}, %w : {T}", f"floor {{}} : {T}"])


def wide(ops: int) -> str:
    """Branches with a weight each, which a tree of additions joins."""
    count, lines = ops // 4, []
    for n in range(count):
        lines += [f"%d{n} = stablehlo.dot_general %x, %w{n}, {DOT}", f"%t{n} = stablehlo.tanh %d{n} : {T}"]
        lines.append(f"%{n} = stablehlo.multiply %t{n}, %x : {T}")
    lines += [f"%{count + n} = stablehlo.add %{2 * n}, %{2 * n + 1} : {T}" for n in range(count - 1)]
    return function(["%x", *(f"%w{n}" for n in range(count))], lines, f"%{2 * count - 2}")


def attention(graph: api.Graph, q: api.Tensor, k: api.Tensor, v: api.Tensor) -> api.Tensor:
    """Each is [batch, tokens, heads, width]. Keys and values may have fewer heads."""
    batch, tokens, heads, width = q.dims

    def by_head(x: api.Tensor) -> api.Tensor:
        shared = x.transpose([0, 2, 1, 3])
        dims = [batch, x.dims[2], heads // x.dims[2], tokens, width]
        return shared.broadcast(dims, [0, 1, 3, 4]).reshape([batch, heads, tokens, width])

    scores = (by_head(q) @ by_head(k).transpose([0, 1, 3, 2])).astype("f32") * width**-0.5
    causal = graph.iota([tokens, tokens], 0) >= graph.iota([tokens, tokens], 1)
    attended = softmax(causal.select(scores, -1e30)).astype("bf16") @ by_head(v)
    return attended.transpose([0, 2, 1, 3]).reshape([batch, tokens, heads * width])


def dense(graph: api.Graph, x: api.Tensor, width: int) -> api.Tensor:
    return x @ graph.argument([x.dims[-1], width], "bf16")


def gpt2() -> str:
    """The sizes of GPT-2 small, on 8 x 1024 tokens, from the embeddings to the logits."""
    graph = api.Graph()
    x = graph.argument([8, 1024, 768], "bf16")

    def biased(x: api.Tensor, width: int) -> api.Tensor:
        return dense(graph, x, width) + graph.argument([width], "bf16")

    def normed(x: api.Tensor) -> api.Tensor:
        return layer_norm(x, graph.argument([768], "bf16")) + graph.argument([768], "bf16")

    for _ in range(12):
        joined = biased(normed(x), 3 * 768)
        heads = (joined.slice_in(2, 768 * n, 768 * (n + 1)).reshape([8, 1024, 12, 64]) for n in range(3))
        x = x + biased(attention(graph, *heads), 768)
        x = x + biased(gelu(biased(normed(x), 3072)), 768)
    return write_hlo(graph.finish(dense(graph, normed(x), 50257)))


def llama(layers: int, tokens: int = 2048) -> str:
    """The sizes of Llama 3 8B, from the embeddings to the last token's logits."""
    graph = api.Graph()
    x = graph.argument([1, tokens, 4096], "bf16")
    cos, sin = (graph.argument([tokens, 1, 64]) for _ in range(2))

    def normed(x: api.Tensor) -> api.Tensor:
        wide = x.astype("f32")
        scale = ((wide * wide).sum(-1, keepdims=True) / 4096 + 1e-5).rsqrt()
        return (wide * scale).astype("bf16") * graph.argument([4096], "bf16")

    def rotated(x: api.Tensor) -> api.Tensor:
        a, b = (x.slice_in(3, start, start + 64).astype("f32") for start in (0, 64))
        return graph.concatenate([a * cos - b * sin, b * cos + a * sin], 3).astype("bf16")

    for _ in range(layers):
        y = normed(x)
        q, k, v = (dense(graph, y, 128 * heads).reshape([1, tokens, heads, 128]) for heads in (32, 8, 8))
        x = x + dense(graph, attention(graph, rotated(q), rotated(k), v), 4096)
        y = normed(x)
        gate = dense(graph, y, 14336)
        x = x + dense(graph, gate * gate.logistic() * dense(graph, y, 14336), 4096)
    return write_hlo(graph.finish(dense(graph, normed(x.slice_in(1, tokens - 1, tokens)), 128256)))


def momentum_step(arguments: int) -> str:
    """Updates many weights, each from a velocity and a gradient of its own."""
    graph, results = api.Graph(), list[api.Tensor]()
    for number in range(arguments // 3):
        weight, velocity, gradient = (graph.argument([1024, 128 << number % 4]) for _ in range(3))
        results += [velocity := 0.9 * velocity + gradient, weight - 0.01 * velocity]
    return write_hlo(graph.finish(*results))


def row_updates(steps: int) -> str:
    """What a Python loop of `x = x.at[i].set(tanh(a[i] + x[i - 1]))` unrolls to."""
    whole, row, lines = f"tensor<{steps}x128xf32>", "tensor<1x128xf32>", list[str]()
    numbers = "update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0]"
    for i, before in enumerate([steps - 1, *range(steps - 1)]):
        lines.append(f"""
            %a{i} = stablehlo.slice %a [{i}:{i + 1}, 0:128] : ({whole}) -> {row}
            %b{i} = stablehlo.slice %x{i} [{before}:{before + 1}, 0:128] : ({whole}) -> {row}
            %c{i} = stablehlo.add %a{i}, %b{i} : {row}
            %d{i} = stablehlo.tanh %c{i} : {row}
            %i{i} = stablehlo.constant dense<{i}> : tensor<1xi32>
            %x{i + 1} = "stablehlo.scatter"(%x{i}, %i{i}, %d{i})
                <{{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}> ({{
                ^bb0(%old: tensor<f32>, %new: tensor<f32>):
                stablehlo.return %new : tensor<f32>
            }}) : ({whole}, tensor<1xi32>, {row}) -> {whole}""")
    return f"func.func @main(%a: {whole}, %x0: {whole}) -> {whole} {{{''.join(lines)}\nreturn %x{steps} : {whole}\n}}"
