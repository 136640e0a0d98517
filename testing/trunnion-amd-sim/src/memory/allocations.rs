//! What is allocated, and which GPUs have it in their page tables.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use libc::EINVAL;
use trunnion_amd_isa::{Fault, Outcome, Refusal};

use super::backing::{Backing, DEVICE_FILE, DOORBELL_PAGE};
use super::{Grain, PAGE};
use crate::kfd::Answer;
use crate::kfd::abi::{AllocMemory, flags};
use crate::settings::SETTINGS;

/// What new VRAM holds, so that nothing relies on zeros: as floats, NaNs.
const POISON: u8 = 0xff;

pub struct Allocation {
    pub backing: Backing,
    bytes: u64,
    flags: u32,
    /// The GPU whose memory it is, unless it is the host's.
    pub vram_of: Option<usize>,
    /// A bit for each GPU that may access it.
    mapped: u32,
    /// For VRAM, whether each page has been poisoned. That waits for its first use.
    poisoned: Vec<bool>,
    pub has_run: bool,
}

/// An entry of a page table.
#[derive(Clone, Copy)]
pub struct Page {
    /// Where the simulator finds it. Aliases of the same memory agree on this.
    pub host: u64,
    pub grain: Grain,
    pub is_writable: bool,
}

/// By their GPU addresses, which are also their handles.
#[derive(Default)]
pub struct Allocations(BTreeMap<u64, Allocation>);

impl Allocations {
    pub fn allocate(&mut self, gpu: usize, request: &mut AllocMemory) -> Answer {
        let AllocMemory { address, flags, .. } = *request;
        let bytes = request.bytes.checked_next_multiple_of(PAGE).ok_or(EINVAL)?;
        if address == 0 || bytes == 0 || self.0.contains_key(&address) {
            return Err(EINVAL);
        }
        let vram_of = (flags & flags::VRAM != 0).then_some(gpu);
        let backing = if flags & flags::USERPTR != 0 {
            Backing::borrowed(request.offset, bytes)
        } else if flags & flags::DOORBELL != 0 {
            Backing::borrowed(
                DEVICE_FILE.doorbell(DOORBELL_PAGE * gpu as u64).as_ptr() as u64,
                bytes,
            )
        } else if vram_of.is_none() {
            request.offset = DEVICE_FILE.reserve(bytes);
            Backing::in_device_file(request.offset, bytes)?
        } else if bytes <= self.free_vram(gpu) {
            // ROCr maps this with no access. Were it made readable, it would not be the VRAM.
            request.offset = DEVICE_FILE.reserve(bytes);
            Backing::hidden(bytes)?
        } else {
            return Err(libc::ENOMEM);
        };
        let poisoned = vec![false; vram_of.map_or(0, |_| bytes / PAGE) as usize];
        let new =
            Allocation { backing, bytes, flags, vram_of, mapped: 0, poisoned, has_run: false };
        self.0.insert(address, new);
        request.handle = address;
        Ok(())
    }

    pub fn remove(&mut self, handle: u64) -> Answer<Allocation> {
        self.0.remove(&handle).ok_or(EINVAL)
    }

    pub fn map(&mut self, handle: u64, gpus: u32, is_mapped: bool) -> Answer {
        let allocation = self.0.get_mut(&handle).ok_or(EINVAL)?;
        if is_mapped
            && !SETTINGS.has_peers
            && allocation.vram_of.is_some_and(|own| gpus != 1 << own)
        {
            return Err(EINVAL);
        }
        allocation.mapped = allocation.mapped & !gpus | if is_mapped { gpus } else { 0 };
        Ok(())
    }

    pub fn bytes(&self, counts: impl Fn(&Allocation) -> bool) -> u64 {
        self.0.values().filter(|it| counts(it)).map(|it| it.bytes).sum()
    }

    pub fn free_vram(&self, gpu: usize) -> u64 {
        SETTINGS.vram - self.bytes(|it| it.vram_of == Some(gpu))
    }

    /// A GPU address of the memory that the simulator has at `host`.
    pub fn gpu_address(&self, host: u64) -> Option<u64> {
        let (address, found) = self.0.iter().find(|(_, it)| it.backing.range().contains(&host))?;
        Some(address + (host - found.backing.start))
    }

    /// The allocation that `gpu` sees at `address`, and the offset in it.
    fn find(&mut self, gpu: usize, address: u64) -> Outcome<(&mut Allocation, u64)> {
        let nearest = self.0.range_mut(..=address).next_back();
        let found = nearest.map(|(start, it)| (it, address - start));
        let found = found.filter(|(it, offset)| *offset < it.bytes && it.mapped >> gpu & 1 == 1);
        found.ok_or_else(|| Fault::Page(address, Refusal::NotPresent).into())
    }

    /// The page that `address` is in.
    pub fn page(&mut self, gpu: usize, address: u64) -> Outcome<Page> {
        let (allocation, offset) = self.find(gpu, address)?;
        let host = allocation.backing.start + offset / PAGE * PAGE;
        if let Some(poisoned @ false) = allocation.poisoned.get_mut((offset / PAGE) as usize) {
            *poisoned = true;
            // SAFETY: the page is in the allocation's own mapping.
            unsafe { std::ptr::write_bytes(host as *mut u8, POISON, PAGE as usize) };
        }
        let grain = match allocation.flags {
            any if any & flags::VRAM != 0 => Grain::Device,
            any if any & (flags::UNCACHED | flags::DOORBELL | flags::MMIO_REMAP) != 0 => {
                Grain::Uncached
            }
            any if any & flags::COHERENT != 0 => Grain::Fine,
            _ => Grain::Coarse,
        };
        Ok(Page { host, grain, is_writable: allocation.flags & flags::WRITABLE != 0 })
    }

    /// Notes that the code at `address` is run.
    pub fn execute(&mut self, gpu: usize, address: u64) -> Outcome {
        let (allocation, _) = self.find(gpu, address)?;
        if allocation.flags & flags::EXECUTABLE == 0 {
            return Err(Fault::Page(address, Refusal::NoExecute).into());
        }
        allocation.has_run = true;
        Ok(())
    }

    /// Reads as the packet processor does, past all caches.
    pub fn read(&mut self, gpu: usize, address: u64, into: &mut [u8]) -> Outcome {
        for (address, span) in super::by_page(address, into.len()) {
            // SAFETY: the span is inside a page that is mapped.
            unsafe {
                super::read_host(self.page(gpu, address)?.host + address % PAGE, &mut into[span])
            };
        }
        Ok(())
    }

    /// A word that the packet processor shares with the host.
    pub fn word(&mut self, gpu: usize, address: u64) -> Outcome<&AtomicU64> {
        if !address.is_multiple_of(8) {
            return Err(Fault::Violation(address).into());
        }
        let host = self.page(gpu, address)?.host + address % PAGE;
        // SAFETY: it is aligned, and mapped while `self` is borrowed.
        Ok(unsafe { AtomicU64::from_ptr(host as *mut u64) })
    }
}
