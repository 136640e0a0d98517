//! Constants, and arithmetic on scalars and vectors.

use super::{Form, Kernel, Type, Value};
use crate::mlir::{Operator, joined};

impl Kernel {
    /// The constant with this bit pattern.
    pub fn constant(&mut self, element: Type, bits: u64) -> Value {
        let spare = 64 - 8 * element.bytes() as u32;
        let literal = match element {
            Type::Bool => (bits & 1).to_string(),
            Type::F16 | Type::F32 | Type::F64 => format!("{:#X}", bits << spare >> spare),
            _ => ((bits << spare).cast_signed() >> spare).to_string(),
        };
        self.pure(element, 1, format!("arith.constant {literal} : {}", element.text(1)), &[])
    }

    pub fn integer(&mut self, element: Type, value: i64) -> Value {
        self.constant(element, value.cast_unsigned())
    }

    pub fn float(&mut self, value: f32) -> Value {
        self.constant(Type::F32, value.to_bits().into())
    }

    pub fn zeros(&mut self, element: Type, lanes: i64) -> Value {
        let zero = self.constant(element, 0);
        self.splat(zero, lanes)
    }

    /// Repeats a scalar in each lane. A vector is returned as it is.
    pub fn splat(&mut self, value: Value, lanes: i64) -> Value {
        if lanes == 1 || self.lanes(value) > 1 {
            return value;
        }
        if self.machine.is_gpu() {
            return self.join_lanes(vec![value; lanes as usize]);
        }
        let element = self.element(value);
        let (scalar, vector) = (element.text(1), element.text(lanes));
        let operation = format!("vector.broadcast {} : {scalar} to {vector}", self.name(value));
        self.pure(element, lanes, operation, &[value])
    }

    /// Makes a GPU's vector of scalars.
    pub fn join_lanes(&mut self, lanes: Vec<Value>) -> Value {
        if let [only] = lanes[..] {
            return only;
        }
        let key = format!("lanes {lanes:?}");
        self.find(&key).unwrap_or_else(|| {
            let depth = lanes.iter().map(|lane| self.values[lane.0].depth).max().unwrap_or(0);
            let vector = self.add_value(self.element(lanes[0]), Form::Scalars(lanes), depth);
            self.scopes[depth].results.insert(key, vector);
            vector
        })
    }

    /// One lane of a vector. A scalar is the same in every lane.
    pub fn lane(&mut self, value: Value, lane: i64) -> Value {
        match &self.values[value.0].form {
            Form::Scalars(lanes) => lanes[lane as usize],
            Form::Named { lanes: 1, .. } => value,
            Form::Named { name, .. } => {
                let element = self.element(value);
                let (scalar, vector) = (element.text(1), self.type_of(value));
                let operation = format!("vector.extract {name}[{lane}] : {scalar} from {vector}");
                self.pure(element, 1, operation, &[value])
            }
        }
    }

    /// Applies `build` to each lane of a GPU's vectors.
    pub fn for_each_lane(
        &mut self,
        lanes: i64,
        mut build: impl FnMut(&mut Self, i64) -> Value,
    ) -> Value {
        let results = (0..lanes).map(|lane| build(self, lane)).collect();
        self.join_lanes(results)
    }

    /// Applies an operator to each lane. Scalar operands are repeated in each lane.
    pub fn apply(&mut self, operator: Operator, operands: &[Value], result: Type) -> Value {
        let source = self.element(operands[0]);
        match (operator, source, result) {
            (Operator::Convert("extf"), Type::Bf16, _) => return self.widen_bf16(operands[0]),
            (Operator::Convert("truncf"), _, Type::Bf16) => return self.round_to_bf16(operands[0]),
            _ => {}
        }
        let lanes = operands.iter().map(|&operand| self.lanes(operand)).max().unwrap_or(1);
        if lanes > 1 && self.machine.is_gpu() {
            return self.for_each_lane(lanes, |k, lane| {
                let scalars: Vec<_> = operands.iter().map(|&it| k.lane(it, lane)).collect();
                k.apply(operator, &scalars, result)
            });
        }
        if let (Operator::Plain(name @ ("maximumf" | "minimumf")), Type::F32) = (operator, result)
            && self.machine.gpu().is_some_and(|gpu| gpu.is_hopper)
        {
            // For this target, the operation would be expanded into four instructions.
            let instruction = format!("{}.NaN.f32 $0, $1, $2;", &name[..3]);
            return self.pure_instruction(&instruction, result, operands);
        }
        let operands: Vec<_> = operands.iter().map(|&operand| self.splat(operand, lanes)).collect();
        let names: Vec<_> = operands.iter().map(|&operand| self.name(operand)).collect();
        let operation = operator.text(&names, &source.text(lanes), &result.text(lanes));
        self.pure(result, lanes, operation, &operands)
    }

    /// Applies an operator whose operands and result have one type.
    pub fn compute(&mut self, name: &'static str, operands: &[Value]) -> Value {
        self.apply(Operator::Plain(name), operands, self.element(operands[0]))
    }

    /// Applies an integer operator to a value and a constant.
    pub fn with_integer(&mut self, name: &'static str, value: Value, constant: i64) -> Value {
        let constant = self.integer(self.element(value), constant);
        self.compute(name, &[value, constant])
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.compute(if self.element(a).is_float() { "addf" } else { "addi" }, &[a, b])
    }

    pub fn multiply(&mut self, a: Value, b: Value) -> Value {
        self.compute(if self.element(a).is_float() { "mulf" } else { "muli" }, &[a, b])
    }

