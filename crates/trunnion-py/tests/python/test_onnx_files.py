"""ONNX tests that do not depend on the device: the file format, accuracy, and rarer operators."""

import io
import math
import subprocess
import sys
import unittest
import zipfile
from pathlib import Path

import numpy as np

import trunnion
from onnx_support import (
    DIRECTORY,
    assert_matches,
    floats,
    load_onnx,
    parse_onnx,
    save_model,
    save_onnx,
)
from support import arange

SCALE = "main (float[600] x) => (float[600] y) { y = Mul (x, w) }"


class Files(unittest.TestCase):
    def assert_rejected(self, path, message):
        with self.assertRaisesRegex((ValueError, RuntimeError, OSError), message):
            trunnion.compile(path, "cpu")

    def test_external_data_is_read_from_beside_the_model_only(self):
        model = parse_onnx(SCALE, w=floats(600))
        path = save_model(model, save_as_external_data=True, location="w.bin")
        assert_matches(path, load_onnx(path), floats(600))
        data = Path(DIRECTORY.name, "w.bin")
        data.write_bytes(data.read_bytes()[:-1])
        self.assert_rejected(path, 'weight "w": the data file .*w.bin is too short')
        data.unlink()
        self.assert_rejected(path, "cannot read the data file")
        model.graph.initializer[0].external_data[0].value = "../w.bin"
        path.write_bytes(model.SerializeToString())
        self.assert_rejected(path, "outside the model's directory")

    def test_large_weights_reach_the_module_whole(self):
        table = floats(300, 200)
        table[0] = 0
        model = parse_onnx(
            """main (int64[n] ids) => (float[n, 131] y, float[300, 200] sums, float[200] row) {
                rows = Gather (table, ids)
                halves = Gather (half, ids)
                wide = Cast <to = 1> (halves)
                sum = Sum (rows, wide)
                product = MatMul (sum, w)
                even = MatMul (sum, same)
                y = Add (product, even)
                zero = Constant <value_int = 0> ()
                sums = CumSum (table, zero)
                seven = Constant <value_int = 7> ()
                row = Gather (table, seven)
            }""",
            table=table,
            half=floats(300, 200).astype(np.float16),
            w=floats(200, 131),
            same=np.full((200, 131), 0.25, np.float32),
        )
        model.graph.node[4].name = "dense_resource<constant0> : tensor<300x200xf32>"
        for is_external in [False, True]:
            path = save_model(model, save_as_external_data=is_external)
            module = trunnion.compile(path, "cpu")
            with zipfile.ZipFile(io.BytesIO(module)) as archive:
                self.assertIsNone(archive.testzip())
            assert_matches(path, trunnion.load(module, "cpu").main, np.array([0, 299, 7]))

    def test_compiling_takes_less_than_twice_the_models_size(self):
        weights = {f"w{index}": floats(1 << 21) for index in range(24)}
        size = sum(weight.nbytes for weight in weights.values())
        text = f"main (float[1] x) => (float[{1 << 21}] y) {{ y = Sum (x, {', '.join(weights)}) }}"
        path = save_model(parse_onnx(text, **weights), save_as_external_data=True)
        program = """if True:
            import pathlib, resource, sys, trunnion
            status = pathlib.Path("/proc/self/status")
            peak = lambda: int(status.read_text().split("VmHWM:")[1].split()[0])
            before = peak()
            result = getattr(trunnion, sys.argv[1])(sys.argv[2], "cpu")
            print(peak() - before, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
        """
        for function in ["compile", "load"]:
            peaks = subprocess.check_output([sys.executable, "-c", program, function, path])
            for kilobytes in peaks.split():
                self.assertLess(int(kilobytes) << 10, 1.6 * size, function)
        assert_matches(path, trunnion.load(path, "cpu"), floats(1))

    def test_a_loop_that_updates_its_state_changes_no_other_tensor(self):
        text = """main (float[600] x, int64 count) => (float[600] a, float[600] b, float[600] c) {
            negated = Neg (x)
            zeros = ConstantOfShape (size)
            a, b = Loop (count, "", %s) <body = step (
                int64 i, bool going, float[600] first, float[600] second
            ) => (bool goes, float[600] updated, float[600] other) {
                goes = Identity (going)
                at = Reshape (i, square)
                old = GatherND (second, at)
                new = Exp (old)
                updated = ScatterND (first, at, new)
                other = %s
            }> c = Add (%s, w)
        }"""
        constants = {"w": floats(600), "size": np.array([600]), "square": np.array([1, 1])}
        for initial, other, later in [
            ("w, x", "Identity (second)", "x"),
            ("x, w", "Identity (first)", "w"),
            ("zeros, zeros", "Identity (second)", "x"),
            ("negated, negated", "Identity (updated)", "x"),
            ("negated, w", "Add (first, second)", "negated"),
        ]:
            path = save_onnx(text % (initial, other, later), **constants)
            function, x = load_onnx(path), floats(600)
            for count in [4, 0, 1, 4]:
                with self.subTest(initial=initial, count=count):
                    assert_matches(path, function, x, np.array(count))

    def test_stacked_recurrent_layers_take_long_sequences(self):
        text = """main (float[t, 2, 4] x, int32[2] lengths)
            => (float[t, 2, 2, 2] y, float[2, 2, 2] h) {
            a = LSTM <hidden_size = 2, direction = "bidirectional"> (x, w4, r4)
            a_flat = Reshape (a, shape)
            b = GRU <hidden_size = 2, direction = "bidirectional"> (a_flat, w3, r3, "", lengths)
            b_flat = Reshape (b, shape)
            y, h = RNN <hidden_size = 2, direction = "bidirectional"> (b_flat, w1, r1, "", lengths)
        }"""
        weights = {f"w{gates}": floats(2, 2 * gates, 4) / 2 for gates in [1, 3, 4]}
        weights |= {f"r{gates}": floats(2, 2 * gates, 2) / 2 for gates in [1, 3, 4]}
        path = save_onnx(text, shape=np.array([-1, 2, 4]), **weights)
        function = load_onnx(path)
        for steps in [1, 32, 33, 100]:
            assert_matches(path, function, floats(steps, 2, 4), np.int32([steps, steps // 2 + 1]))

    def test_a_loop_of_fixed_length_may_carry_a_sequence(self):
        text = """main (float[n, 2] x, int64 given) => (float[k, 2] y, float[c, n, 2] scanned) {
            count = %s
            empty = SequenceEmpty ()
            last, parts, scanned = Loop (count, "", x, empty) <body = step (
                int64 i, bool going, float[n, 2] old, seq(float[n, 2]) before
            ) => (bool goes, float[n, 2] new, seq(float[n, 2]) after, float[n, 2] scan) {
                goes = Identity (going)
                new = Add (old, old)
                after = SequenceInsert (before, new)
                scan = Neg (new)
            }> y = ConcatFromSequence <axis = 0> (parts)
        }"""
        path = save_onnx(text % "Constant <value_int = 3> ()")
        assert_matches(path, load_onnx(path), floats(5, 2), np.array(0))
        for count in ["Identity (given)", "Constant <value_int = 65> ()"]:
            self.assert_rejected(save_onnx(text % count), "fixed count of at most 64")

    def test_a_damaged_file_is_reported(self):
        path = save_onnx(SCALE, w=floats(600))
        whole = path.read_bytes()
        for contents, message in [
            (b"", "has no graph"),
            (whole[:100], "damaged, or is not an ONNX model"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ]:
            path.write_bytes(contents)
            self.assert_rejected(path, message)

    def test_nothing_is_ignored_silently(self):
        for body, opset, message in [
            ("y = Relu <beta = 2.0> (x)", 17, 'Relu node for "y": the attribute "beta" is not'),
            ("y = Relu (x, x)", 17, "input 1 is not supported"),
            ("y = Softmax <axis = 1.0> (x)", 17, '"axis" must be of type Int'),
            ("y = Unheard (x)", 17, "Unheard node.*not supported"),
            ("y = Relu (x)", 99, "opset 99 is newer"),
            ("y = Relu (z)", 17, 'defines "z"'),
            (
                "y = Cast <to = 6> (x)",
                17,
                'output "y": the element type is declared as f32, but computed as i32',
            ),
        ]:
            graph = f"main (float[2] x) => (float[2] y) {{ {body} }}"
            self.assert_rejected(save_onnx(graph, opset), message)

    def failure_and_log(self, path, flags=()):
        """The lines of the error, without the last one, and the log that the last one names."""
        with self.assertRaises((ValueError, RuntimeError)) as caught:
            trunnion.compile(path, "cpu", flags)
        *lines, last = map(str.strip, str(caught.exception).splitlines())
        log = Path(last.removeprefix("The full log is in "))
        self.addCleanup(log.unlink)
        return lines, log.read_text()

    def test_one_error_lists_every_unsupported_node(self):
        chain = " ".join(f"[u{i}] v{i + 1} = Unheard (v{i})" for i in range(5))
        path = save_onnx(f"""main (float[2] v0, bool c) => (float[2] y, float[2] z) {{
                {chain}
                fine = Relu (v5)
                [odd] z = Relu <beta = 2.0> (v0)
                chosen = If (c) <
                    then_branch = t () => (float[2] a) {{ [inner] a = com.microsoft.Rare (fine) }},
                    else_branch = e () => (float[2] b) {{ b = Neg (fine) }}>
                y = local.Wrapper (chosen)
            }}
            <domain: "local", opset_import: ["" : 17]>
            Wrapper (a) => (b) {{ b = Hidden (a) }}""")
        lines, log = self.failure_and_log(path)
        self.assertRegex(lines[0], "8 nodes are not supported:$")
        self.assertEqual(
            lines[1:],
            [
                'Unheard nodes "u0", "u1", "u2" and 2 more: this operator is not supported',
                'Relu node "odd": the attribute "beta" is not supported',
                'com.microsoft.Rare node "inner": this operator is not supported',
                'Hidden node for "b": this operator is not supported',
                "Try the model as it was before ONNX Runtime's tools optimized it.",
            ],
        )
        self.assertIn('Unheard nodes "u0", "u1", "u2", "u3", "u4": ', log)

    def test_a_failure_of_irees_compiler_is_short_and_has_a_log(self):
        lines, log = self.failure_and_log(save_onnx(SCALE, w=floats(600)), ["--no-such-flag"])
        self.assertLess(len(lines), 8)
        self.assertEqual(lines[-1], "Try without the extra flags for IREE's compiler.")
        self.assertIn("Unknown command line argument '--no-such-flag'", log)

    def test_a_branch_that_cannot_run_fails_only_the_calls_that_take_it(self):
        graph = """main (float[2] x, float[3] w, bool c, bool d) => (float[2] y) {{
            y = If (c) <
                then_branch = outer () => (float[2] a) {{
                    a = If (d) <
                        then_branch = t () => (float[2] p) {{ p = {} }},
                        else_branch = e () => (float[2] q) {{ [sum] q = Add (x, w) }}>
                }},
                else_branch = other () => (float[2] b) {{ b = {} }}>
        }}"""
        x, w, yes, no = floats(2), floats(3), np.array(True), np.array(False)
        main = load_onnx(save_onnx(graph.format("Neg (x)", "Abs (x)")))
        with self.assertRaisesRegex(ValueError, 'Add node "sum".*do not broadcast'):
            main(x, w, yes, no)
        np.testing.assert_array_equal(main(x, w, yes, yes).numpy(), -x)
        np.testing.assert_array_equal(main(x, w, no, no).numpy(), abs(x))
        hopeless = save_onnx(graph.format("Mul (x, w)", "Sub (x, w)"))
        self.assert_rejected(hopeless, "do not broadcast")

    def test_special_characters_in_names_are_preserved(self):
        name = 'a"\\\n} loc(#x) é'
        model = parse_onnx("g (int64[n] i) => (float[n] y) { y = Gather (t, i) }", t=floats(3))
        graph = model.graph
        graph.name = graph.node[0].name = graph.input[0].name = graph.node[0].input[1] = name
        path = save_model(model)
        function = trunnion.load(trunnion.compile(path, "cpu"), "cpu").functions[name]
        assert_matches(path, function, np.array([2, 0]))
        with self.assertRaisesRegex(ValueError, "loc.#x. é.* is out of range"):
            function(np.array([3]))

    def test_local_functions_take_attributes(self):
        path = save_onnx("""main (float[5] x) => (float[5] y, float[5] z) {
                y = local.Leak <slope = 0.5> (x)
                z = local.Leak (x)
            }
            <domain: "local", opset_import: ["" : 17]>
            Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""")
        x = -abs(floats(5))
        y, z = load_onnx(path)(x)
        np.testing.assert_array_equal([y.numpy(), z.numpy()], [x / 2, x / 4])

    def test_a_cache_is_updated_in_place_only_if_it_is_donated(self):
        path = save_onnx(
            """main (float[2,8,4] cache, int64[1,1] at, float[1,4] row)
                    => (float[2,8,4] new, float[1,8,4] half) {
                rows = Reshape (cache, flat)
                updated = ScatterND (rows, at, row)
                new = Reshape (updated, whole)
                keys = Slice (new, zero, one, zero)
                half = Softmax (keys)
            }""",
            **{name: np.array(v) for name, v in [("flat", [16, 4]), ("whole", [2, 8, 4])]},
            zero=np.array([0]),
            one=np.array([1]),
        )
        main, cache, rest = load_onnx(path), arange(2, 8, 4), (np.array([[3]]), floats(1, 4))
        assert_matches(path, main, cache, *rest)
        np.testing.assert_array_equal(cache, arange(2, 8, 4))
        new = np.from_dlpack(main(cache, *rest, donate=[0])[0])
        self.assertTrue(np.shares_memory(new, cache))
        np.testing.assert_array_equal(new[0, 3], rest[1][0])


class Numbers(unittest.TestCase):
    def test_functions_are_accurate_over_their_whole_range(self):
        names = [
            "Exp",
            "Log",
            "Sin",
            "Cos",
            "Tan",
            "Asin",
            "Acos",
            "Atan",
            "Sinh",
            "Cosh",
            "Tanh",
            "Asinh",
            "Acosh",
            "Atanh",
            "Erf",
        ]
        others = {"Erf": np.vectorize(math.erf), "Pow": np.power, "Mod": np.fmod}
        body = " ".join(f"y{name} = {name} (x)" for name in names)
        body += " yPow = Pow (x, y) yMod = Mod <fmod = 1> (x, y)"
        names += ["Pow", "Mod"]
        magnitudes = np.r_[np.logspace(-6, 6, 301), np.logspace(7, 38, 32), 0, 1, 89, np.inf]
        for kind, dtype, tolerance in ("float", "f4", 2e-6), ("double", "f8", 2e-13):
            outputs = ", ".join(f"{kind}[n] y{name}" for name in names)
            path = save_onnx(f"main ({kind}[n] x, {kind}[n] y) => ({outputs}) {{ {body} }}")
            x = np.r_[magnitudes, -magnitudes, np.nan].astype(dtype)
            y = np.resize([2, 3, 0.5, -1, 0, -2.5, 7, np.inf, 1.1], len(x)).astype(dtype)
            for name, result in zip(names, load_onnx(path)(x, y), strict=True):
                function = others.get(name) or getattr(np, name.lower())
                operands = [v.astype("f8") for v in (x, y)][: 1 + (name in ("Pow", "Mod"))]
                with self.subTest(name=name, dtype=dtype), np.errstate(all="ignore"):
                    expected, tiny = function(*operands).astype(dtype), np.finfo(dtype).tiny
                    np.testing.assert_allclose(result.numpy(), expected, tolerance, tiny)

    def test_extreme_sizes_are_right_or_an_error(self):
        path = save_onnx("""main (int64 step, float[n,k] a, float[k,m] b, float[2] x)
                => (int64[?] range, float[n,m] product, int32[2] whole) {
            start = Constant <value = int64 {0}> ()
            end = Constant <value = int64 {5}> ()
            range = Range (start, end, step)
            product = MatMul (a, b)
            whole = Cast <to = 6> (x)
        }""")
        main, step, x = load_onnx(path), np.array(2**63 - 1), np.array([3e9, -3e9], "f4")
        with self.assertRaisesRegex(ValueError, "MatMul.*more than 2.48 elements"):
            main(step, np.empty((2**31, 0), "f4"), np.empty((0, 2**31), "f4"), x)
        results = [y.numpy().tolist() for y in main(step, floats(1, 0), floats(0, 2), x)]
        self.assertEqual(results, [[0], [[0, 0]], [2**31 - 1, -(2**31)]])

    def test_a_long_chain_of_loops_compiles(self):
        layers = " ".join(
            f"y{i} = RNN <hidden_size = 4> (x{i}, w, w) x{i + 1} = Squeeze (y{i}, one)"
            for i in range(9)
        )
        graph = f"main (float[t,1,4] x0) => (float[t,1,4] x9) {{ {layers} }}"
        path = save_onnx(graph, w=floats(1, 4, 4) / 2, one=np.array([1]))
        assert_matches(path, load_onnx(path), floats(5, 1, 4))

    def test_the_exported_phase_of_a_negative_real_bin_is_pi(self):
        path = save_onnx(
            "main (float[1,n,1] x) => (float[1,?,11,2] y) { y = STFT (x, step, window) }",
            step=np.array(20),
            window=np.ones(20, "f4"),
        )
        x = floats(1, 200, 1)
        real, imaginary = np.moveaxis(load_onnx(path)(x).numpy()[0], -1, 0)
        expected = np.fft.rfft(x.reshape(10, 20).astype("f8"))
        np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-5)
        # This is how PyTorch exports `angle`.
        phase = np.arctan(imaginary / real) + (real < 0) * np.where(imaginary > 0, np.pi, -np.pi)
        np.testing.assert_allclose(phase, np.angle(expected), atol=1e-3)

    def test_random_tensors_have_their_distribution_and_differ_between_calls(self):
        graph = """main (float[n] p, float[1,3] logits)
                => (float[n] uniform, float[n] normal, float[n] coins, int32[1,40000] classes) {
            uniform = RandomUniformLike <low = 2.0, high = 5.0> (p)
            normal = RandomNormalLike <mean = 1.0, scale = 3.0, seed = 7.0> (p)
            coins = Bernoulli (p)
            classes = Multinomial <sample_size = 40000> (logits)
        }"""
        main, shares = load_onnx(save_onnx(graph)), np.array([[0.2, 0.5, 0.3]], "f4")
        inputs = np.full(40_000, 0.3, "f4"), np.log(shares)
        uniform, normal, coins, classes = (y.numpy() for y in main(*inputs))
        found = [uniform.min(), uniform.max(), uniform.mean(), normal.mean(), normal.std()]
        np.testing.assert_allclose(found, [2, 5, 3.5, 1, 3], atol=0.06)
        found = [coins.mean(), *np.bincount(classes[0]) / 40_000]
        np.testing.assert_allclose(found, [0.3, *shares[0]], atol=0.01)
        self.assertLess(abs(np.corrcoef(main(*inputs)[1].numpy(), normal)[0, 1]), 0.03)

    def test_operators_of_onnxruntimes_own_domain(self):
        random = np.random.default_rng(1)
        path = save_onnx(
            """main (float[b,s,32] x, float[b,s,16] kv, float[b,1,p,16] past, int32[b] last,
                     int32 total, int64[b,s] at, uint8[1,2,4,4] q)
                => (float[b,s,32] gelu, float[b,s,32] fast, float[b,s,32] quick, float[b,s,32] norm,
                    float[b,s,32] rms, float[b,s,s] fused, float[b,s,3] bits, float[b,s,32] rotated,
                    float[b,s,32] attended, float[b,1,?,16] keys, uint8[1,2,4,4] sum,
                    uint8[1,2,4,4] sigmoid, uint8[1,2,1,1] mean, uint8[1,4,4,4] both) {
                gelu = com.microsoft.BiasGelu (x, v)
                fast = com.microsoft.FastGelu (x, v)
                quick = com.microsoft.QuickGelu (x)
                norm = com.microsoft.SkipLayerNormalization (x, gelu, v, v, v)
                rms = com.microsoft.SkipSimplifiedLayerNormalization (x, gelu, v)
                fused = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (x, x)
                bits = com.microsoft.MatMulNBits <K = 32, N = 3, bits = 4, block_size = 16>
                    (x, packed, scales)
                rotated = com.microsoft.RotaryEmbedding (x, at, cos, sin)
                attended, keys, values = com.microsoft.GroupQueryAttention
                    <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
                    (x, kv, kv, past, past, last, total, cos, sin)
                sum = com.microsoft.QLinearAdd (q, step, zero, q, step, zero, wide, zero)
                sigmoid = com.microsoft.QLinearSigmoid (q, step, zero, step, zero)
                mean = com.microsoft.QLinearGlobalAveragePool (q, step, zero, step, zero)
                both = com.microsoft.QLinearConcat <axis = 1>
                    (wide, zero, q, step, zero, q, wide, zero)
            }""",
            v=floats(32),
            packed=random.integers(0, 256, (3, 2, 8), "u1"),
            scales=floats(6),
            cos=floats(16, 8),
            sin=floats(16, 8),
            step=np.float32(0.03),
            wide=np.float32(0.07),
            zero=np.uint8(120),
        )
        main, q = load_onnx(path), random.integers(0, 256, (1, 2, 4, 4), "u1")
        for length, past in (5, 0), (1, 5):
            total, at = length + past, random.integers(0, 16, (2, length))
            tensors = floats(2, length, 32), floats(2, length, 16), floats(2, 1, past, 16)
            lengths = np.full(2, total - 1, "i4"), np.array(total, "i4")
            assert_matches(path, main, *tensors, *lengths, at, q)


if __name__ == "__main__":
    unittest.main()
