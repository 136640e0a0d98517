"""The programs that trunnion is checked and timed on.

add                   one dispatch on two 4xf32: the fixed cost of a call
chain                 200 dependent dispatches on 256xf32: the cost of a dispatch and a barrier
fan                   64 independent dispatches and a join: the cost of a dispatch alone
decode                one decoding step of a 30-layer language model, with 416 MB of weights
minilm                all-MiniLM-L6-v2 at 1x128, with its weights as parameters
minilm_embedded       minilm, with the weights inside the module
minilm_dynamic        minilm, compiled for any batch size and sequence length
minilm_dynamic_batch  minilm_dynamic's module at 3x17, with padding
"""

from . import decode, minilm, synthetic
from .workload import Workload

_ALL = [*synthetic.WORKLOADS, decode.WORKLOAD, *minilm.workloads(minilm.published)]
WORKLOADS = {workload.name: workload for workload in _ALL}


def select(names: str) -> list[Workload]:
    """The workloads in a comma-separated list."""
    try:
        return [WORKLOADS[name.strip()] for name in names.split(",")]
    except KeyError as name:
        raise SystemExit(f"unknown workload {name}; choose from {', '.join(WORKLOADS)}") from None
