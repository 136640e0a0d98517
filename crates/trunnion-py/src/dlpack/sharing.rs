//! Orders our work after another library's, on GPU memory that both can reach.
//!
//! DLPack orders two streams only when an array changes hands. Afterwards the other library may
//! write the memory on any stream, and does not tell us. So each later use of such a tensor first
//! waits for all the GPU's streams.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use trunnion::{Buffer, Result};
use trunnion_hal::internal::Mutex;

use crate::opened::Opened;

/// How many [`Share`]s there are for each address. A process's GPUs have one address space.
static SHARES: Mutex<BTreeMap<u64, usize>> = Mutex::for_static(BTreeMap::new());

/// While this exists, another library can reach the tensor that starts at an address.
pub struct Share(u64);

impl Share {
    /// Returns `None` for a device without streams, whose memory needs no ordering.
    pub fn new(opened: &Opened, address: u64) -> Option<Self> {
        opened.stream?;
        *SHARES.lock().entry(address).or_default() += 1;
        Some(Self(address))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = SHARES.lock().entry(self.0) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// Waits for the work that other libraries may have queued on any of `buffers`.
pub fn wait_for_other_libraries(opened: &Opened, buffers: &[Buffer]) -> Result<()> {
    if opened.stream.is_none() {
        return Ok(());
    }
    if buffers.iter().any(|buffer| SHARES.lock().contains_key(&buffer.address())) {
        return opened.device.wait_for_all_streams();
    }
    // A library lets go of a tensor before its last kernel has run.
    if buffers.iter().any(|buffer| opened.was_returned(buffer)) {
        return opened.free_returned();
    }
    Ok(())
}
