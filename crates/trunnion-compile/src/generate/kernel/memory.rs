//! Loads and stores, of scalars and of vectors, that are guarded by bounds.

use super::indices::position_in;
use super::{Kernel, LAYOUT, Type, Value, output_binding};
use crate::generate::buffer::Buffer;
use crate::generate::index::{Atom, Index};
use crate::generate::machine::Language;
use crate::mlir::joined;

/// The cost of one lane of an access whose lanes are not adjacent in memory.
const STRIDED_LANE_COST: f64 = 3.0;
/// In a buffer of at most this many elements, no part of a 32-bit address overflows.
const SMALL_LENGTH: i64 = 1 << 28;
const SPIRV_LANES: i64 = 4;

/// The condition `0 <= index < end`. A list of bounds is called a *guard*.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    index: Index,
    end: Index,
}

impl Bound {
    /// Returns `guard` with one more bound, unless that always holds.
    pub fn add(guard: &[Self], index: &Index, end: &Index) -> Vec<Self> {
        let mut guard = guard.to_vec();
        let expanded = index.expanded();
        if !index.is_within(end) && !expanded.is_within(end) {
            // An aligned vector is wholly inside an aligned range, or wholly outside it.
            let lanes = expanded.lanes();
            let first = expanded.first_of_consecutive();
            let first = first.filter(|it| it.is_multiple_of(lanes) && end.is_multiple_of(lanes));
            position_in(&mut guard, Self { index: first.unwrap_or(expanded), end: end.clone() });
        }
        guard
    }

    /// Whether the bound provably fails.
    pub fn never_holds(&self) -> bool {
        self.index.range().1 < 0 || (&self.index - &self.end).range().0 >= 0
    }
}

/// A flat array: a buffer, or memory that a workgroup owns.
#[derive(Clone)]
pub struct Memory {
    pub(super) name: String,
    pub(super) memref_type: String,
    pub element: Type,
    pub(super) role: Role,
    pub(super) is_small: bool,
    pub(super) least_length: i64,
    /// For SPIR-V, which cannot load several elements at once, the same buffer as an array of
    /// vectors: its name and its type.
    pub(super) vectors: Option<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    /// The kernel never reads its output.
    Output,
    Local,
}

/// A load of a vector, which is zero unless the condition holds.
#[derive(Clone)]
pub(super) struct Load {
    pub memory: Memory,
    pub address: Index,
    pub condition: Option<Value>,
}

/// How the lanes of one access are arranged.
struct Access {
    address: Index,
    lanes: i64,
    /// The part of the guard that is the same for all lanes.
    uniform: Option<Value>,
    /// The rest of the guard.
    mask: Option<Value>,
}

impl Kernel {
    fn binding(&mut self, buffer: &Buffer, ordinal: &str, role: Role) -> Memory {
        self.require_indexable(&buffer.length);
        let element = buffer.element;
        let flags = if role == Role::Input { "ReadOnly|Indirect" } else { "Indirect" };
        let declare = |k: &mut Self, lanes: i64| {
            let length = buffer.length.div_ceil(lanes);
            let size = length.known().map_or("?".into(), |length| length.max(1).to_string());
            let memref_type = format!(
                "memref<{size}x{}, #hal.descriptor_type<storage_buffer>>",
                element.text(lanes)
            );
            let mut operation = format!(
                "hal.interface.binding.subspan layout({LAYOUT}) binding({ordinal}) alignment(64) \
                 flags(\"{flags}\") : {memref_type}"
            );
            if length.known().is_none() {
                let length = k.index(&length);
                let length = k.convert(length, Type::Index);
                operation += &format!("{{{}}}", k.name(length));
            }
            let value = k.pure(element, 1, operation, &[]);
            (k.name(value), memref_type)
        };
        // A buffer is declared at the start of the kernel, even when a branch uses it first.
        let inner = self.scopes.split_off(1);
        let (name, memref_type) = declare(self, 1);
        let has_vectors = self.machine.speaks(Language::SpirV)
            && role == Role::Input
            && element == Type::F32
            && buffer.length.is_multiple_of(SPIRV_LANES);
        let vectors = has_vectors.then(|| declare(self, SPIRV_LANES));
        self.scopes.extend(inner);
        let is_small = buffer.length.known().is_some_and(|length| length <= SMALL_LENGTH);
        let least_length = buffer.length.known().unwrap_or(0);
        Memory { name, memref_type, element, role, is_small, least_length, vectors }
    }

