"""The child processes of a run. Each prepares a model, or times a case in another engine.

prepare PACK CACHE NAME DIRECTORY
onnxruntime NAME CASE THREADS MODEL SOCKET
pytorch NAME CASE SOCKET

An engine's worker sends its version when it is ready. It then answers each duration that
it receives with the median time of a call, until it receives None. PyTorch's worker does so twice:
in eager mode, and then compiled.
"""

import fcntl
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from calls.other_engines import onnxruntime_run, package

from .catalog import MODELS

REFERENCE_THREADS = 2  # Several models are prepared at the same time.


def prepare(pack: str, cache: str, name: str, directory: str) -> None:
    """Generates the weights, and saves each case's inputs and onnxruntime's results."""
    from .packs import Pack
    from .weights import MODEL

    graph = Pack(Path(pack), Path(cache)).restored(name) / MODEL
    for case in MODELS[name].cases:
        inputs = [*MODELS[name].inputs(case).values()]
        expected = onnxruntime_run(graph, inputs, REFERENCE_THREADS)()
        home = Path(directory, name, case)
        home.mkdir(parents=True)
        for kind, arrays in ("input", inputs), ("expected", expected):
            for index, array in enumerate(arrays):
                np.save(home / f"{kind}{index:03}.npy", array)


def median_us(call: Callable[[], object], seconds: float) -> float:
    """Measures as `trunnion bench` does, after a warm-up of a tenth of the time."""
    times: list[float] = []
    for duration in seconds / 10, seconds:
        times = []
        began = time.perf_counter()
        while (start := time.perf_counter()) - began < duration or not times:
            call()
            times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def serve(parent: Connection, version: str, call: Callable[[], object]) -> None:
    parent.send(str(version))  # PyTorch has its own type of string, which the parent may lack.
    while seconds := parent.recv():
        parent.send(median_us(call, seconds))


def onnxruntime(name: str, case: str, threads: str, graph: str, socket: str) -> None:
    call = onnxruntime_run(Path(graph), [*MODELS[name].inputs(case).values()], int(threads))
    call()  # The first call plans the memory of the later ones.
    serve(Connection(int(socket)), package("onnxruntime").__version__, call)


def as_cuda_graph(network: Any, inputs: list[Any]) -> Callable[[], None]:
    torch = package("torch")
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            network(*inputs)
    with torch.cuda.graph(graph, stream=stream):
        network(*inputs)

    def call() -> None:
        graph.replay()
        torch.cuda.synchronize()

    call()
    return call


def pytorch(name: str, case: str, socket: str) -> None:
    torch = package("torch")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    from .networks import build

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    # During a capture, `transformers` would mask even the attention that needs no mask.
    package("transformers.masking_utils").is_tracing = lambda _tensor=None: False

    parent = Connection(int(socket))
    network = build(MODELS[name]).cuda()
    inputs = [torch.from_numpy(array).cuda() for array in MODELS[name].inputs(case).values()]
    with open(__file__) as lock:
        # cuDNN chooses its algorithms by timing them, so these workers are serialized.
        if any(isinstance(part, torch.nn.Conv1d | torch.nn.Conv2d) for part in network.modules()):
            fcntl.flock(lock, fcntl.LOCK_EX)
        eager = as_cuda_graph(network, inputs)
    serve(parent, torch.__version__, eager)
    compiled = torch.compile(network, dynamic=False)
    serve(parent, torch.__version__, as_cuda_graph(compiled, inputs))


TASKS: dict[str, Callable[..., None]] = {
    "prepare": prepare,
    "onnxruntime": onnxruntime,
    "pytorch": pytorch,
}

if __name__ == "__main__":
    TASKS[sys.argv[1]](*sys.argv[2:])
