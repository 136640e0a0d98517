"""One decoding step of a language model with the shape of SmolLM2-135M, on seeded random weights.

The step attends over a fixed cache of 128 positions and stops before the output projection.
The weights need only numpy, so a pack can generate them on the machine that runs it.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

from .workload import Array, Program, Sample, Shape, Weights, Workload, write_safetensors

LAYERS, WIDTH, HIDDEN, HEADS, HEAD, CACHE = 30, 576, 1536, 9, 64, 128
DYNAMIC = -1  # In a shape: the length of the cache, known only at the call.
SHAPES: dict[str, Shape] = {
    "q": (WIDTH, WIDTH),
    "k": (HEADS, CACHE, HEAD),
    "v": (HEADS, HEAD, CACHE),
    "o": (WIDTH, WIDTH),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}
PARAMETERS = {f"{name}{i}": shape for i in range(LAYERS) for name, shape in SHAPES.items()}

MULTIPLY_ADD = "%m = arith.mulf %a0, %a1 : f32 %r = arith.addf %m, %acc : f32"
OVER_ROOT_OF_MEAN = (
    "%m = arith.divf %a1, %width : f32 %s = math.rsqrt %m : f32 %r = arith.mulf %a0, %s : f32"
)
SWIGLU = (
    "%n = arith.negf %a0 : f32 %e = math.exp %n : f32 %d = arith.addf %e, %one : f32 "
    "%g = arith.divf %a0, %d : f32 %r = arith.mulf %g, %a1 : f32"
)


def tensor(shape: Shape) -> str:
    return "tensor<" + "".join("?x" if n == DYNAMIC else f"{n}x" for n in shape) + "f32>"


class Emitter:
    """Emits linalg ops. A value is represented by its SSA name, and `shapes` records its shape."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.shapes: dict[str, Shape] = {"%x": (WIDTH,)}
        self.length: str | None = None  # The SSA name of the cache length in use, if dynamic.

    def emit(self, op: str, shape: Shape) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {op}")
        self.shapes[name] = shape
        return name

    def empty(self, shape: Shape) -> str:
        sizes = self.length if DYNAMIC in shape else ""
        return self.emit(f"tensor.empty({sizes}) : {tensor(shape)}", shape)

    def in_use(self, cache: str, axis: int) -> str:
        if not self.length:
            return cache
        whole = self.shapes[cache]
        shape = (*whole[:axis], DYNAMIC, *whole[axis + 1 :])
        sizes = ", ".join(self.length if n == DYNAMIC else str(n) for n in shape)
        part = f"{cache}[0, 0, 0] [{sizes}] [1, 1, 1] : {tensor(whole)} to {tensor(shape)}"
        return self.emit(f"tensor.extract_slice {part}", shape)

    def generic(self, spec: str, body: str, *args: str) -> str:
        """`spec` is an einsum equation. `body` computes %r from %a0, %a1 and accumulator %acc."""
        ins, out = spec.split("->")
        terms = ins.split(",")
        sizes: dict[str, int] = {}
        for term, arg in zip(terms, args, strict=True):
            sizes.update(zip(term, self.shapes[arg], strict=True))
        dims = list(out) + [d for d in sizes if d not in out]
        shape = tuple(sizes[d] for d in out)
        kind = tensor(shape)
        init = self.empty(shape)
        init = self.emit(f"linalg.fill ins(%zero : f32) outs({init} : {kind}) -> {kind}", shape)
        maps = [f"affine_map<({', '.join(dims)}) -> ({', '.join(t)})>" for t in [*terms, out]]
        loops = ", ".join('"parallel"' if d in out else '"reduction"' for d in dims)
        types = ", ".join(tensor(self.shapes[arg]) for arg in args)
        block = "".join(f"%a{i}: f32, " for i in range(len(args)))
        return self.emit(
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], iterator_types = [{loops}]}} "
            f"ins({', '.join(args)} : {types}) outs({init} : {kind}) "
            f"{{ ^bb0({block}%acc: f32): {body} linalg.yield %r : f32 }} -> {kind}",
            shape,
        )

    def dot(self, spec: str, a: str, b: str) -> str:
        return self.generic(spec, MULTIPLY_ADD, a, b)

    def project(self, matrix: str, vector: str) -> str:
        return self.dot("ij,j->i", matrix, vector)

    def add(self, a: str, b: str) -> str:
        return self.generic("i,i->i", "%r = arith.addf %a0, %a1 : f32", a, b)

    def norm(self, x: str) -> str:
        return self.generic("i,->i", OVER_ROOT_OF_MEAN, x, self.dot("i,i->", x, x))

    def softmax(self, x: str) -> str:
        shape = self.shapes[x]
        kind = tensor(shape)
        out = self.empty(shape)
        operands = f"ins({x} : {kind}) outs({out} : {kind})"
        return self.emit(f"linalg.softmax dimension(1) {operands} -> {kind}", shape)

    def attend(self, q: str, k: str, v: str) -> str:
        k, v = self.in_use(k, 1), self.in_use(v, 2)
        flat, heads = tensor((WIDTH,)), tensor((HEADS, HEAD))
        split = f"{q} [[0, 1]] output_shape [{HEADS}, {HEAD}] : {flat} into {heads}"
        q = self.emit(f"tensor.expand_shape {split}", (HEADS, HEAD))
        mixed = self.dot("hdp,hp->hd", v, self.softmax(self.dot("hpd,hd->hp", k, q)))
        return self.emit(f"tensor.collapse_shape {mixed} [[0, 1]] : {heads} into {flat}", (WIDTH,))

    def layer(self, x: str, index: int) -> str:
        w = {
            name: self.emit(f"util.global.load @{name}{index} : {tensor(shape)}", shape)
            for name, shape in SHAPES.items()
        }
        attended = self.attend(self.project(w["q"], self.norm(x)), w["k"], w["v"])
        x = self.add(x, self.project(w["o"], attended))
        h = self.norm(x)
        gated = self.generic("i,i->i", SWIGLU, self.project(w["gate"], h), self.project(w["up"], h))
        return self.add(x, self.project(w["down"], gated))


