//! The selection of a CPU's memory pools, tested by making HSA report mock pools.

use trunnion_hal::{Buffer, ErrorKind, MemoryKind, Result};
use trunnion_sys::hsa::*;

use super::rig::*;
use super::spy::{self, Call, Hooked, REAL};

super::cases![
    pools_are_the_first_of_their_kind,
    pools_must_be_global_allocatable_and_accessible_by_all,
    the_kernarg_pool_is_the_last_choice_for_fine_grained_memory,
    the_region_is_the_first_that_is_global_allocatable_and_fine_grained,
    each_missing_pool_is_its_own_error,
];

/// A mock pool or region; both use the same flag values. Its handle is its index in a list.
#[derive(Clone, Copy)]
struct MockPool {
    segment: u32,
    flags: u32,
    is_allocatable: bool,
    is_accessible_by_all: bool,
}

const fn pool(flags: u32) -> MockPool {
    MockPool {
        segment: HSA_AMD_SEGMENT_GLOBAL,
        flags,
        is_allocatable: true,
        is_accessible_by_all: true,
    }
}

const COARSE: MockPool = pool(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
const FINE: MockPool = pool(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED);
const KERNARG_ONLY: MockPool = pool(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
const KERNARG: MockPool = pool(FINE.flags | KERNARG_ONLY.flags);
const EXTENDED: MockPool = pool(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED);

/// The functions that list pools, describe a pool and allocate from one.
const POOLS: [&str; 3] = [
    "hsa_amd_agent_iterate_memory_pools",
    "hsa_amd_memory_pool_get_info",
    "hsa_amd_memory_pool_allocate",
];
const REGIONS: [&str; 3] =
    ["hsa_agent_iterate_regions", "hsa_region_get_info", "hsa_memory_allocate"];

fn is_cpu(handle: u64) -> bool {
    let agent = hsa_agent_t { handle };
    let mut kind = u32::MAX;
    // SAFETY: the attribute is an enum.
    unsafe { (REAL.hsa_agent_get_info)(agent, HSA_AGENT_INFO_DEVICE, (&raw mut kind).cast()) };
    kind == HSA_DEVICE_TYPE_CPU
}

/// Makes each CPU report these mock pools. An allocation from one fails, and records the pool's
/// index.
fn mock_pools(
    [list, describe, allocate]: [&'static str; 3],
    pools: &[MockPool],
) -> Hooked<Vec<u64>> {
    let pools = pools.to_vec();
    spy::hook(Vec::new(), move |chosen, call: &Call<'_>| {
        if call.name == list && is_cpu(call.args[0]) {
            return call.visit(0..pools.len() as u64);
        }
        match call.args.first().and_then(|&handle| pools.get(handle as usize)) {
            Some(pool) if call.name == describe => match call.args[1] as u32 {
                HSA_AMD_MEMORY_POOL_INFO_SEGMENT => call.answer(pool.segment),
                HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => call.answer(pool.flags),
                HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED => call.answer(pool.is_allocatable),
                HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL => {
                    call.answer(pool.is_accessible_by_all)
                }
                HSA_AMD_MEMORY_POOL_INFO_SIZE => call.answer(1usize << 30),
                _ => HSA_STATUS_ERROR_INVALID_ARGUMENT.into(),
            },
            Some(_) if call.name == allocate => {
                chosen.push(call.args[0]);
                HSA_STATUS_ERROR.into()
            }
            _ => call.forward(),
        }
    })
}

/// Returns the indices of the coarse-grained, kernarg and fine-grained pools that the driver
/// selects.
fn chosen_pools(pools: &[MockPool]) -> Result<Vec<u64>> {
    let chosen = mock_pools(POOLS, pools);
    let device = open()?;
    device.allocate(MemoryKind::Host, 1).unwrap_err();
    let mut recorder = device.record();
    recorder.fill(&device.allocate(MemoryKind::Device, 1)?, &[0])?;
    device.submit(&recorder.finish()?, &[] as &[Buffer]).unwrap_err();
    device.allocate(MemoryKind::Shared, 1).unwrap_err();
    Ok(chosen.take())
}

fn pools_are_the_first_of_their_kind() {
    let pools = [EXTENDED, FINE, FINE, KERNARG, KERNARG, COARSE, COARSE];
    assert_eq!(chosen_pools(&pools).unwrap(), [5, 3, 1]);
}

fn pools_must_be_global_allocatable_and_accessible_by_all() {
    let disqualifiers: [fn(MockPool) -> MockPool; 3] = [
        |pool| MockPool { segment: HSA_AMD_SEGMENT_READONLY, ..pool },
        |pool| MockPool { is_allocatable: false, ..pool },
        |pool| MockPool { is_accessible_by_all: false, ..pool },
    ];
    let good = [COARSE, KERNARG, FINE];
    for disqualify in disqualifiers {
        assert_eq!(chosen_pools(&[good.map(disqualify), good].concat()).unwrap(), [3, 4, 5]);
    }
}

fn the_kernarg_pool_is_the_last_choice_for_fine_grained_memory() {
    assert_eq!(chosen_pools(&[KERNARG, COARSE, KERNARG, FINE]).unwrap(), [1, 0, 3]);
    assert_eq!(chosen_pools(&[COARSE, KERNARG, KERNARG]).unwrap(), [0, 1, 1]);
}

fn the_region_is_the_first_that_is_global_allocatable_and_fine_grained() {
    let group = MockPool { segment: HSA_REGION_SEGMENT_GROUP, ..FINE };
    let fixed = MockPool { is_allocatable: false, ..FINE };
    let chosen = mock_pools(REGIONS, &[group, fixed, COARSE, EXTENDED, KERNARG, FINE]);
    assert_error(open(), ErrorKind::Failed, &["hsa_memory_allocate"]);
    assert_eq!(chosen.take(), [4]);
}

fn each_missing_pool_is_its_own_error() {
    for (pools, missing) in [
        (&[FINE, KERNARG][..], "no coarse-grained memory pool"),
        (&[COARSE, FINE], "no kernarg memory pool"),
        (&[COARSE, KERNARG_ONLY, EXTENDED], "no fine-grained memory pool"),
    ] {
        assert_error(chosen_pools(pools), ErrorKind::NotFound, &["CPU agent 0", missing]);
    }
    let _regions = mock_pools(REGIONS, &[COARSE]);
    assert_error(open(), ErrorKind::NotFound, &["CPU agent 0", "no fine-grained region"]);
}
