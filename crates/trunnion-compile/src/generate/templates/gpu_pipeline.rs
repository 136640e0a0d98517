//! The loop in which a GPU's workgroup loads later tiles while it computes with the current ones.

use super::tile::{Operand, Tile};
use crate::generate::index::Index;
use crate::generate::kernel::{Kernel, Value};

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
}

/// Gets the number of the pass, its tiles and the carried values, and returns their next values.
type Pass<'f> = &'f mut dyn FnMut(&mut Kernel, &Index, &[Tile; 2], &[Value]) -> Vec<Value>;

impl Pipeline<'_> {
    fn tiles(&self, pass: &Index) -> [Tile; 2] {
        let stage = pass.div_rem(&self.stages.into()).1;
        self.sequences.each_ref().map(|it| Tile {
            offset: &it.tile.offset + &stage * self.stage_length,
            ..it.tile.clone()
        })
    }

    /// Starts to load a pass's tiles. Past the last pass, that accesses no buffer.
    fn fetch(&self, k: &mut Kernel, pass: &Index) -> [Vec<Option<Value>>; 2] {
        let tiles = self.tiles(pass);
        let fetched = [0, 1].map(|side| {
            let TileSequence { operand, shape, origin, axis, .. } = &self.sequences[side];
            let mut origin = origin.clone();
            origin[*axis] = &origin[*axis] + pass * shape[*axis];
            operand.fetch(k, &tiles[side], *shape, origin.each_ref())
        });
        k.end_copy_group();
        fetched
    }

    fn commit(&self, k: &mut Kernel, pass: &Index, fetched: &[Vec<Option<Value>>; 2]) {
        for ((sequence, tile), values) in self.sequences.iter().zip(self.tiles(pass)).zip(fetched) {
            sequence.operand.commit(k, &tile, sequence.shape, values);
        }
    }

    /// Emits the loop. After it, the tiles' memory is free for another use.
    pub fn run(
        &self,
        k: &mut Kernel,
        passes: &Index,
        initial: &[Value],
        body: Pass<'_>,
    ) -> Vec<Value> {
        let ahead = self.stages - 1;
        let first: Vec<_> = (0..ahead).map(|pass| self.fetch(k, &pass.into())).collect();
        for (pass, fetched) in (0..).zip(&first) {
            self.commit(k, &pass.into(), fetched);
        }
        let results = k.repeat(passes, 1, initial, &mut |k, pass, carried| {
            let later = &pass + ahead;
            if ahead == 0 {
                let fetched = self.fetch(k, &pass);
                self.commit(k, &pass, &fetched);
            }
            k.wait_for_copies((ahead - 1).max(0));
            // The barrier also says that all threads are done with the stage that is loaded next.
            k.barrier();
            let fetched = (ahead > 0).then(|| self.fetch(k, &later));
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
