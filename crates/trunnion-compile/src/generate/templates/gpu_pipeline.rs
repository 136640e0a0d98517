//! The loop in which a GPU's workgroup loads later tiles while it computes with the current ones.

use super::tile::{Operand, Tile};
use crate::generate::index::Index;
use crate::generate::kernel::{Bound, Kernel, Value};

/// The tiles of one operand, of which each pass of the loop takes the next.
pub struct TileSequence<'s> {
    pub operand: &'s Operand<'s>,
    /// Where the first stage keeps its tile.
    pub tile: Tile,
    pub shape: [i64; 2],
    /// The first tile's position in the operand.
    pub origin: [Index; 2],
    /// The axis along which the tiles follow each other.
    pub axis: usize,
}

pub struct Pipeline<'p> {
    pub sequences: [TileSequence<'p>; 2],
    /// How many tiles of each sequence are in shared memory or on their way there.
    pub stages: i64,
    /// The distance between one stage's tiles and the next stage's.
    pub stage_length: i64,
    /// The stages that a pass's asynchronous instructions may still read during the next pass.
    pub lingering_stages: i64,
}

/// Gets the number of the pass, its tiles and the carried values, and returns their next values.
type Pass<'f> = &'f mut dyn FnMut(&mut Kernel, &Index, &[Tile; 2], &[Value]) -> Vec<Value>;

/// Gets the number of a pass and its tiles, of which only this thread's share has arrived.
type Arrival<'f> = &'f mut dyn FnMut(&mut Kernel, &Index, &[Tile; 2]);

impl Pipeline<'_> {
    fn tiles(&self, pass: &Index) -> [Tile; 2] {
        let stage = pass.div_rem(&self.stages.into()).1;
        self.sequences.each_ref().map(|it| it.tile.shifted(&(&stage * self.stage_length)))
    }

    /// Starts to load a pass's tiles. Past the last pass, that accesses no buffer.
    fn fetch(&self, k: &mut Kernel, pass: &Index, passes: &Index) -> [Vec<Option<Value>>; 2] {
        let tiles = self.tiles(pass);
        // Only in a cluster do the operands continue after a workgroup's last pass.
        let is_needed = if k.cluster_size > 1 { Bound::add(&[], pass, passes) } else { Vec::new() };
        let fetched = [0, 1].map(|side| {
            let TileSequence { operand, shape, origin, axis, .. } = &self.sequences[side];
            let mut origin = origin.clone();
            origin[*axis] = &origin[*axis] + pass * shape[*axis];
            operand.fetch(k, &tiles[side], *shape, origin.each_ref(), &is_needed)
        });
        k.end_copy_group();
        fetched
    }

    fn commit(&self, k: &mut Kernel, pass: &Index, fetched: &[Vec<Option<Value>>; 2]) {
        for ((sequence, tile), values) in self.sequences.iter().zip(self.tiles(pass)).zip(fetched) {
            sequence.operand.commit(k, &tile, sequence.shape, values);
        }
    }

    fn ahead(&self) -> i64 {
        self.stages - 1 - self.lingering_stages
    }

    /// Starts to load the first passes' tiles.
    pub fn start(&self, k: &mut Kernel, passes: &Index) {
        let first: Vec<_> =
            (0..self.ahead()).map(|pass| self.fetch(k, &pass.into(), passes)).collect();
        for (pass, fetched) in (0..).zip(&first) {
            self.commit(k, &pass.into(), fetched);
        }
    }

    /// Emits the loop, which must follow [`start`](Self::start). After it, the tiles' memory is
    /// free for another use.
    pub fn run(
        &self,
        k: &mut Kernel,
        passes: &Index,
        initial: &[Value],
        body: Pass<'_>,
    ) -> Vec<Value> {
        self.run_with(k, passes, initial, &mut |_, _, _| (), body)
    }

    /// Like [`run`](Self::run), with work that precedes each pass's barrier.
    pub fn run_with(
        &self,
        k: &mut Kernel,
        passes: &Index,
        initial: &[Value],
        on_arrival: Arrival<'_>,
        body: Pass<'_>,
    ) -> Vec<Value> {
        let ahead = self.ahead();
        let results = k.repeat(passes, 1, initial, &mut |k, pass, carried| {
            let later = &pass + ahead;
            if ahead == 0 {
                let fetched = self.fetch(k, &pass, passes);
                self.commit(k, &pass, &fetched);
            }
            k.wait_for_copies((ahead - 1).max(0));
            on_arrival(k, &pass, &self.tiles(&pass));
            // The barrier also says that all threads are done with the stage that is loaded next.
            k.barrier();
            let fetched = (ahead > 0).then(|| self.fetch(k, &later, passes));
            let next = body(k, &pass, &self.tiles(&pass), carried);
            match fetched {
                Some(fetched) => self.commit(k, &later, &fetched),
                None => k.barrier(),
            }
            next
        });
        k.wait_for_copies(0);
        k.barrier();
        results
    }
}