    /// `a * b + sum`.
    pub fn multiply_add(&mut self, a: Value, b: Value, sum: Value) -> Value {
        // On a CPU the compiler fuses the two operations if the processor can, and `math.fma` would
        // be a library call if it cannot.
        if self.machine.is_gpu() && self.element(a).is_float() {
            return self.compute("math.fma", &[a, b, sum]);
        }
        let product = self.multiply(a, b);
        self.add(product, sum)
    }

    pub fn compare(&mut self, predicate: &'static str, a: Value, b: Value) -> Value {
        let name = if self.element(a).is_float() { "cmpf" } else { "cmpi" };
        self.apply(Operator::Compare(name, predicate), &[a, b], Type::Bool)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.apply(Operator::Select, &[condition, if_true, if_false], self.element(if_true))
    }

    pub fn bitcast(&mut self, value: Value, to: Type) -> Value {
        self.apply(Operator::Convert("bitcast"), &[value], to)
    }

    /// Converts between two float types, or between two signed integer types.
    pub fn convert(&mut self, value: Value, to: Type) -> Value {
        let from = self.element(value);
        let name = match (from.is_float(), from.bytes() < to.bytes()) {
            _ if from == to => return value,
            _ if from == Type::Index || to == Type::Index => "index_cast",
            (true, true) => "extf",
            (true, false) => "truncf",
            (false, true) => "extsi",
            (false, false) => "trunci",
        };
        let converted = self.apply(Operator::Convert(name), &[value], to);
        if let Some(bounds) = self.zero_outside.get(&value).cloned() {
            self.zero_outside.insert(converted, bounds);
        }
        converted
    }

    fn widen_bf16(&mut self, value: Value) -> Value {
        let bits = self.apply(Operator::Convert("extui"), &[value], Type::I32);
        let shifted = self.with_integer("shli", bits, 16);
        self.bitcast(shifted, Type::F32)
    }

    /// Rounds to nearest, with ties to even.
    fn round_to_bf16(&mut self, value: Value) -> Value {
        const QUIET_NAN: i64 = 0x7FC0_0000;
        let bits = self.bitcast(value, Type::I32);
        let upper = self.with_integer("shrui", bits, 16);
        let is_odd = self.with_integer("andi", upper, 1);
        let half = self.with_integer("addi", is_odd, 0x7FFF);
        let rounded = self.add(bits, half);
        let is_nan = self.compare("uno", value, value);
        let nan = self.integer(Type::I32, QUIET_NAN);
        let chosen = self.select(is_nan, nan, rounded);
        let shifted = self.with_integer("shrui", chosen, 16);
        self.apply(Operator::Convert("trunci"), &[shifted], Type::Bf16)
    }

    /// Chooses lanes of two of a CPU's vectors. The lanes of `b` are numbered after those of `a`.
    pub fn shuffle(&mut self, a: Value, b: Value, lanes: impl Iterator<Item = i64>) -> Value {
        let lanes: Vec<_> = lanes.collect();
        if let [only] = lanes[..] {
            return self.lane(a, only);
        }
        let kind = self.type_of(a);
        let operation = format!(
            "vector.shuffle {}, {} [{}] : {kind}, {kind}",
            self.name(a),
            self.name(b),
            joined(&lanes)
        );
        self.pure(self.element(a), lanes.len() as i64, operation, &[a, b])
    }

    /// Repeats a CPU's vector of 32 bits `count` times.
    pub fn repeat_word(&mut self, word: Value, count: i64) -> Value {
        let cast = |k: &mut Self, value: Value, element: Type, lanes: i64| {
            let to = format!("vector<{lanes}x{}>", element.text(1));
            let operation =
                format!("vector.bitcast {} : {} to {to}", k.name(value), k.type_of(value));
            k.pure(element, lanes, operation, &[value])
        };
        let single = cast(self, word, Type::I32, 1);
        let operation = format!("vector.extract {}[0] : i32 from vector<1xi32>", self.name(single));
        let scalar = self.pure(Type::I32, 1, operation, &[single]);
        let repeated = self.splat(scalar, count);
        cast(self, repeated, self.element(word), self.lanes(word) * count)
    }

    /// Calls an LLVM intrinsic that has no side effect, and whose result has the type of `like`.
    pub fn intrinsic(&mut self, name: &str, operands: &[Value], like: Value) -> Value {
        let operation = format!(
            "llvm.call_intrinsic \"{name}\"({}) : ({}) -> {}",
            joined(operands.iter().map(|&operand| self.name(operand))),
            joined(operands.iter().map(|&operand| self.type_of(operand))),
            self.type_of(like)
        );
        self.pure(self.element(like), self.lanes(like), operation, operands)
    }

    /// Combines the lanes of a vector, whose length is a power of two, into a scalar.
    pub fn reduce_lanes(
        &mut self,
        mut value: Value,
        combine: &dyn Fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        while self.lanes(value) > 1 {
            let half = self.lanes(value) / 2;
            let [low, high] = [0, half].map(|start| {
                if self.machine.is_gpu() {
                    self.for_each_lane(half, |k, lane| k.lane(value, start + lane))
                } else {
                    self.shuffle(value, value, start..start + half)
                }
            });
            value = combine(self, low, high);
        }
        value
    }

    /// Whether a condition holds in any lane.
    pub fn any_lane(&mut self, condition: Value) -> Value {
        if self.machine.is_gpu() || self.lanes(condition) == 1 {
            return self.reduce_lanes(condition, &|k, a, b| k.compute("ori", &[a, b]));
        }
        let (name, kind) = (self.name(condition), self.type_of(condition));
        let operation = format!("vector.reduction <or>, {name} : {kind} into i1");
        self.pure(Type::Bool, 1, operation, &[condition])
    }
}
