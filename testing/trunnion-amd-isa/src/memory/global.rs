//! Global, flat, scratch and buffer instructions.

use super::address::{Address, Addresses};
use super::atomic::{self, Atomic};
use super::{Data, by_size, each_lane, private, within};
use crate::code::{Instruction, vectorised};
use crate::syntax::Statement;
use crate::wave::{Shared, Wave, lanes_of};
use crate::{Caching, Chip, Fault, Outcome, PRIVATE_APERTURE, SHARED_APERTURE};

#[derive(Clone, Copy)]
struct Access {
    is_load: bool,
    caching: Caching,
}

pub fn decode(s: &mut Statement<'_>) -> Outcome<Instruction> {
    let name = s.name.clone();
    let [family, verb, ref words @ ..] = name.split('_').collect::<Vec<_>>()[..] else {
        return s.unknown();
    };
    let [glc, slc, dlc, sc0, sc1, _] = ["glc", "slc", "dlc", "sc0", "sc1", "nt"].map(|f| s.flag(f));
    let mut operands = s.operands.clone();
    if operands.len() < 2 {
        return s.unknown();
    }
    let is_buffer = family == "buffer";
    if verb == "atomic" {
        let Some(atomic) = Atomic::find(words) else { return s.unknown() };
        let result = match (glc || sc0, is_buffer) {
            (false, _) => None,
            (true, true) => Some(operands[0].vector()?),
            (true, false) => Some(operands.remove(0).vector()?),
        };
        let data = operands.remove(usize::from(!is_buffer)).vector()?;
        return Ok(update(atomic, Address::new(s, family, &operands)?, data, result));
    }
    let is_load = verb == "load";
    let data = Data::new(words, operands.remove(usize::from(!is_load && !is_buffer)));
    let (Some(data), "load" | "store") = (data, verb) else { return s.unknown() };
    // As LLVM marks what is volatile or atomic. With `slc` it is only a hint against keeping it.
    let is_coherent = if s.site.chip == Chip::Gfx942 { sc1 } else { (glc || dlc) && !slc };
    let caching = if is_coherent { Caching::Coherent } else { Caching::Cached };
    let address = Address::new(s, family, &operands)?;
    by_size!(s, data.bytes, transfer(Access { is_load, caching }, address, data))
}

fn transfer<const N: usize>(access: Access, address: Address, data: Data) -> Instruction {
    vectorised(
        #[inline(always)]
        move |wave, shared| {
            let mut addresses = address.resolve(wave)?;
            let whole = addresses.in_range(wave.exec(), N);
            if N <= 4 || whole == wave.exec() || whole == addresses.in_range(wave.exec(), 4) {
                return access.apply::<N>(wave, shared, &addresses, whole, data);
            }
            // A buffer ends inside some lane's access, and its range is checked word by word.
            for register in data.register..data.register + N / 4 {
                let inside = addresses.in_range(wave.exec(), 4);
                access.apply::<4>(wave, shared, &addresses, inside, Data { register, ..data })?;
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
        shared: &mut Shared<'_>,
        addresses: &Addresses,
        inside: u64,
        data: Data,
    ) -> Outcome {
        let mut values = [[0; N]; 64];
        if !self.is_load {
            for lane in lanes_of(inside) {
                data.store(&wave.halves[lane / 32], lane, &mut values[lane]);
                match local(wave, shared, addresses, lane, N)? {
                    Some(bytes) => bytes.copy_from_slice(&values[lane]),
                    None => {
                        shared.memory.write(addresses.lanes[lane], &values[lane], self.caching)?
                    }
                }
            }
            return Ok(());
        }
        let global = inside & addresses.below(SHARED_APERTURE);
        shared.memory.gather(&addresses.lanes, global, values.as_flattened_mut(), self.caching)?;
        for lane in lanes_of(inside & !global) {
            if let Some(bytes) = local(wave, shared, addresses, lane, N)? {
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

/// The bytes that a lane accesses, unless they are in global memory.
#[inline(always)]
fn local<'a>(
    wave: &'a mut Wave,
    shared: &'a mut Shared<'_>,
    addresses: &Addresses,
    lane: usize,
    len: usize,
) -> Outcome<Option<&'a mut [u8]>> {
    let address = addresses.lanes[lane];
    match (addresses.has_apertures, address >> 32 << 32) {
        (_, ..SHARED_APERTURE) => Ok(None),
        (true, SHARED_APERTURE) => within(shared.lds, "LDS", address as u32, len).map(Some),
        (true, PRIVATE_APERTURE) => private(wave, lane, address as u32, len).map(Some),
        _ => Err(Fault::Violation(address).into()),
    }
}

/// A second value, for a compare-and-swap, is in the registers after `data`.
fn update(atomic: Atomic, address: Address, data: usize, result: Option<usize>) -> Instruction {
    Box::new(move |wave, shared| {
        let addresses = address.resolve(wave)?;
        let inside = addresses.in_range(wave.exec(), atomic.bytes);
        for lane in lanes_of(wave.exec()) {
            let [first, second] =
                [data, data + atomic.bytes / 4].map(|at| atomic.read(wave, at, lane));
            let (address, change) =
                (addresses.lanes[lane], |old| (atomic.change)(old, first, second));
            let old = if inside >> lane & 1 == 0 {
                0
            } else if !address.is_multiple_of(atomic.bytes as u64) {
                return Err(Fault::Violation(address).into());
            } else if let Some(bytes) = local(wave, shared, &addresses, lane, atomic.bytes)? {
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
