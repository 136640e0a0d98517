//! Runs the workgroups of a dispatch, a slice at a time.

use std::collections::VecDeque;

use crate::launch::Start;
use crate::wave::{EXEC, File, SCC, Shared, State, Wave, ZERO};
use crate::{Failure, Interpreter, Launch, Memory};

/// As many as the simulated chips hold, so that a cooperative launch can wait for itself.
const RESIDENT_WAVES: usize = 512;

/// What LDS, private memory and scalar registers start with: as a float, a NaN.
const POISON: u8 = 0xff;

/// A dispatch in progress.
pub struct Grid {
    launch: Launch,
    start: Option<Start>,
    counts: [u64; 3],
    /// Workgroups start in no promised order, so the first is this one.
    rotation: u128,
    admitted: u128,
    resident: VecDeque<Workgroup>,
}

struct Workgroup {
    waves: VecDeque<Wave>,
    lds: Vec<u8>,
}

impl Grid {
    /// `seed` picks the order of the workgroups.
    pub fn new(launch: Launch, seed: u64) -> Self {
        let counts =
            [0, 1, 2].map(|axis| launch.grid[axis].div_ceil(launch.workgroup[axis]).into());
        let resident = VecDeque::new();
        Self { launch, start: None, counts, rotation: seed.into(), admitted: 0, resident }
    }

    /// Runs about `budget` instructions, and says whether the dispatch is complete.
    pub fn run(
        &mut self,
        interpreter: &mut Interpreter,
        memory: &mut dyn Memory,
        mut budget: usize,
    ) -> Result<bool, Failure> {
        if self.start.is_none() {
            let failure =
                |fault: Box<_>| Failure { fault: *fault, instruction: "the launch".into() };
            self.start = Some(self.launch.start(interpreter.chip, memory).map_err(failure)?);
        }
        let total: u128 = self.counts.iter().map(|&count| u128::from(count)).product();
        while budget > 0 {
            let waves = self.resident.front().map_or(0, |group| group.waves.len());
            let mut group = if self.admitted < total && waves * self.resident.len() < RESIDENT_WAVES
            {
                self.admitted += 1;
                self.workgroup((self.rotation + self.admitted) % total, interpreter)
            } else if let Some(group) = self.resident.pop_front() {
                group
            } else {
                break;
            };
            group.run(interpreter, memory, &mut budget)?;
            if !group.waves.is_empty() {
                self.resident.push_back(group);
            }
        }
        Ok(self.admitted == total && self.resident.is_empty())
    }

    fn workgroup(&self, index: u128, interpreter: &mut Interpreter) -> Workgroup {
        let (launch, start) = (&self.launch, self.start.as_ref().expect("`run` set it"));
        let [across, down, _] = self.counts.map(u128::from);
        let id = [index % across, index / across % down, index / across / down].map(|id| id as u32);
        let [x, y, z] = [0, 1, 2].map(|axis| {
            launch.workgroup[axis].min(launch.grid[axis] - id[axis] * launch.workgroup[axis])
        });

        let mut scalars = [u32::from_le_bytes([POISON; 4]); 256];
        let ids = id.iter().zip(start.wants_id).filter_map(|(id, wanted)| wanted.then_some(id));
        scalars.iter_mut().zip(start.user_registers.iter().chain(ids)).for_each(|(r, v)| *r = *v);
        scalars[usize::from(ZERO)..=usize::from(SCC) + 1].fill(0);

        let mut items = (0..z)
            .flat_map(|k| (0..y).flat_map(move |j| (0..x).map(move |i| i | j << 10 | k << 20)));
        let wave = |_| {
            let file = |_| interpreter.spare_files.pop().unwrap_or_else(File::boxed);
            let mut wave = Wave {
                scalars,
                halves: (0..start.lanes / 32).map(file).collect(),
                pc: start.pc,
                state: State::Running,
                mode: start.mode,
                scratch: vec![POISON; start.lanes * launch.private_segment_size as usize],
            };
            let mut exec = 0;
            for (lane, item) in (0..start.lanes).zip(&mut items) {
                *wave.lane_mut(0, lane) = item;
                exec |= 1 << lane;
            }
            wave.set_mask(EXEC, exec);
            wave
        };
        Workgroup {
            waves: (0..(x * y * z).div_ceil(start.lanes as u32)).map(wave).collect(),
            lds: vec![POISON; launch.group_segment_size as usize],
        }
    }
}

impl Workgroup {
    /// Runs each wave as far as it goes, until all have ended, one yields or the budget is spent.
    fn run(
        &mut self,
        interpreter: &mut Interpreter,
        memory: &mut dyn Memory,
        budget: &mut usize,
    ) -> Result<(), Failure> {
        let mut shared = Shared { memory, lds: &mut self.lds, pending: Default::default() };
        while *budget > 0 && !self.waves.is_empty() {
            if self.waves.iter().all(|wave| wave.state == State::AtBarrier) {
                self.waves.iter_mut().for_each(|wave| wave.state = State::Running);
            }
            let mut wave = self.waves.pop_front().expect("there are waves");
            interpreter.run(&mut wave, &mut shared, budget)?;
            match wave.state {
                State::Ended => interpreter.spare_files.append(&mut wave.halves),
                State::Yielding => {
                    self.waves.push_back(Wave { state: State::Running, ..wave });
                    break;
                }
                State::Running | State::AtBarrier => self.waves.push_back(wave),
            }
        }
        Ok(())
    }
}
