"""The part of `trunnion verify` that needs onnxruntime.

The arguments are a step, a model and a directory. The directory has `request.json`, and a file
`input-N.npy` for each input that has a value. Each step saves onnxruntime's results there as
`expected-N.npy`, and saves a JSON list of their descriptions as `labels.json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

DEFAULT_FIRST_SIZE = 1
DEFAULT_SIZE = 32


def open_session(model: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Optimizations may approximate a node, and the reference should compute the graph as written.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def inputs_for(session: Any, directory: Path) -> dict[str, Any]:
    """Returns the inputs. Those that have no file yet are generated, and saved."""
    import numpy as np

    request = json.loads((directory / "request.json").read_text(encoding="utf-8"))
    paths = {name: directory / f"input-{at}.npy" for at, name in enumerate(request["inputs"])}
    feed = {name: np.load(path) for name, path in paths.items() if path.exists()}
    ports = session.get_inputs()
    sizes = dict(request["sizes"])
    for port in ports:
        if port.name in feed:
            sizes |= dict(zip(port.shape, feed[port.name].shape, strict=False))
    random = np.random.default_rng(0)
    for port in ports:
        if port.name in feed:
            continue
        shape = []
        for axis, size in enumerate(port.shape):
            default = DEFAULT_SIZE if axis or len(port.shape) == 1 else DEFAULT_FIRST_SIZE
            named = sizes.setdefault(size, default) if isinstance(size, str) else default
            shape.append(size if isinstance(size, int) else named)
        element = port.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if element == "float" else element)
        # Integers are often indices or masks, for which 0 and 1 are both valid.
        values = random.uniform(-1, 1, shape) if dtype.kind == "f" else random.integers(0, 2, shape)
        feed[port.name] = np.asarray(values, dtype)
        np.save(paths[port.name], feed[port.name])
    return feed


def save(directory: Path, labels: list[str], results: list[Any]) -> None:
    import numpy as np

    for index, result in enumerate(results):
        np.save(directory / f"expected-{index}.npy", result)
    (directory / "labels.json").write_text(json.dumps(labels))


def run_outputs(model: Path, directory: Path) -> None:
    session = open_session(model)
    labels = [port.name for port in session.get_outputs()]
    save(directory, labels, session.run(None, inputs_for(session, directory)))


def run_nodes(model: Path, directory: Path) -> None:
    """Also saves `nodes.onnx`, a copy of the model whose outputs are the results of its nodes."""
    import numpy as np
    import onnx

    proto = onnx.load(model)
    labels = {
        output: f'{node.op_type} node {"" if node.name else "for "}"{node.name or output}"'
        for node in proto.graph.node
        for output in node.output
        if output and node.op_type != "Constant"
    }
    copy = directory / "nodes.onnx"

    def save_with_outputs(names: list[str]) -> None:
        del proto.graph.output[:]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        onnx.save(proto, copy, save_as_external_data=True, location="nodes.data")

    save_with_outputs(list(labels))
    session = open_session(copy)
    results = dict(zip(labels, session.run(None, inputs_for(session, directory)), strict=True))
    tensors = {name: value for name, value in results.items() if isinstance(value, np.ndarray)}
    save_with_outputs(list(tensors))
    save(directory, [labels[name] for name in tensors], list(tensors.values()))


def main() -> None:
    step, model, directory = sys.argv[1:]
    try:
        {"outputs": run_outputs, "nodes": run_nodes}[step](Path(model), Path(directory))
    except ImportError as error:
        sys.exit(
            f"{sys.executable} cannot import {error.name}; run `pip install onnxruntime onnx`, "
            "or name another Python with --python"
        )
    except Exception as error:
        sys.exit(f"{error}\nhint: set the inputs with --input, or their sizes with --dim")


if __name__ == "__main__":
    main()
