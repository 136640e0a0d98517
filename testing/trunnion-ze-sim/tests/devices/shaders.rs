//! Shaders that together cover the instructions that the rewrite supports.

use crate::rewritten::Case;
use crate::rewritten::Source::{Glsl, Mlir};

pub const CASES: &[Case] = &[
    Case {
        name: "functions",
        source: Glsl(
            "BUFFER(0, vec2, xs) BUFFER(1, float, ys)
            void main() {
                float x = xs[I].x, y = xs[I].y;
                float all[] = {
                    roundEven(x), round(x + 0.25), trunc(x), floor(x), ceil(x), fract(x), abs(x),
                    sign(x), sin(x), cos(x), tan(x), asin(y), acos(y), atan(x), atan(x, y), sinh(x),
                    cosh(x), tanh(x), asinh(x), acosh(y + 1), atanh(y), exp(x), exp2(x), log(y),
                    log2(y), sqrt(y), inversesqrt(y), pow(y, x), min(x, y), max(x, y),
                    clamp(x, -1, 1), fma(x, y, y), mod(x, y), mod(x, -y), x / y, dot(xs[I], xs[I])};
                for (int j = 0; j < all.length(); j++) ys[all.length() * I + j] = all[j];
            }",
            &[],
        ),
        grid: [7, 1, 1],
        constants: &[],
        numpy: "
            x, y = np.array([[-2.5, -0.5, 0, 0.5, 1.5, 3, 60], [.75, .5, .25, .125, .875, .5, .75]])
            inputs = [np.float32([x, y]).T]
            expected = np.float32([
                np.rint(x), np.rint(x + 0.25), np.trunc(x), np.floor(x), np.ceil(x), x % 1, abs(x),
                np.sign(x), np.sin(x), np.cos(x), np.tan(x), np.arcsin(y), np.arccos(y),
                np.arctan(x), np.arctan2(x, y), np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x),
                np.arccosh(y + 1), np.arctanh(y), np.exp(x), 2**x, np.log(y), np.log2(y), y**.5,
                y**-.5, y**x, np.fmin(x, y), np.fmax(x, y), x.clip(-1, 1), x * y + y, x % y, x % -y,
                x / y, x * x + y * y]).T",
    },
    Case {
        name: "nans",
        source: Glsl(
            "BUFFER(0, vec2, xs) BUFFER(1, float, ys)
            void main() {
                float x = xs[I].x, y = xs[I].y;
                float all[] = {
                    min(x, y), max(x, y), clamp(x, -1, 1), mod(x, y), float(isnan(x)),
                    float(isinf(x)), float(x < y), float(x >= y), float(x == y), float(x != y)};
                for (int j = 0; j < all.length(); j++) ys[all.length() * I + j] = all[j];
            }",
            &[
                (" FMin", " NMin"),
                (" FMax", " NMax"),
                (" FClamp", " NClamp"),
                ("OpFMod", "OpFRem"),
                ("OpFOrdGreaterThanEqual", "OpFUnordGreaterThanEqual"),
            ],
        ),
        grid: [6, 1, 1],
        constants: &[],
        numpy: "
            x, y = np.float32([[nan, 1, nan, -inf, -7, 7], [2, nan, nan, 3, 4, -4]])
            inputs = [np.float32([x, y]).T]
            expected = np.float32([
                np.fmin(x, y), np.fmax(x, y), np.fmin(np.fmax(x, -1), 1), np.fmod(x, y),
                np.isnan(x), np.isinf(x), x < y, ~(x < y), x == y, x != y]).T",
    },
    Case {
        name: "no_contraction",
        source: Glsl(
            "BUFFER(0, float, xs) BUFFER(1, float, ys)
            void main() { precise float y = xs[0] * xs[0] - xs[1]; ys[0] = y; }",
            &[],
        ),
        grid: [1; 3],
        constants: &[],
        numpy: "
            x = np.float32([1 + 2**-12, 1])
            inputs, expected = [x], x[:1] * x[:1] - x[1:]",
    },
    Case {
        name: "integers",
        source: Glsl(
            "BUFFER(0, ivec2, xs) BUFFER(1, int, ys)
            void main() {
                int x = xs[I].x, y = xs[I].y, high, low;
                uint a = x, b = y, carry, borrow, upper, lower;
                uint sum = uaddCarry(a, b, carry), difference = usubBorrow(a, b, borrow);
                umulExtended(a, b, upper, lower);
                imulExtended(x, y, high, low);
                uint all[] = {
                    x / y, x % y, a / b, a % b, -x, ~x, x * y, x ^ y, x >> 3, a >> uint8_t(b & 31),
                    x << int64_t(5), abs(x), sign(x), min(x, y), max(a, b), clamp(x, -3, 3),
                    findLSB(x), findMSB(x), findMSB(a), bitCount(x), sum, carry, difference, borrow,
                    upper, lower, high, low, uint(x < y), uint(a < b), uint(x > 0 ^^ y > 0),
                    uint(any(equal(xs[I], ivec2(7)))), int(float(x / 256) * -0.75)};
                for (int j = 0; j < all.length(); j++) ys[all.length() * I + j] = int(all[j]);
            }",
            &[],
        ),
        grid: [7, 1, 1],
        constants: &[],
        numpy: "
            pairs = [(7, 2), (-7, 2), (7, -2), (-8, -4), (0, 5), (-1, 1), (2**31 - 2**12, 77777)]
            inputs, rows = [np.int32(pairs)], []
            for x, y in pairs:
                a, b = x % 2**32, y % 2**32
                rows.append([
                    int(x / y), x % y, a // b, a % b, -x, ~x, x * y, x ^ y, x >> 3, a >> b % 32,
                    x << 5, abs(x), np.sign(x), min(x, y), max(a, b), min(max(x, -3), 3),
                    (x & -x).bit_length() - 1, max(x, ~x).bit_length() - 1, a.bit_length() - 1,
                    a.bit_count(), a + b, a + b >> 32, a - b, a < b, a * b >> 32, a * b,
                    x * y >> 32, x * y, x < y, a < b, (x > 0) != (y > 0), 7 in (x, y),
                    int(int(x / 256) * -0.75)])
            expected = np.uint32([[int(value) % 2**32 for value in row] for row in rows])",
    },
    Case {
        name: "narrow_types",
        source: Glsl(
            "BUFFER(0, int8_t, bytes) BUFFER(1, f16vec2, halves) BUFFER(2, int16_t, ys)
            void main() {
                int16_t wide = int16_t(bytes[I] * int8_t(-3)) + int16_t(-1000);
                ys[2 * I] = wide + int16_t(uint8_t(bytes[I]));
                ys[2 * I + 1] = float16BitsToInt16(float16_t(float(halves[I].x * halves[I].y) / 4));
            }",
            &[],
        ),
        grid: [5, 1, 1],
        constants: &[],
        numpy: "
            x, h = np.int8([-128, -1, 0, 50, 127]), np.float16(random.normal(size=(5, 2)) + 3)
            wide = (x * np.int8(-3)).astype('i2') - 1000 + x.view('u1')
            inputs, expected = [x, h], np.int16([wide, (h[:, 0] * h[:, 1] / 4).view('i2')]).T",
    },
    Case {
        name: "wide_types",
        source: Glsl(
            "BUFFER(0, double, xs) BUFFER(1, int64_t, ys)
            void main() { atomicAdd(ys[0], int64_t(xs[I] * 1.5lf) - 0x123456789abl); }",
            &[],
        ),
        grid: [3, 1, 1],
        constants: &[],
        numpy: "
            x = np.float64([2**50 + 2, -2**45, 7])
            inputs, expected = [x], (np.int64(x * 1.5) - 0x123456789ab).sum(keepdims=True)",
    },
    Case {
        name: "stated_layouts",
        source: Glsl(
            "struct Item { float first; vec3 three; float tail; };
            layout(binding = 0, std140) uniform Padded { layout(offset = 32) float spaced[2]; };
            layout(binding = 1, scalar) buffer Tight { float skip; vec4 fours[]; };
            layout(binding = 2, std430) buffer Items { Item items[]; };
            void main() {
                items[I].tail = spaced[I];
                items[I].three = fours[I].wzx * 2;
                items[I].three[I] += fours[I][I + 1];
            }",
            &[],
        ),
        grid: [2, 1, 1],
        constants: &[],
        numpy: "
            inputs = [np.float32(range(16)), np.float32(range(100, 109))]
            expected = np.float32([[0, 0, 0, 0, 208 + 102, 206, 202, 8],
                                   [0, 0, 0, 0, 216, 214 + 107, 210, 12]])",
    },
    Case {
        name: "ids_and_constants",
        source: Glsl(
            "layout(local_size_x_id = 0, local_size_y = 3, local_size_z = 2) in;
            layout(push_constant) uniform Pushed { layout(offset = 4) float scale; int shift; };
            BUFFER(0, uvec4, ys)
            void main() {
                uvec3 size = gl_NumWorkGroups * gl_WorkGroupSize, id = gl_GlobalInvocationID;
                uvec3 digits = gl_WorkGroupID * uint(scale) + gl_LocalInvocationID;
                ys[(id.z * size.y + id.y) * size.x + id.x] = uvec4(digits, gl_LocalInvocationIndex + shift);
            }",
            &[],
        ),
        grid: [2, 3, 4],
        constants: &[999, 10f32.to_bits(), 100],
        numpy: "
            z, y, x = np.indices((8, 9, 10))
            index = 100 + z % 2 * 15 + y % 3 * 5 + x % 5
            digits = [id // size * 10 + id % size for id, size in [(x, 5), (y, 3), (z, 2)]]
            inputs, expected = [], np.stack([*digits, index], -1).astype('u4')",
    },
    Case {
        name: "threads_that_diverge",
        source: Glsl(
            "layout(local_size_x = 32) in;
            BUFFER(0, uint, ys)
            uint steps = 100;
            void main() {
                if (I == 0) return;
                for (uint n = I; n != 1; steps++) {
                    switch (n % 4) {
                        case 0: case 2: n /= 2; continue;
                        default: n = 3 * n + 1;
                    }
                    if (n > 1000 && ys[I] == 0) break;
                }
                ys[I] = steps;
            }",
            &[],
        ),
        grid: [2, 1, 1],
        constants: &[],
        numpy: "
            inputs, expected = [], np.zeros(64, 'u4')
            for i in range(1, 64):
                n, expected[i] = i, 100
                while n != 1 and (n % 2 == 0 or 3 * n + 1 <= 1000):
                    n, expected[i] = 3 * n + 1 if n % 2 else n // 2, expected[i] + 1",
    },
    Case {
        name: "workgroup_memory",
        source: Glsl(
            "layout(local_size_x = 128) in;
            BUFFER(0, vec2, xs) BUFFER(1, vec2, sums)
            shared vec2 tile[128];
            void main() {
                uint i = gl_LocalInvocationID.x;
                tile[i] = xs[I];
                for (uint step = 64; step > 0; step /= 2) {
                    barrier();
                    if (i < step) tile[i] += tile[i + step];
                }
                memoryBarrier();
                barrier();
                if (i == 127) sums[gl_WorkGroupID.x] = tile[0];
            }",
            &[],
        ),
        grid: [3, 1, 1],
        constants: &[],
        numpy: "
            x = np.float32(random.integers(100, size=(3, 128, 2)))
            inputs, expected = [x], x.sum(1)",
    },
    Case {
        name: "atomics",
        source: Glsl(
            "layout(local_size_x = 64) in;
            BUFFER(0, int, xs) BUFFER(1, int, ys)
            shared uint largest;
            void main() {
                int x = xs[I];
                atomicExchange(largest, 0);
                barrier();
                atomicMax(largest, uint(x));
                barrier();
                ys[6 + gl_WorkGroupID.x] = int(largest);
                atomicAdd(ys[0], x); atomicMin(ys[1], x); atomicMax(ys[2], x);
                atomicXor(ys[3], x); atomicOr(ys[4], x & 0x505);
                atomicAdd(ys[5], int(atomicCompSwap(xs[256], 0, 1) == 0));
            }",
            &[],
        ),
        grid: [4, 1, 1],
        constants: &[],
        numpy: "
            x = random.integers(-999, 999, size=256, dtype='i4')
            largest = x.view('u4').reshape(4, 64).max(1).view('i4')
            totals = [x.sum(), x.min(), x.max(), np.bitwise_xor.reduce(x), 0x505, 1]
            inputs, expected = [np.int32([*x, 0])], np.int32([*totals, *largest])",
    },
    Case {
        name: "subgroups",
        source: Glsl(
            "layout(local_size_x = 32, local_size_y = 2) in;
            BUFFER(0, int, xs) BUFFER(1, float, ys)
            void main() {
                uint i = gl_LocalInvocationIndex;
                int x = xs[i], among_odd = 0;
                if (i % 2 == 1) among_odd = subgroupAdd(x);
                subgroupBarrier();
                int above = subgroupShuffleDown(x, 1), below = subgroupShuffleUp(x, 1);
                float all[] = {
                    gl_SubgroupSize, gl_NumSubgroups, gl_SubgroupID, gl_SubgroupInvocationID,
                    float(subgroupElect()), among_odd, subgroupMin(x), subgroupMax(uint(x)),
                    subgroupMax(vec2(x, -x)).y, subgroupInclusiveAdd(float(x)),
                    subgroupExclusiveAdd(x), subgroupClusteredAdd(x, 4), subgroupXor(x),
                    subgroupShuffle(x, 31 - i % 32), subgroupShuffleXor(float(x), 16),
                    i % 32 < 31 ? above : 0, i % 32 > 0 ? below : 0};
                for (int j = 0; j < all.length(); j++) ys[all.length() * i + j] = all[j];
            }",
            &[],
        ),
        grid: [1; 3],
        constants: &[],
        numpy: "
            x = random.integers(-99, 99, size=(2, 32), dtype='i4')
            group, lane = np.indices(x.shape)
            each = lambda values: values[group]
            columns = [
                32, 2, group, lane, lane == 0, each(x[:, 1::2].sum(1)) * (lane % 2), each(x.min(1)),
                each(x.view('u4').max(1)), each((-x).max(1)), x.cumsum(1), x.cumsum(1) - x,
                x.reshape(2, 8, 4).sum(2).repeat(4, 1), each(np.bitwise_xor.reduce(x, 1)),
                x[:, ::-1], x[group, lane ^ 16], np.roll(x, -1, 1) * (lane < 31),
                np.roll(x, 1, 1) * (lane > 0)]
            inputs, expected = [x], np.stack(np.broadcast_arrays(*columns), -1).astype('f4')",
    },
    Case {
        name: "bindings_by_address",
        source: Mlir(SOFTMAX, &["--iree-vulkan-dispatch-abi=bda"]),
        ..FOR_RDNA3
    },
    // Code for the portable target stores a byte with two atomic operations on its 32-bit word.
    Case {
        name: "bytes_as_words",
        source: Mlir(LESS, &[]),
        grid: [2, 1, 1],
        constants: &[300, 0, 300, 0],
        numpy: "
            inputs = np.float32(random.normal(size=(2, 300)))
            expected = inputs[0] < inputs[1]",
    },
    Case {
        name: "for_ampere",
        source: Mlir(SOFTMAX, &["--iree-vulkan-target=ampere"]),
        ..FOR_RDNA3
    },
    FOR_RDNA3,
];

const LESS: &str = "
    func.func @less$than(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xi1> {
      %less = arith.cmpf olt, %a, %b : tensor<?xf32>
      return %less : tensor<?xi1>
    }";

const SOFTMAX: &str = "
    func.func @softmax(%x: tensor<?x256xf32>) -> tensor<?x256xf32> {
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x, %c0 : tensor<?x256xf32>
      %empty = tensor.empty(%rows) : tensor<?x256xf32>
      %y = linalg.softmax dimension(1) ins(%x : tensor<?x256xf32>)
        outs(%empty : tensor<?x256xf32>) -> tensor<?x256xf32>
      return %y : tensor<?x256xf32>
    }";

const FOR_RDNA3: Case = Case {
    name: "for_rdna3",
    source: Mlir(SOFTMAX, &["--iree-vulkan-target=rdna3"]),
    grid: [3, 1, 1],
    constants: &[3, 0],
    numpy: "
            inputs = [np.float32(random.normal(size=(3, 256)))]
            powers = np.exp(np.float64(inputs[0]))
            expected = np.float32(powers / powers.sum(1, keepdims=True))",
};
