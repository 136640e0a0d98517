//! The agents: what each GPU is, which CPU is nearest to it, and which GPUs can work together.

use std::ffi::CStr;

use trunnion_formats::amd::Isa;
use trunnion_hal::internal::DescribeDevice;
use trunnion_hal::{DeviceClass, DeviceInfo, Result, ensure, error};
use trunnion_sys::hsa::*;

use super::NAME;
use super::hsa::{Hsa, call, list, query};
use super::pools::GpuPools;
use crate::check_listed;

/// What ROCm 7 states for every chip. ROCm 6 claims more, though gfx12 has 16 bits for y and z.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 0xFFFF, 0xFFFF];
/// The most threads of a workgroup, on every architecture.
const MAX_THREADS: u32 = 1024;

/// The GPUs that were picked, at least one, and all the CPUs.
pub(super) struct Topology {
    pub(super) cpus: Vec<hsa_agent_t>,
    pub(super) gpus: Vec<Gpu>,
}

#[derive(Clone)]
pub(super) struct Gpu {
    pub(super) agent: hsa_agent_t,
    /// Its place among all of the machine's GPUs.
    pub(super) index: usize,
    /// A place in [`Topology::cpus`].
    pub(super) nearest_cpu: usize,
    pub(super) info: DeviceInfo,
    /// Its own, and from ROCm 6.4 on its family's generic one.
    isas: Vec<Isa>,
    pub(super) pools: GpuPools,
}

impl Topology {
    /// The whole machine, whose GPUs need not be alike.
    pub(super) fn discover(hsa: &Hsa) -> Result<Self> {
        let (mut cpus, mut gpus) = (Vec::new(), Vec::new());
        // SAFETY: the call only visits.
        for agent in unsafe { list!(hsa.hsa_iterate_agents()) }? {
            // SAFETY: the attribute is an enum.
            match unsafe { query!(hsa.hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE)) }? {
                HSA_DEVICE_TYPE_CPU => cpus.push(agent),
                HSA_DEVICE_TYPE_GPU => gpus.push(agent),
                _ => {}
            }
        }
        ensure!(
            !gpus.is_empty(),
            Unavailable,
            "HSA has no GPU; does ROCR_VISIBLE_DEVICES hide it?"
        );
        ensure!(!cpus.is_empty(), Unavailable, "HSA has no CPU agent, and so no host memory");
        let describe = |(index, agent)| Gpu::describe(hsa, agent, index, &cpus);
        Ok(Self { gpus: gpus.into_iter().enumerate().map(describe).collect::<Result<_>>()?, cpus })
    }

    pub(super) fn devices(&self) -> Vec<DeviceInfo> {
        self.gpus.iter().map(|gpu| gpu.info.clone()).collect()
    }

    /// Keeps only some GPUs, in the order given.
    pub(super) fn pick(self, indices: &[usize]) -> Result<Self> {
        check_listed(&self.devices(), indices)?;
        let gpus: Vec<_> = indices.iter().map(|&index| self.gpus[index].clone()).collect();
        let first = gpus.first().ok_or_else(|| error!(InvalidArgument, "no GPU was picked"))?;
        let is_shared = |isa: &Isa| gpus.iter().all(|gpu| gpu.lists(isa));
        ensure!(
            first.isas.iter().any(is_shared),
            Unsupported,
            "{} share no instruction set; open each of them alone",
            gpus.iter().map(Gpu::label).collect::<Vec<_>>().join(" and ")
        );
        Ok(Self { gpus, cpus: self.cpus })
    }
}

impl Gpu {
    fn describe(hsa: &Hsa, agent: hsa_agent_t, index: usize, cpus: &[hsa_agent_t]) -> Result<Self> {
        let isas = isas_of(hsa, agent)?;
        let own =
            isas.first().ok_or_else(|| error!(Unsupported, "GPU {index} has no known ISA"))?;
        // ROCm 6.0 lacks these two. It is taken to have discrete GPUs, all near the first CPU.
        // SAFETY: the first is an agent's handle, and the second 8 bytes of flags.
        let (nearest, properties): (Option<u64>, Option<u64>) = unsafe {
            (
                query!(hsa.hsa_agent_get_info(agent, HSA_AMD_AGENT_INFO_NEAREST_CPU)).ok(),
                query!(hsa.hsa_agent_get_info(agent, HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES)).ok(),
            )
        };
        // The header's constant is the number of the bit, though it looks like a mask.
        let class = match properties.unwrap_or(0) >> HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU & 1 {
            0 => DeviceClass::DiscreteGpu,
            _ => DeviceClass::IntegratedGpu,
        };
        // SAFETY: the first is 64 characters, and the second a `u32`.
        let (product, units): ([u8; 64], u32) = unsafe {
            (
                query!(hsa.hsa_agent_get_info(agent, HSA_AMD_AGENT_INFO_PRODUCT_NAME))?,
                query!(hsa.hsa_agent_get_info(agent, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT))?,
            )
        };
        let pools = GpuPools::find(hsa, agent)?;

        let mut info = DeviceInfo::new(NAME, format!("{NAME}:{index}"), class);
        info.description = match text(&product) {
            "" => format!("AMD {}", own.chip()),
            product => product.into(),
        };
        info.architecture = own.to_string();
        info.memory = pools.memory_len as u64;
        info.concurrency = units.max(1);
        info.max_grid = MAX_GRID;
        info.max_workgroup_size = [MAX_THREADS; 3];
        info.max_workgroup_threads = MAX_THREADS;
        info.max_shared_memory = pools.shared_memory_len as u32;
        info.binding_alignment = 1;
        let nearest_cpu = cpus.iter().position(|cpu| Some(cpu.handle) == nearest).unwrap_or(0);
        Ok(Self { agent, index, nearest_cpu, info, isas, pools })
    }

    /// For a message.
    pub(super) fn label(&self) -> String {
        format!("{} ({})", self.info.name, self.info.architecture)
    }

    /// The names of what it runs, its own chip first.
    pub(super) fn chips(&self) -> impl Iterator<Item = &str> {
        self.isas.iter().map(Isa::chip)
    }

    fn lists(&self, isa: &Isa) -> bool {
        self.chips().any(|chip| chip == isa.chip())
    }

    /// HSA's list decides, as a release that lists no generic target loads none.
    pub(super) fn runs(&self, code: &Isa) -> bool {
        self.lists(code) && self.isas[0].has_modes_of(code)
    }
}

fn isas_of(hsa: &Hsa, agent: hsa_agent_t) -> Result<Vec<Isa>> {
    let mut isas = Vec::new();
    // SAFETY: the first call only visits, the second writes a `u32`, and the third that many bytes,
    // which may not count the NUL.
    unsafe {
        for isa in list!(hsa.hsa_agent_iterate_isas(agent))? {
            let len: u32 = query!(hsa.hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME_LENGTH))?;
            let mut name = vec![0u8; len as usize + 1];
            call!(hsa.hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name.as_mut_ptr().cast()))?;
            isas.extend(Isa::parse(text(&name)));
        }
    }
    Ok(isas)
}

fn text(bytes: &[u8]) -> &str {
    let text = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    str::from_utf8(text).unwrap_or_default().trim()
}
