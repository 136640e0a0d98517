//! Threads that share the work on one row of a tensor.

use super::{Bound, Kernel, Type, Value};
use crate::generate::index::Index;
use crate::generate::machine::Language;
use crate::mlir::joined;

/// The threads of an NVIDIA warp. Other GPUs only use it as a unit for dividing tiles.
pub const WARP_SIZE: i64 = 32;
/// The most partial results that a thread reads in one round through shared memory.
const MAX_FAN_IN: i64 = 16;
/// A GPU thread with at most this many steps has all their loads in flight together.
pub const MAX_UNROLLED_STEPS: i64 = 12;
/// The steps of a longer loop whose loads are in flight together, if its length is static or not.
const STEPS_PER_ITERATION: [i64; 2] = [8, 4];

/// Some threads of a workgroup, whose numbers are `stride` apart. Both counts are powers of two.
#[derive(Clone)]
pub struct Team {
    pub size: i64,
    stride: i64,
    /// This thread's position in its team.
    pub member: Index,
    /// The team's position in the workgroup.
    pub slot: Index,
}

/// Gets a position, the guard that says whether it is valid, and the carried values.
type SweepBody<'f> = &'f mut dyn FnMut(&mut Kernel, Index, &[Bound], &[Value]) -> Vec<Value>;

impl Kernel {
    /// Divides the workgroup into teams. Adjacent threads are in one team if `is_contiguous`, and
    /// otherwise in adjacent teams.
    pub fn teams(&mut self, size: i64, is_contiguous: bool) -> Team {
        let count = self.threads / size;
        let thread = self.thread();
        if is_contiguous {
            let (slot, member) = thread.div_rem(&size.into());
            Team { size, stride: 1, member, slot }
        } else {
            let (member, slot) = thread.div_rem(&count.into());
            Team { size, stride: count, member, slot }
        }
    }

    /// Waits until all threads of the workgroup are here and see each other's local stores.
    pub fn barrier(&mut self) {
        if self.threads > 1 {
            self.effect("gpu.barrier");
        }
    }

    /// A loop in which the team's threads together visit each position below `extent` once, in
    /// vectors of `lanes`.
    pub fn sweep(
        &mut self,
        team: &Team,
        extent: &Index,
        lanes: i64,
        initial: &[Value],
        body: SweepBody<'_>,
    ) -> Vec<Value> {
        if !self.machine.is_gpu() && !extent.is_multiple_of(lanes) {
            // Only the last vector needs a mask.
            let whole = extent.div_rem(&lanes.into()).0;
            let carried = self.sweep(
                team,
                &(&whole * lanes),
                lanes,
                initial,
                &mut |k, position, _, carried| body(k, position, &[], carried),
            );
            let position = &whole * lanes + Index::lane(lanes);
            let guard = Bound::add(&[], &position, extent);
            let Some(has_rest) = self.holds(&Bound::add(&[], &(whole * lanes), extent)) else {
                return body(self, position, &guard, &carried);
            };
            return self.branch(has_rest, 1.0, &carried, |k| body(k, position, &guard, &carried));
        }
        let steps = extent.div_ceil(team.size * lanes);
        let unrolled = match steps.known() {
            _ if !self.machine.is_gpu() => 1,
            Some(steps @ ..=MAX_UNROLLED_STEPS) => steps.max(1),
            known => STEPS_PER_ITERATION[usize::from(known.is_none())],
        };
        self.repeat(&steps.div_ceil(unrolled), 1, initial, &mut |k, iteration, carried| {
            (0..unrolled).fold(carried.to_vec(), |carried, offset| {
                let step = &iteration * unrolled + offset;
                let position = (step * team.size + &team.member) * lanes + Index::lane(lanes);
                let guard = Bound::add(&[], &position, extent);
                body(k, position, &guard, &carried)
            })
        })
    }

    /// Combines each thread's value with those of its team. All threads of the workgroup must
    /// call this, with a barrier between one call and the next iteration's.
    pub fn reduce_team(
        &mut self,
        team: &Team,
        mut value: Value,
        combine: &dyn Fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let element = self.element(value);
        let lanes = self.lanes(value);
        let end = team.stride * team.size;
        let mut distance = team.stride;
        let can_shuffle =
            self.machine.speaks(Language::Ptx) && matches!(element, Type::I32 | Type::F32);
        while can_shuffle && distance < end.min(WARP_SIZE) {
            let other = self.for_each_lane(lanes, |k, lane| {
                let own = k.lane(value, lane);
                k.exchange(own, distance)
            });
            value = combine(self, value, other);
            distance *= 2;
        }
        while distance < end {
            let count = (end / distance).min(MAX_FAN_IN);
            let partials = self.local(element, self.threads * lanes);
            let address = |thread: Index| thread * lanes + Index::lane(lanes);
            let thread = self.thread();
            self.store(&partials, &address(thread.clone()), &[], value);
            self.barrier();
            let position = thread.div_rem(&distance.into()).0.div_rem(&count.into()).1;
            let first = thread - position * distance;
            value = self.load(&partials, &address(first.clone()), &[]);
            for other in 1..count {
                let partial = self.load(&partials, &address(&first + other * distance), &[]);
                value = combine(self, value, partial);
            }
            distance *= count;
        }
        value
    }

    /// The value of the thread in the same warp whose number differs by the bit `distance`.
    fn exchange(&mut self, value: Value, distance: i64) -> Value {
        let element = self.element(value);
        let [result, is_valid] = [element, Type::Bool].map(|it| self.fresh(it, 1, self.depth()));
        let operands =
            [value, self.integer(Type::I32, distance), self.integer(Type::I32, WARP_SIZE)];
        self.effect(&format!(
            "{}, {} = gpu.shuffle xor {} : {}",
            self.name(result),
            self.name(is_valid),
            joined(operands.map(|operand| self.name(operand))),
            element.text(1)
        ));
        result
    }
}
