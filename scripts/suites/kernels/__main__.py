"""Compares the generated kernels with numpy. A case is named KIND-GENERATOR-SEED."""

import sys

from .. import onnx_suite
from . import builder, cases, huge, precision

# CI's cases, which cover each template and type. A software GPU is too slow for any but small ones.
_SMALL = [
    *["matmul-0", "matmul-5", "batched_matmul-1", "matrix_vector-3", "feed_forward-2"],
    *["convolution_3x3-5", "convolution_chain-3", "depthwise-1", "conv_transpose-0"],
    *["attention-3", "attention-6", "attention_operator-3", "attention_operator-4", "softmax-1"],
    *["norm-4", "decomposed_norm-3", "long_reduction-0", "matmul_integer-5", "conv_integer-2"],
]
GPU_SAMPLE = [*(f"small-{name}" for name in _SMALL), "huge-dynamic_sum-0"]
CPU_SAMPLE = [
    *GPU_SAMPLE,
    *["medium-matmul-1", "medium-projections-0", "medium-convolution_3x3-1", "medium-attention-1"],
    *["medium-dynamic_quantize-1", "f32-product-7", "f32-convolution-5", "f32-attention-5"],
]


def _names(kind: str, seeds: range) -> list[str]:
    if kind == "huge":
        return list(huge.CASES)
    if kind in builder.SCALES:
        return [f"{kind}-{name}-{seed}" for seed in seeds for name in builder.GENERATORS]
    return [f"{kind}-{name}-{seed}" for seed in seeds for name in precision.GENERATORS]


def main() -> int:
    parser = onnx_suite.parser("kernels", __doc__)
    onnx_suite.add_seed_flags(parser, default_count=8)
    parser.add_argument(
        "--kind",
        action="append",
        choices=[*builder.SCALES, *cases.PRECISIONS, "huge"],
        help="may be repeated; default: medium and f32",
    )
    args = parser.parse_args()
    if args.sample:
        every = CPU_SAMPLE if onnx_suite.is_cpu(args.device) else GPU_SAMPLE
    else:
        seeds = range(args.seed, args.seed + args.seeds)
        every = [name for kind in args.kind or ["medium", "f32"] for name in _names(kind, seeds)]
    names = onnx_suite.selected(args, args.case or every)
    made = [(huge if name in huge.CASES else cases).generate(name) for name in names]
    # A batch makes as many calls as its longest case has.
    made.sort(key=lambda case: len(case.calls))
    return onnx_suite.run(args, "kernel cases", made, allowed_rejections="compute in float64")


if __name__ == "__main__":
    sys.exit(main())
