//! Which of a CPU's pools serve, where HSA is made to offer others than its own.

use trunnion_hal::{ErrorKind, MemoryKind, Result};
use trunnion_sys::hsa::*;

use super::rig::*;
use super::spy::{self, Call, Hooked, REAL};

super::cases![
    pools_are_the_first_of_their_kind,
    pools_must_be_global_allocatable_and_open_to_all,
    the_kernarg_pool_is_the_last_choice_for_fine_grained_memory,
    the_region_is_the_first_that_is_global_allocatable_and_fine_grained,
    each_missing_pool_is_its_own_error,
];

/// A pool or a region, whose flags have the same values. Its handle is its place in a list.
#[derive(Clone, Copy)]
struct Offer {
    segment: u32,
    flags: u32,
    is_allocatable: bool,
    is_open_to_all: bool,
}

const fn offer(flags: u32) -> Offer {
    Offer { segment: HSA_AMD_SEGMENT_GLOBAL, flags, is_allocatable: true, is_open_to_all: true }
}

const COARSE: Offer = offer(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
const FINE: Offer = offer(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED);
const KERNARG_ONLY: Offer = offer(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
const KERNARG: Offer = offer(FINE.flags | KERNARG_ONLY.flags);
const EXTENDED: Offer = offer(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED);

/// The functions that list, describe and allocate from one kind of thing.
const POOLS: [&str; 3] = [
    "hsa_amd_agent_iterate_memory_pools",
    "hsa_amd_memory_pool_get_info",
    "hsa_amd_memory_pool_allocate",
];
const REGIONS: [&str; 3] =
    ["hsa_agent_iterate_regions", "hsa_region_get_info", "hsa_memory_allocate"];

fn is_cpu(handle: u64) -> bool {
    let (agent, mut kind) = (hsa_agent_t { handle }, u32::MAX);
    // SAFETY: the attribute is an enum.
    unsafe { (REAL.hsa_agent_get_info)(agent, HSA_AGENT_INFO_DEVICE, (&raw mut kind).cast()) };
    kind == HSA_DEVICE_TYPE_CPU
}

/// Gives each CPU these offers. An allocation from one fails, and its place is noted.
fn offering([list, describe, allocate]: [&'static str; 3], offers: &[Offer]) -> Hooked<Vec<u64>> {
    let offers = offers.to_vec();
    spy::hook(Vec::new(), move |chosen, call: &Call<'_>| {
        if call.name == list && is_cpu(call.args[0]) {
            return call.visit(0..offers.len() as u64);
        }
        match call.args.first().and_then(|&handle| offers.get(handle as usize)) {
            Some(offer) if call.name == describe => match call.args[1] as u32 {
                HSA_AMD_MEMORY_POOL_INFO_SEGMENT => call.answer(offer.segment),
                HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => call.answer(offer.flags),
                HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED => call.answer(offer.is_allocatable),
                HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL => call.answer(offer.is_open_to_all),
                HSA_AMD_MEMORY_POOL_INFO_SIZE => call.answer(1usize << 30),
                _ => HSA_STATUS_ERROR_INVALID_ARGUMENT.into(),
            },
            Some(_) if call.name == allocate => {
                chosen.push(call.args[0]);
                HSA_STATUS_ERROR.into()
            }
            _ => call.pass_on(),
        }
    })
}

/// The places of the coarse-grained, kernarg and fine-grained pools.
fn chosen_pools(offers: &[Offer]) -> Result<Vec<u64>> {
    let chosen = offering(POOLS, offers);
    let device = open()?;
    device.allocate(MemoryKind::Host, 1).unwrap_err();
    let mut recorder = device.record();
    recorder.fill(&device.allocate(MemoryKind::Device, 1)?, &[0])?;
    recorder.finish().unwrap_err();
    device.allocate(MemoryKind::Shared, 1).unwrap_err();
    Ok(chosen.take())
}

fn pools_are_the_first_of_their_kind() {
    let offers = [EXTENDED, FINE, FINE, KERNARG, KERNARG, COARSE, COARSE];
    assert_eq!(chosen_pools(&offers).unwrap(), [5, 3, 1]);
}

fn pools_must_be_global_allocatable_and_open_to_all() {
    let spoilers: [fn(Offer) -> Offer; 3] = [
        |offer| Offer { segment: HSA_AMD_SEGMENT_READONLY, ..offer },
        |offer| Offer { is_allocatable: false, ..offer },
        |offer| Offer { is_open_to_all: false, ..offer },
    ];
    let good = [COARSE, KERNARG, FINE];
    for spoil in spoilers {
        assert_eq!(chosen_pools(&[good.map(spoil), good].concat()).unwrap(), [3, 4, 5]);
    }
}

fn the_kernarg_pool_is_the_last_choice_for_fine_grained_memory() {
    assert_eq!(chosen_pools(&[KERNARG, COARSE, KERNARG, FINE]).unwrap(), [1, 0, 3]);
    assert_eq!(chosen_pools(&[COARSE, KERNARG, KERNARG]).unwrap(), [0, 1, 1]);
}

fn the_region_is_the_first_that_is_global_allocatable_and_fine_grained() {
    let group = Offer { segment: HSA_REGION_SEGMENT_GROUP, ..FINE };
    let fixed = Offer { is_allocatable: false, ..FINE };
    let chosen = offering(REGIONS, &[group, fixed, COARSE, EXTENDED, KERNARG, FINE]);
    assert_error(open(), ErrorKind::Failed, &["hsa_memory_allocate"]);
    assert_eq!(chosen.take(), [4]);
}

fn each_missing_pool_is_its_own_error() {
    for (offers, missing) in [
        (&[FINE, KERNARG][..], "no coarse-grained memory pool"),
        (&[COARSE, FINE], "no kernarg memory pool"),
        (&[COARSE, KERNARG_ONLY, EXTENDED], "no fine-grained memory pool"),
    ] {
        assert_error(chosen_pools(offers), ErrorKind::NotFound, &["CPU agent 0", missing]);
    }
    let _offered = offering(REGIONS, &[COARSE]);
    assert_error(open(), ErrorKind::NotFound, &["CPU agent 0", "no fine-grained region"]);
}
