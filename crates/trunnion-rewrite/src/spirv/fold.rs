//! Rewrites a shader to run a grid that exceeds a device's limits.
//!
//! The *logical* grid is the one that the shader was written for. The device runs a *physical* grid
//! that is within its limits and has at least as many workgroups. A new entry point maps each
//! physical workgroup to a logical one, returns early in the surplus workgroups, and calls the
//! shader with the logical grid's built-ins.

use std::collections::BTreeMap;

use spirv::{BuiltIn, Decoration, Op, StorageClass};

use super::declarations::Declarations;
use super::patch::entry_point_with;
use trunnion_formats::Result;
use trunnion_formats::spirv::function_of;
use trunnion_formats::spirv::index::{Index, Variable};
use trunnion_formats::spirv::words::{HEADER_WORDS, Id, damaged, emit, parse};
use trunnion_formats::spirv::{Descriptor, DescriptorKind, EntryPoint};

const INPUT: u32 = StorageClass::Input as u32;

/// The workgroup count per axis that every Vulkan device supports.
const PORTABLE_LIMIT: u32 = 65_535;

/// Returns a physical grid that every device can run, or `None` if `grid` has 2³¹ workgroups or
/// more.
pub fn folded_grid(grid: [u32; 3]) -> Option<[u32; 3]> {
    let total = grid.into_iter().try_fold(1, u32::checked_mul).filter(|&total| total < 1 << 31)?;
    let rows = total.div_ceil(PORTABLE_LIMIT).max(1);
    Some([total.div_ceil(rows), rows, 1])
}

/// Returns a module whose only entry point is `entry`, and the descriptor of a new storage buffer
/// from which that entry point reads its logical grid as three `u32`s. The descriptor differs from
/// all of `taken`.
///
/// At dispatch, the logical grid must have fewer than 2³¹ workgroups, and the physical grid must be
/// either the logical grid or the result of [`folded_grid`].
pub fn fold_grid(
    words: &[u32],
    entry: &EntryPoint,
    taken: &[Descriptor],
) -> Result<(Vec<u32>, Descriptor)> {
    let index = Index::new(words)?;
    let function = function_of(&index, &entry.name)?;
    let size = entry.workgroup_size.ok_or_else(|| damaged("a shader has no workgroup size"))?;
    let is_free = |&number: &u32| taken.iter().all(|it| (it.set, it.binding) != (0, number));
    let binding = (0..).find(is_free).unwrap_or_default();

    let is_input = |(_, variable): &(&Id, &Variable)| variable.class == Some(StorageClass::Input);
    let inputs: BTreeMap<Id, Id> =
        index.variables.iter().filter(is_input).map(|(&id, it)| (id, it.pointee)).collect();
    let is_entry = |operands: &[u32]| operands.get(1) == Some(&function);
    let declaration = (index.each(Op::EntryPoint).find(|it| is_entry(it.operands)))
        .ok_or_else(|| damaged("an entry point is not declared"))?;
    let head_len = entry_point_with(declaration, |_| false)?.len();
    let listed = &declaration.operands[head_len..];

    let mut wrapper = Wrapper::new(&index);
    let (id, grid_variable) = wrapper.write(function, size, binding, listed, &inputs)?;
    // Before SPIR-V 1.4 an entry point lists only its inputs; from 1.4 it lists all its variables.
    let lists_all = index.header.version >= (1, 4);
    let mut operands = entry_point_with(declaration, |_| lists_all)?;
    operands[1] = id;
    operands.extend(wrapper.built_ins.values().chain(lists_all.then_some(&grid_variable)));
    if operands.len() >= u16::MAX.into() {
        return Err(declaration.malformed());
    }

    let mut out = words[..HEADER_WORDS].to_vec();
    // The `StorageBuffer` class needs SPIR-V 1.3, which is backward compatible with earlier
    // versions.
    out[1] = out[1].max(0x0001_0300);
    out[3] = wrapper.new.bound();
    let mut entry_point = Some(operands);
    let mut decorations = Some(&wrapper.new.decorations);
    for instruction in &index.preamble {
        if instruction.op().is_some_and(|op| op.is_type() || op == Op::Line) {
            out.extend(decorations.take().into_iter().flatten());
        }
        match (instruction.op(), instruction.operands) {
            (Some(Op::EntryPoint), _) => {
                entry_point.take().inspect(|operands| emit(&mut out, Op::EntryPoint, operands));
            }
            (Some(op @ (Op::ExecutionMode | Op::ExecutionModeId)), [target, rest @ ..]) => {
                if *target == function {
                    emit(&mut out, op, &[&[id], rest].concat());
                }
            }
            // The shader's inputs become private variables, which the new entry point sets.
            (Some(Op::Decorate), [target, ..]) if inputs.contains_key(target) => {}
            (Some(Op::TypePointer), &[pointer, INPUT, pointee]) => {
                emit(&mut out, Op::TypePointer, &[pointer, StorageClass::Private as u32, pointee]);
            }
            (Some(Op::Variable), &[pointer, variable, INPUT]) => {
                emit(&mut out, Op::Variable, &[pointer, variable, StorageClass::Private as u32]);
            }
            _ => instruction.copy_to(&mut out),
        }
    }
    out.extend(&wrapper.new.globals);
    parse(words)?.1[index.preamble.len()..].iter().for_each(|it| it.copy_to(&mut out));
    out.extend(wrapper.code);
    Ok((out, Descriptor { set: 0, binding, kind: DescriptorKind::Storage }))
}