def source(arguments: str = "", opening: str = "", lengths: Iterable[str] = ()) -> str:
    """The model as MLIR text.

    For a dynamic cache, `lengths` has the SSA name of each layer's cache length. `opening` is the
    MLIR that defines those names, and `arguments` declares any function arguments that it uses.
    """
    emitter = Emitter()
    x = "%x"
    kind = tensor((WIDTH,))
    remaining = iter(lengths)
    for index in range(LAYERS):
        emitter.length = next(remaining, None)
        x = emitter.layer(x, index)
    lines = [
        f'util.global private @{name} = #flow.parameter.named<"model"::"{name}"> : {tensor(shape)}'
        for name, shape in PARAMETERS.items()
    ]
    lines.append(f"func.func @main(%x: {kind}{arguments}) -> {kind} {{")
    for name, value in {"zero": 0, "one": 1, "width": WIDTH}.items():
        lines.append(f"  %{name} = arith.constant {value:.1f} : f32")
    return "\n".join([*lines, opening, *emitter.lines, f"  return {x} : {kind}", "}\n"])


def layers() -> Iterator[dict[str, Array]]:
    rng = np.random.default_rng(0)
    for _ in range(LAYERS):
        yield {
            name: rng.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
            for name, shape in SHAPES.items()
        }


def write_weights(file: Path) -> None:
    write_safetensors(file, PARAMETERS, (w for layer in layers() for w in layer.values()))


def step(x: Array, weights: Iterable[dict[str, Array]], length: int = CACHE) -> Array:
    y = x.astype(np.float64)
    for w in weights:
        k, v = w["k"][:, :length], w["v"][:, :, :length]
        q = (w["q"] @ (y / np.sqrt(np.mean(y * y)))).reshape(HEADS, HEAD)
        p = np.exp(np.einsum("hpd,hd->hp", k, q))
        y = y + w["o"] @ np.einsum("hdp,hp->hd", v, p / p.sum(1, keepdims=True)).ravel()
        h = y / np.sqrt(np.mean(y * y))
        gate = w["gate"] @ h
        y = y + w["down"] @ (gate / (1 + np.exp(-gate)) * (w["up"] @ h))
    return y.astype(np.float32)


def sample(rng: Generator) -> Sample:
    x = rng.standard_normal(WIDTH, np.float32)
    return [x], step(x, layers())


WORKLOAD = Workload(
    "decode",
    Program("decode", lambda file, _target: file.write_text(source())),
    sample,
    Weights("decode.safetensors", write_weights),
    threshold=1e-3,
)