    pub fn input(&mut self, buffer: &Buffer) -> Memory {
        let ordinal = position_in(&mut self.interface.inputs, buffer.clone());
        self.binding(buffer, &ordinal.to_string(), Role::Input)
    }

    pub fn output(&mut self, number: usize, buffer: &Buffer) -> Memory {
        self.binding(buffer, &output_binding(number), Role::Output)
    }

    /// Whether all the bounds hold, or `None` if there are none.
    pub fn holds<'b>(&mut self, guard: impl IntoIterator<Item = &'b Bound>) -> Option<Value> {
        let mut tests = Vec::new();
        for bound in guard {
            let [index, end] = [&bound.index, &bound.end].map(|index| self.index(index));
            tests.push(self.compare("ult", index, end));
        }
        tests.sort_by_key(|test| self.values[test.0].depth);
        tests.into_iter().reduce(|a, b| self.compute("andi", &[a, b]))
    }

    /// Returns `value` where the guard holds, and elsewhere the constant with these bits.
    pub fn or_constant(&mut self, guard: &[Bound], value: Value, bits: u64) -> Value {
        let known = self.zero_outside.get(&value).filter(|_| bits == 0);
        let missing: Vec<_> =
            guard.iter().filter(|it| known.is_none_or(|known| !known.contains(it))).collect();
        let Some(holds) = self.holds(missing) else { return value };
        let other = self.constant(self.element(value), bits);
        let result = self.select(holds, value, other);
        if bits == 0 {
            self.zero_outside.insert(result, guard.to_vec());
        }
        result
    }

    fn access(&mut self, address: &Index, guard: &[Bound]) -> Access {
        let address = address.expanded();
        let uniform = self.holds(guard.iter().filter(|bound| bound.index.lanes() == 1));
        let mask = self.holds(guard.iter().filter(|bound| bound.index.lanes() > 1));
        let lanes = address.lanes().max(mask.map_or(1, |mask| self.lanes(mask)));
        Access { address, lanes, uniform, mask }
    }

    /// The operand of a memory operation, such as `%a[%i]`, for each lane of `address`.
    fn locations(&mut self, memory: &Memory, address: &Index) -> Vec<String> {
        let position = if let Some(position) = address.known() {
            self.integer(Type::Index, position)
        } else if memory.is_small || !self.machine.is_gpu() {
            // A constant that is added last becomes the instruction's immediate offset.
            let constant =
                address.filter(|atoms| atoms.iter().all(|it| matches!(it, Atom::Lane(_))));
            let width = if self.machine.is_gpu() { self.index_type } else { Type::I64 };
            let rest = self.index_as(&(address - &constant), width);
            let rest = self.convert(rest, Type::Index);
            let constant = self.index_as(&constant, Type::Index);
            self.add(rest, constant)
        } else {
            let narrow = self.index(address);
            self.convert(narrow, Type::Index)
        };
        let location = |lane| {
            let position = self.lane(position, lane);
            format!("{}[{}]", memory.name, self.name(position))
        };
        (0..address.lanes()).map(location).collect()
    }

    fn location(&mut self, memory: &Memory, address: &Index) -> String {
        self.locations(memory, address).swap_remove(0)
    }

    /// The operands of one instruction that accesses all the lanes, if the target has one.
    fn whole_vector(&mut self, memory: &Memory, access: &Access) -> Option<(String, String)> {
        let first = access.address.first_of_consecutive()?;
        let mut alignment = String::new();
        if self.machine.is_gpu() {
            let is_possible = access.mask.is_none() && first.is_multiple_of(access.lanes);
            if !is_possible || self.machine.speaks(Language::SpirV) {
                return None;
            }
            alignment = format!(" alignment = {}", (access.lanes * memory.element.bytes()).min(16));
        }
        Some((self.location(memory, &first), alignment))
    }

    fn spirv_vector_load(&mut self, memory: &Memory, access: &Access) -> Option<String> {
        let (name, memref_type) =
            memory.vectors.as_ref().filter(|_| access.lanes == SPIRV_LANES)?;
        let first = access.address.first_of_consecutive()?;
        let position = first.divided_exactly(&SPIRV_LANES.into())?;
        let location = self.location(&Memory { name: name.clone(), ..memory.clone() }, &position);
        Some(format!("memref.load {location} : {memref_type}"))
    }

    /// The operands of a CPU's gather or scatter: the base with the offsets, the mask, and the
    /// types of the three.
    fn scattered(&mut self, memory: &Memory, access: &Access) -> String {
        self.charge(STRIDED_LANE_COST * access.lanes as f64);
        let offsets = self.index(&access.address);
        let offsets = self.splat(offsets, access.lanes);
        let all = self.constant(Type::Bool, 1);
        let mask = self.splat(access.mask.unwrap_or(all), access.lanes);
        format!("{}[{}], {}", self.location(memory, &0.into()), self.name(offsets), self.name(mask))
    }

    fn scattered_types(&self, memory: &Memory, lanes: i64) -> String {
        let vectors = [self.index_type, Type::Bool, memory.element].map(|it| it.text(lanes));
        format!("{}, {}", memory.memref_type, joined(vectors))
    }

    /// The location and the condition of each lane, for an access that takes one instruction per
    /// lane.
    fn each_lane(&mut self, memory: &Memory, access: &Access) -> Vec<(String, Option<Value>)> {
        if access.address.lanes() > 1 && access.address.first_of_consecutive().is_none() {
            self.charge(STRIDED_LANE_COST * access.lanes as f64);
        }
        let locations = self.locations(memory, &access.address).into_iter().cycle();
        let lanes = (0..access.lanes).zip(locations);
        lanes
            .map(|(lane, location)| (location, access.mask.map(|it| self.lane(it, lane))))
            .collect()
    }

    pub(super) fn load_if(
        &mut self,
        condition: Option<Value>,
        element: Type,
        lanes: i64,
        load: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        let Some(condition) = condition else { return load(self) };
        let zeros = self.zeros(element, lanes);
        self.branch(condition, 1.0, &[zeros], |k| vec![load(k)])[0]
    }

    /// Emits the stores of some lanes, each with its own condition, if `condition` holds.
    fn store_if(&mut self, condition: Option<Value>, stores: &[(String, Option<Value>)]) {
        let emit = |k: &mut Self| {
            for (store, condition) in stores {
                match condition {
                    Some(_) => k.store_if(*condition, &[(store.clone(), None)]),
                    None => k.effect(store),
                }
            }
            Vec::new()
        };
        match condition {
            Some(condition) => self.branch(condition, 1.0, &[], emit),
            None => emit(self),
        };
    }

    /// Loads an element for each lane of `address`. Where the guard fails, no memory is accessed
    /// and the value is unspecified.
    pub fn load(&mut self, memory: &Memory, address: &Index, guard: &[Bound]) -> Value {
        let position =
            address.expanded().known().filter(|it| (0..memory.least_length).contains(it));
        if let Some(position) = position.filter(|_| memory.role == Role::Input) {
            // This load cannot fault, so it leaves all loops, with the work that depends only on
            // it.
            let location = self.location(memory, &position.into());
            let operation = format!("memref.load {location} : {}", memory.memref_type);
            return self.pure(memory.element, 1, operation, &[]);
        }
        let access = self.access(address, guard);
        if memory.role != Role::Input {
            return self.load_anew(memory, &access);
        }
        let key =
            format!("{} {:?} {:?} {:?}", memory.name, access.address, access.uniform, access.mask);
        let value = self.once(key, |k| k.load_anew(memory, &access));
        if access.mask.is_none() {
            let load = Load {
                memory: memory.clone(),
                address: address.clone(),
                condition: access.uniform,
            };
            self.whole_loads.insert(value, load);
        }
        if access.mask.is_none() || access.address.lanes() > 1 {
            self.zero_outside.insert(value, guard.to_vec());
        }
        value
    }

    fn load_anew(&mut self, memory: &Memory, access: &Access) -> Value {
        let Memory { element, memref_type, .. } = memory;
        let element = *element;
        let load_scalar = |k: &mut Self, location: &str| {
            k.emit(element, 1, &format!("memref.load {location} : {memref_type}"))
        };
        if access.address.lanes() == 1 {
            let location = self.location(memory, &access.address);
            let any = access.mask.map(|mask| self.any_lane(mask));
            let condition =
                any.into_iter().chain(access.uniform).reduce(|a, b| self.compute("andi", &[a, b]));
            return self.load_if(condition, element, 1, |k| load_scalar(k, &location));
        }
        let lanes = access.lanes;
        let vector = element.text(lanes);
        let zeros = self.zeros(element, lanes);
        let zeros = self.name(zeros);
        let whole_vector = self.whole_vector(memory, access);
        let operation = match (whole_vector, access.mask) {
            (None, None) if let Some(load) = self.spirv_vector_load(memory, access) => load,
            (Some((location, alignment)), None) => {
                format!("vector.load {location}{alignment} : {memref_type}, {vector}")
            }
            (Some((location, _)), Some(mask)) => format!(
                "vector.maskedload {location}, {}, {zeros} : \
                 {memref_type}, {}, {vector} into {vector}",
                self.name(mask),
                self.type_of(mask)
            ),
            (None, _) if self.machine.is_gpu() => {
                let each = self.each_lane(memory, access);
                return self.load_if(access.uniform, element, lanes, |k| {
                    k.for_each_lane(lanes, |k, lane| {
                        let (location, condition) = &each[lane as usize];
                        k.load_if(*condition, element, 1, |k| load_scalar(k, location))
                    })
                });
            }
            (None, _) => {
                let operands = self.scattered(memory, access);
                let types = self.scattered_types(memory, lanes);
                format!("vector.gather {operands}, {zeros} : {types} into {vector}")
            }
        };
        self.load_if(access.uniform, element, lanes, |k| {
            let loaded = k.emit(element, lanes, &operation);
            if k.machine.is_gpu() {
                k.for_each_lane(lanes, |k, lane| k.lane(loaded, lane))
            } else {
                loaded
            }
        })
    }

    /// Stores each lane of `value` for which the guard holds.
    pub fn store(&mut self, memory: &Memory, address: &Index, guard: &[Bound], value: Value) {
        let access = self.access(address, guard);
        if memory.role == Role::Output && access.uniform.is_some() {
            self.compute_here(value);
        }
        let stores = self.stores(memory, &access, value);
        self.deferring_depth =
            (memory.role == Role::Output && self.machine.is_gpu()).then(|| self.depth());
        self.store_if(access.uniform, &stores);
        self.deferring_depth = None;
    }

    /// The operations of a store, each with any condition of its own.
    fn stores(
        &mut self,
        memory: &Memory,
        access: &Access,
        value: Value,
    ) -> Vec<(String, Option<Value>)> {
        let lanes = access.lanes;
        let memref_type = &memory.memref_type;
        let vector = memory.element.text(lanes);
        let whole_vector = self.whole_vector(memory, access);
        if lanes == 1 || (self.machine.is_gpu() && whole_vector.is_none()) {
            let each =
                (0..).zip(self.each_lane(memory, access)).map(|(lane, (location, condition))| {
                    let scalar = self.lane(value, lane);
                    (
                        format!("memref.store {}, {location} : {memref_type}", self.name(scalar)),
                        condition,
                    )
                });
            return each.collect();
        }
        let mut value = self.splat(value, lanes);
        if self.machine.is_gpu() {
            let scalars: Vec<_> = (0..lanes).map(|lane| self.lane(value, lane)).collect();
            let names = joined(scalars.iter().map(|&scalar| self.name(scalar)));
            let operation = format!("vector.from_elements {names} : {vector}");
            value = self.pure(memory.element, lanes, operation, &scalars);
        }
        let value = self.name(value);
        let operation = match (whole_vector, access.mask) {
            (Some((location, alignment)), None) => {
                format!("vector.store {value}, {location}{alignment} : {memref_type}, {vector}")
            }
            (Some((location, _)), Some(mask)) => format!(
                "vector.maskedstore {location}, {}, {value} : {memref_type}, {}, {vector}",
                self.name(mask),
                self.type_of(mask)
            ),
            (None, _) => {
                let operands = self.scattered(memory, access);
                format!(
                    "vector.scatter {operands}, {value} : {}",
                    self.scattered_types(memory, lanes)
                )
            }
        };
        vec![(operation, None)]
    }

    /// Starts to move an element into a CPU's second-level cache. The address need not be valid.
    pub fn prefetch(&mut self, memory: &Memory, address: &Index) {
        let location = self.location(memory, address);
        self.effect(&format!(
            "memref.prefetch {location}, read, locality<2>, data : {}",
            memory.memref_type
        ));
    }
}