/// Builds the new entry point.
struct Wrapper<'a> {
    index: &'a Index<'a>,
    new: Declarations,
    /// The type of a vector of three `u32`s.
    uvec3: Id,
    /// The new input variable for each built-in that is read from the device.
    built_ins: BTreeMap<u32, Id>,
    code: Vec<u32>,
}

impl<'a> Wrapper<'a> {
    fn new(index: &'a Index<'a>) -> Self {
        let mut new = Declarations::new(index);
        let uvec3 = new.unique_type(index, Op::TypeVector, &[new.uint, 3]);
        Self { index, new, uvec3, built_ins: BTreeMap::new(), code: Vec::new() }
    }

    /// Emits the entry point. Returns its function, and the variable that holds the logical grid.
    fn write(
        &mut self,
        shader: Id,
        workgroup_size: [u32; 3],
        binding: u32,
        listed: &[Id],
        inputs: &BTreeMap<Id, Id>,
    ) -> Result<(Id, Id)> {
        let [void, _, _, signature] = self.index.function(shader)?[0].first()?;
        let [function, start, body, end] = [(); 4].map(|()| self.new.id());
        emit(&mut self.code, Op::Function, &[void, function, 0, signature]);
        emit(&mut self.code, Op::Label, &[start]);
        let (grid_variable, grid) = self.read_logical_grid(binding);
        let (group, is_needed) = self.logical_workgroup(grid);

        for (&variable, &type_id) in listed.iter().filter_map(|id| inputs.get_key_value(id)) {
            let built_in = (self.index.decorations.value(variable, Decoration::BuiltIn))
                .ok_or_else(|| damaged(format_args!("the input %{variable} is not a built-in")))?;
            let value = match BuiltIn::from_u32(built_in) {
                Some(BuiltIn::NumWorkgroups) => self.as_type(grid, type_id),
                Some(BuiltIn::WorkgroupId) => self.as_type(group, type_id),
                Some(BuiltIn::LocalInvocationId) => {
                    let thread = self.read(built_in, self.uvec3);
                    self.as_type(thread, type_id)
                }
                Some(BuiltIn::GlobalInvocationId) => {
                    let size = workgroup_size.map(|threads| self.new.number(threads));
                    let size = self.compute(Op::CompositeConstruct, self.uvec3, &size);
                    let first = self.compute(Op::IMul, self.uvec3, &[group, size]);
                    let thread = self.read(BuiltIn::LocalInvocationId as u32, self.uvec3);
                    self.compute(Op::IAdd, type_id, &[first, thread])
                }
                _ => self.read(built_in, type_id),
            };
            emit(&mut self.code, Op::Store, &[variable, value]);
        }

        // The condition is uniform across a workgroup, so the shader's barriers stay valid.
        emit(&mut self.code, Op::SelectionMerge, &[end, 0]);
        emit(&mut self.code, Op::BranchConditional, &[is_needed, body, end]);
        emit(&mut self.code, Op::Label, &[body]);
        self.compute(Op::FunctionCall, void, &[shader]);
        emit(&mut self.code, Op::Branch, &[end]);
        emit(&mut self.code, Op::Label, &[end]);
        emit(&mut self.code, Op::Return, &[]);
        emit(&mut self.code, Op::FunctionEnd, &[]);
        Ok((function, grid_variable))
    }

