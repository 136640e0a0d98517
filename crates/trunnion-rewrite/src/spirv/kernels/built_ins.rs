//! Translates built-ins. Thread and workgroup ids have 32 bits in a shader and 64 in a kernel.

use spirv::{BuiltIn, Op};

use super::builder::{INT, LONG, Shape};
use super::{Result, Rewriter, unsupported};
use trunnion_formats::spirv::words::{Id, damaged};

impl Rewriter<'_> {
    /// Loads a whole built-in, or one `lane` of it.
    pub(super) fn built_in(
        &mut self,
        built_in: BuiltIn,
        lane: Option<u64>,
        shape: Shape,
    ) -> Result<Id> {
        use BuiltIn::*;
        let native = match built_in {
            WorkgroupId | NumWorkgroups | LocalInvocationId | GlobalInvocationId => {
                Shape { lanes: 3, ..LONG }
            }
            // Not every driver has this built-in, so it is computed from the local id.
            LocalInvocationIndex => {
                let id = self.built_in(LocalInvocationId, None, Shape { lanes: 3, ..INT })?;
                let lanes = self.out.lanes(id, Shape { lanes: 3, ..INT });
                let mut index = lanes[2];
                for axis in [1, 0] {
                    let size = self.out.number(INT, self.workgroup_size[axis].into());
                    let scaled = self.out.compute(Op::IMul, INT, &[index, size]);
                    index = self.out.compute(Op::IAdd, INT, &[scaled, lanes[axis]]);
                }
                return Ok(index);
            }
            SubgroupId | NumSubgroups | SubgroupLocalInvocationId => {
                self.pin_subgroup_size()?;
                INT
            }
            // A kernel's own `SubgroupSize` is smaller in a partial last subgroup, so use a
            // constant.
            SubgroupSize => {
                let size = self.pin_subgroup_size()?;
                return Ok(self.out.number(shape, size.into()));
            }
            _ => return Err(unsupported(format_args!("the built-in {built_in:?}"))),
        };
        let whole = self.out.input(built_in, native);
        let mut lanes = self.out.lanes(whole, native);
        if let Some(lane) = lane {
            lanes = lanes.get(lane as usize).into_iter().copied().collect();
        }
        if lanes.len() != shape.lanes as usize {
            return Err(
                damaged(format_args!("the built-in {built_in:?} has the wrong type")).into()
            );
        }
        lanes
            .iter_mut()
            .for_each(|lane| *lane = self.out.resize(*lane, native.lane(), shape.lane()));
        Ok(self.out.join_lanes(shape, &lanes))
    }
}
