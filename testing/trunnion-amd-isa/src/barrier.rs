//! The workgroup's barrier. On gfx1201 a wave signals the barrier and waits for it in two separate
//! instructions. The older architectures' `s_barrier` does both.

use std::collections::VecDeque;

use crate::wave::{State, Wave};
use crate::{FaultResult, unsupported};

/// A wave's progress through the barrier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Barrier {
    Idle,
    /// The wave has signalled, and some other wave may not have.
    Signalled,
    /// Every wave has signalled, and this wave has not yet finished its wait.
    Complete,
}

pub fn signal(wave: &mut Wave) -> FaultResult {
    if wave.barrier != Barrier::Idle {
        return unsupported("signalling a barrier twice with no wait between");
    }
    wave.barrier = Barrier::Signalled;
    Ok(())
}

pub fn wait(wave: &mut Wave) -> FaultResult {
    if wave.barrier == Barrier::Idle {
        return unsupported("waiting for a barrier before signalling it, which hangs a GPU");
    }
    wave.state = State::AtBarrier;
    Ok(())
}

pub fn end_wave(wave: &mut Wave) -> FaultResult {
    if wave.barrier != Barrier::Idle {
        return unsupported("ending between a barrier's signal and its wait");
    }
    wave.state = State::Ended;
    Ok(())
}

/// Completes the barrier if all of a workgroup's remaining `waves` have signalled it, and resumes
/// the waves that wait for a completed barrier.
pub fn update(waves: &mut VecDeque<Wave>) {
    if waves.iter().all(|wave| wave.barrier == Barrier::Signalled) {
        waves.iter_mut().for_each(|wave| wave.barrier = Barrier::Complete);
    }
    for wave in waves {
        if (wave.state, wave.barrier) == (State::AtBarrier, Barrier::Complete) {
            (wave.state, wave.barrier) = (State::Running, Barrier::Idle);
        }
    }
}
