"""The equivalent of `trunnion check` for IREE's runtime, whose wheel lacks `iree-check-module`.

IREE's runtime runs the module, and numpy evaluates each check.
"""

import argparse
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np
from numpy.typing import NDArray

# Keyed by IREE's element type code, which has the kind in its high byte and the width in its low.
_FLOATS = {
    0x2100_0010: "float16",
    0x2100_0020: "float32",
    0x2100_0040: "float64",
    0x2200_0010: "bfloat16",
    0x2400_0008: "float8_e5m2",
    0x2500_0008: "float8_e4m3fn",
    0x2600_0008: "float8_e5m2fnuz",
    0x2700_0008: "float8_e4m3fnuz",
    0x2800_0008: "float8_e8m0fnu",
}


class Checks:
    """The `check` module. It records failures, because an exception must not cross the runtime."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.outcomes: list[tuple[str, bool]] = []

    def module(self) -> Any:
        module = rt.PyModuleInterface("check", lambda _: self)
        module.export("expect_true", "0i_v", lambda _, x: self._note("true", x != 0))
        module.export("expect_false", "0i_v", lambda _, x: self._note("false", x == 0))
        module.export("expect_all_true", "0rr_v", Checks._all_true)
        module.export("expect_eq", "0rrr_v", Checks._equal)
        module.export("expect_almost_eq", "0rrrff_v", Checks._near)
        return module.create()

    def _note(self, name: str, holds: object) -> None:
        self.outcomes.append((f"expect_{name}", bool(holds)))

    def _read(self, reference: Any) -> tuple[tuple[int, list[int]], NDArray[np.uint8]]:
        """A tensor's type and shape, and its bytes."""
        view = reference.deref(rt.HalBufferView)
        as_bytes = rt.HalBufferView(view.get_buffer(), [view.byte_length], rt.HalElementType.UINT_8)
        data = rt.DeviceArray(self.device, as_bytes).to_host() if view.byte_length else []
        return (int(view.element_type), view.shape), np.array(data, np.uint8)

    def _all_true(self, _device: Any, tensor: Any) -> None:
        (element, _), data = self._read(tensor)
        self._note("all_true", _numbers(element, data).all())

    def _equal(self, _device: Any, actual: Any, expected: Any) -> None:
        (type_a, a), (type_b, b) = self._read(actual), self._read(expected)
        self._note("eq", type_a == type_b and np.array_equal(a, b))

    def _near(self, _device: Any, actual: Any, expected: Any, atol: float, rtol: float) -> None:
        (type_a, a), (type_b, b) = self._read(actual), self._read(expected)
        x, y = _numbers(type_a[0], a), _numbers(type_b[0], b)
        self._note("almost_eq", type_a == type_b and np.allclose(x, y, rtol, atol, equal_nan=True))


def _numbers(element: int, data: NDArray[np.uint8]) -> NDArray[np.float64]:
    name = _FLOATS.get(element, f"int{element & 0xFF}")
    kind = getattr(np, name, None) or getattr(__import__("ml_dtypes"), name)
    return np.array(data.view(kind), np.float64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--module", required=True)
    parser.add_argument("--device", required=True)
    args = parser.parse_args()
    instance, device = rt.VmInstance(), rt.get_device(args.device)
    # IREE's own tools also copy the module, since some tests write to their constants.
    module = rt.VmModule.copy_buffer(instance, Path(args.module).read_bytes())
    for name in module.function_names:
        if name.startswith("__") or "$" in name:
            continue
        checks = Checks(device)
        try:
            imports = [rt.create_hal_module(instance, device), checks.module()]
            context = rt.VmContext(instance, [*imports, module])
            context.invoke(module.lookup_function(name), rt.VmVariantList(0), rt.VmVariantList(0))
            fault = ", ".join(check for check, holds in checks.outcomes if not holds)
        except Exception as error:
            fault = " ".join(repr(error).split())[:400]
        verdict = (
            f"FAILED {name}: {fault}" if fault else f"ok {name} ({len(checks.outcomes)} checks)"
        )
        print(verdict, flush=True)


if __name__ == "__main__":
    main()
