//! Global, flat, scratch and buffer instructions.

use super::address::{Address, Addresses};
use super::atomic::{self, Atomic};
use super::{LaneData, by_size, each_lane, private_bytes, segment_bytes};
use crate::code::{Instruction, vectorised};
use crate::syntax::{Scope, Statement};
use crate::wave::{SharedState, Wave, lanes_of};
use crate::{Arch, Caching, Fault, FaultResult, PRIVATE_APERTURE, SHARED_APERTURE};

#[derive(Clone, Copy)]
struct Access {
    is_load: bool,
    caching: Caching,
}

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    let name = s.name.clone();
    let [family, verb, ref words @ ..] = name.split('_').collect::<Vec<_>>()[..] else {
        return s.unknown();
    };
    let [glc, slc, dlc, sc0, sc1, _] = ["glc", "slc", "dlc", "sc0", "sc1", "nt"].map(|f| s.flag(f));
    let scope = s.scope()?;
    // Apart from selecting the atomics that return a value, gfx1201's `th` is a cache hint.
    let returns = glc || sc0 || s.take("th").is_some_and(|hint| hint.ends_with("_RETURN"));
    let mut operands = s.operands.clone();
    if operands.len() < 2 {
        return s.unknown();
    }
    let is_buffer = family == "buffer";
    if verb == "atomic" {
        let Some(atomic) = Atomic::find(words) else { return s.unknown() };
        let result = match (returns, is_buffer) {
            (false, _) => None,
            (true, true) => Some(operands[0].vector()?),
            (true, false) => Some(operands.remove(0).vector()?),
        };
        let data = operands.remove(usize::from(!is_buffer)).vector()?;
        return Ok(update(atomic, Address::new(s, family, &operands)?, data, result));
    }
    let is_load = verb == "load";
    let data = LaneData::new(words, operands.remove(usize::from(!is_load && !is_buffer)));
    let (Some(data), "load" | "store") = (data, verb) else { return s.unknown() };
    // These are the bits that LLVM sets on a volatile or atomic access. Together with `slc`, they
    // only hint that the data should not stay in the cache.
    let is_coherent = match s.context.arch {
        Arch::Gfx1100 => (glc || dlc) && !slc,
        Arch::Gfx1201 => scope >= Scope::Agent,
        Arch::Gfx942 => sc1,
    };
    let caching = if is_coherent { Caching::Coherent } else { Caching::Cached };
    let address = Address::new(s, family, &operands)?;
    by_size!(s, data.bytes, transfer(Access { is_load, caching }, address, data))
}

fn transfer<const N: usize>(access: Access, address: Address, data: LaneData) -> Instruction {
    vectorised(
        #[inline(always)]
        move |wave, shared| {
            let mut addresses = address.resolve(wave)?;
            let fully_in_bounds = addresses.in_range(wave.exec(), N);
            if N <= 4
                || fully_in_bounds == wave.exec()
                || fully_in_bounds == addresses.in_range(wave.exec(), 4)
            {
                return access.apply::<N>(wave, shared, &addresses, fully_in_bounds, data);
            }
            // The buffer ends in the middle of some lane's access. Hardware checks the range of
            // each word separately, so transfer one word at a time.
            for register in data.register..data.register + N / 4 {
                let in_bounds = addresses.in_range(wave.exec(), 4);
                access.apply::<4>(
                    wave,
                    shared,
                    &addresses,
                    in_bounds,
                    LaneData { register, ..data },
                )?;
                addresses.lanes.iter_mut().for_each(|address| *address += 4);
            }
            Ok(())
        },
    )
}

impl Access {
    #[inline(always)]
    fn apply<const N: usize>(
        self,
        wave: &mut Wave,
        shared: &mut SharedState<'_>,
        addresses: &Addresses,
        in_bounds: u64,
        data: LaneData,
    ) -> FaultResult {
        let mut values = [[0; N]; 64];
        if !self.is_load {
            for lane in lanes_of(in_bounds) {
                data.store(&wave.halves[lane / 32], lane, &mut values[lane]);
                match lds_or_private_bytes(wave, shared, addresses, lane, N)? {
                    Some(bytes) => bytes.copy_from_slice(&values[lane]),
                    None => {
                        shared.memory.write(addresses.lanes[lane], &values[lane], self.caching)?
                    }
                }
            }
            return Ok(());
        }
        let global = in_bounds & addresses.below(SHARED_APERTURE);
        shared.memory.gather(&addresses.lanes, global, values.as_flattened_mut(), self.caching)?;
        for lane in lanes_of(in_bounds & !global) {
            if let Some(bytes) = lds_or_private_bytes(wave, shared, addresses, lane, N)? {
                values[lane].copy_from_slice(bytes);
            }
        }
        let exec = wave.exec();
        for (half, (file, values)) in
            wave.halves.iter_mut().zip(values.as_chunks::<32>().0).enumerate()
        {
            each_lane(exec, half, |lane| data.load(file, lane, &values[lane]));
        }
        Ok(())
    }
}

/// Returns the LDS or private bytes that a lane accesses, or `None` for a global address.
#[inline(always)]
fn lds_or_private_bytes<'a>(
    wave: &'a mut Wave,
    shared: &'a mut SharedState<'_>,
    addresses: &Addresses,
    lane: usize,
    len: usize,
) -> FaultResult<Option<&'a mut [u8]>> {
    let address = addresses.lanes[lane];
    match (addresses.has_apertures, address >> 32 << 32) {
        (_, ..SHARED_APERTURE) => Ok(None),
        (true, SHARED_APERTURE) => segment_bytes(shared.lds, "LDS", address as u32, len).map(Some),
        (true, PRIVATE_APERTURE) => private_bytes(wave, lane, address as u32, len).map(Some),
        _ => Err(Fault::Violation(address).into()),
    }
}

/// Builds an atomic instruction. A compare-and-swap's second operand is in the registers that
/// follow the first operand, which starts at `data`.
fn update(atomic: Atomic, address: Address, data: usize, result: Option<usize>) -> Instruction {
    Box::new(move |wave, shared| {
        let addresses = address.resolve(wave)?;
        let in_bounds = addresses.in_range(wave.exec(), atomic.bytes);
        for lane in lanes_of(wave.exec()) {
            let [first, second] =
                [data, data + atomic.bytes / 4].map(|at| atomic.read(wave, at, lane));
            let address = addresses.lanes[lane];
            let change = |old| (atomic.change)(old, first, second);
            let old = if in_bounds >> lane & 1 == 0 {
                0
            } else if !address.is_multiple_of(atomic.bytes as u64) {
                return Err(Fault::Violation(address).into());
            } else if let Some(bytes) =
                lds_or_private_bytes(wave, shared, &addresses, lane, atomic.bytes)?
            {
                atomic::update(bytes, change)
            } else {
                shared.memory.update(address, atomic.bytes, &change)?
            };
            if let Some(register) = result {
                atomic.write(wave, register, lane, old);
            }
        }
        Ok(())
    })
}