    /// Returns the variable of the grid's buffer, and the loaded grid.
    fn read_logical_grid(&mut self, binding: u32) -> (Id, Id) {
        const STORAGE: u32 = StorageClass::StorageBuffer as u32;
        let new = &mut self.new;
        let uvec3 = self.uvec3;
        let block = new.structure(&[(uvec3, 0)]);
        new.decorate(block, Decoration::Block, &[]);
        let pointer = new.add_type(Op::TypePointer, &[STORAGE, block]);
        let variable = new.id();
        emit(&mut new.globals, Op::Variable, &[pointer, variable, STORAGE]);
        new.decorate(variable, Decoration::DescriptorSet, &[0]);
        new.decorate(variable, Decoration::Binding, &[binding]);
        new.decorate(variable, Decoration::NonWritable, &[]);
        let pointer = new.add_type(Op::TypePointer, &[STORAGE, uvec3]);
        let member = new.number(0);
        let grid_pointer = self.compute(Op::AccessChain, pointer, &[variable, member]);
        (variable, self.compute(Op::Load, uvec3, &[grid_pointer]))
    }

    /// Returns this workgroup's id in the logical `grid`, and whether that id is inside the grid.
    fn logical_workgroup(&mut self, grid: Id) -> (Id, Id) {
        let uint = self.new.uint;
        let uvec3 = self.uvec3;
        let boolean = self.new.unique_type(self.index, Op::TypeBool, &[]);
        let physical_grid = self.read(BuiltIn::NumWorkgroups as u32, uvec3);
        let physical_group = self.read(BuiltIn::WorkgroupId as u32, uvec3);
        let [[width, height, depth], [columns, _, _], [x, y, z]] =
            [grid, physical_grid, physical_group].map(|vector| {
                [0, 1, 2].map(|axis| self.compute(Op::CompositeExtract, uint, &[vector, axis]))
            });

        // In a folded grid `z` is 0. In an unfolded grid `layer` is 0, and the id comes out
        // unchanged.
        let above = self.compute(Op::IMul, uint, &[y, columns]);
        let number = self.compute(Op::IAdd, uint, &[above, x]);
        let row = self.compute(Op::UDiv, uint, &[number, width]);
        let layer = self.compute(Op::UDiv, uint, &[row, height]);
        let unfolded = [
            self.compute(Op::UMod, uint, &[number, width]),
            self.compute(Op::UMod, uint, &[row, height]),
            self.compute(Op::IAdd, uint, &[layer, z]),
        ];
        let is_inside = self.compute(Op::ULessThan, boolean, &[unfolded[2], depth]);
        (self.compute(Op::CompositeConstruct, uvec3, &unfolded), is_inside)
    }

    /// Loads one of the physical built-ins.
    fn read(&mut self, built_in: u32, type_id: Id) -> Id {
        let new = &mut self.new;
        let variable = *self.built_ins.entry(built_in).or_insert_with(|| {
            let pointer = new.add_type(Op::TypePointer, &[INPUT, type_id]);
            let variable = new.id();
            emit(&mut new.globals, Op::Variable, &[pointer, variable, INPUT]);
            new.decorate(variable, Decoration::BuiltIn, &[built_in]);
            variable
        });
        self.compute(Op::Load, type_id, &[variable])
    }

    /// Casts a `uvec3` to `type_id`, because a shader may declare a built-in with signed integers.
    fn as_type(&mut self, uvec3: Id, type_id: Id) -> Id {
        if type_id == self.uvec3 { uvec3 } else { self.compute(Op::Bitcast, type_id, &[uvec3]) }
    }

    fn compute(&mut self, op: Op, type_id: Id, operands: &[u32]) -> Id {
        let id = self.new.id();
        emit(&mut self.code, op, &[&[type_id, id], operands].concat());
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folded_grid_is_portable_and_has_less_than_a_column_to_spare() {
        for grid in [[65_536, 1, 1], [1, 131_071, 1], [3, 5, 70_001], [i32::MAX as u32, 1, 1]] {
            let [columns, rows, layers] = folded_grid(grid).unwrap();
            assert!(columns.max(rows) <= PORTABLE_LIMIT && layers == 1);
            assert!(columns * rows - grid.iter().product::<u32>() < rows);
        }
        assert_eq!(folded_grid([1 << 16, 1 << 15, 1]), None);
        assert_eq!(folded_grid([u32::MAX; 3]), None);
    }
}
