"""Merges independent ONNX cases into one model, since starting the compiler costs the most."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import onnx

from .batches import Case

_PREFIX = re.compile(r"\bcase(\d+)_")


def grouped(cases: Iterable[Case], size: int) -> Iterator[list[Case]]:
    """Lists of at most `size` cases that can be merged."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        model = onnx.load_from_string(case.model)
        opsets = frozenset((opset.domain, opset.version) for opset in model.opset_import)
        group = groups[(opsets, case.flags) if case.calls and not model.functions else case.name]
        group.append(case)
        if len(group) == size:
            yield group.copy()
            group.clear()
    yield from filter(None, groups.values())


def merged(cases: list[Case]) -> bytes:
    if len(cases) == 1:
        return cases[0].model
    models = [onnx.load_from_string(case.model) for case in cases]
    graph = onnx.GraphProto()
    for index, model in enumerate(models):
        for part in _graphs(model.graph):
            _add_prefix(part, f"case{index}_")
        graph.MergeFrom(model.graph)
    graph.name = "main"
    ir_version = max(model.ir_version for model in models)
    whole = onnx.ModelProto(ir_version=ir_version, opset_import=models[0].opset_import, graph=graph)
    return bytes(whole.SerializeToString())


def _add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    """`onnx.compose` would miss the outer initializers that a subgraph uses."""
    values = [*graph.input, *graph.output, *graph.value_info]
    parts: list[Any] = [*values, *graph.initializer, *graph.node]
    for named in parts:
        named.name = prefix + named.name
    for number, node in enumerate(graph.node):
        node.name += f"_{number}"
        for names in node.input, node.output:
            names[:] = [name and prefix + name for name in names]
    # Dimensions of one name are equal, which must not hold between cases.
    for value in values:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param:
                dimension.dim_param = prefix + dimension.dim_param


def blamed(message: str) -> int | None:
    """The index of the case that an error about a merged model names first."""
    found = _PREFIX.search(message)
    return int(found[1]) if found else None


def kernels(module: bytes, case_index: int | None) -> list[str]:
    """The names of the kernels in a module's metadata, or of those of one merged case."""
    _, found, rest = module.partition(b'"kernels":')
    listed = json.JSONDecoder().raw_decode(rest.decode(errors="replace"))[0] if found else []
    return [it["name"] for it in listed if case_index in (None, blamed(it.get("node", "")))]


def names_its_cause(message: str, case: Case) -> bool:
    """Whether an error names one of the model's operators, inputs or outputs."""
    model = onnx.load_from_string(case.model)
    nodes = [node for part in [*_graphs(model.graph), *model.functions] for node in part.node]
    ports = [*model.graph.input, *model.graph.output]
    patterns = [rf"\b{node.op_type}\b" for node in nodes]
    patterns += [rf"(in|out)put .?{re.escape(port.name)}(?!\w)" for port in ports]
    return any(re.search(pattern, message) for pattern in patterns)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
