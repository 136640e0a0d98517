//! Compares the table of capabilities in `docs/kernels.md` with what a device does. The tests on
//! the mock of NVIDIA's library include this file too.

use bytes::Bytes;
use trunnion_hal::internal::page_len;
use trunnion_hal::{
    BINDING_ALIGNMENT, Buffer, Device, DeviceClass, ErrorKind, Executable, MemoryKind,
    NativeHandle, Result,
};

const PAGE: &str = include_str!("../../../../docs/kernels.md");

/// Checks each cell of the device's column. `executable` has the suite's user kernels. If
/// `is_complete`, the device must have every capability that only some of its driver's devices do.
pub fn check(device: &Device, executable: &Executable, is_complete: bool) {
    let info = device.info();
    let heading = if info.class == DeviceClass::Cpu { "CPU" } else { info.driver };
    let lines = PAGE.lines().skip_while(|line| !line.starts_with("| capability |"));
    let rows: Vec<_> = lines.take_while(|line| line.starts_with('|')).map(cells).collect();
    let column = rows[0].iter().position(|name| name == heading).expect("the driver's column");

    let found = probe(device, executable);
    let listed: Vec<_> = rows[2..].iter().map(|row| &row[0]).collect();
    assert_eq!(listed, found.map(|(capability, _)| capability));
    for (row, (capability, is_present)) in rows[2..].iter().zip(found) {
        let cell = &*row[column];
        let is_right = match cell {
            "yes" => is_present,
            "no" => !is_present,
            "integrated" if info.class != DeviceClass::IntegratedGpu => !is_present,
            "some" | "integrated" => is_present || !is_complete,
            _ => panic!("the table's cell {cell:?} has no meaning"),
        };
        let verb = if is_present { "has" } else { "lacks" };
        assert!(is_right, "{} {verb} {capability:?}, but the table says {cell:?}", info.name);
    }
}

fn cells(row: &str) -> Vec<String> {
    row.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect()
}

/// Tries each capability, in the table's order.
fn probe(device: &Device, executable: &Executable) -> [(&'static str, bool); 9] {
    let kernel = executable.kernel("advance").unwrap().with_workgroup_size([16, 1, 1]).unwrap();
    let own = device.allocate(MemoryKind::Device, 64).unwrap();
    // SAFETY: the clone of `own` keeps the memory alive, and neither buffer is accessed.
    let raw = unsafe { device.import_raw(own.kind(), own.address(), own.len(), own.clone()) };
    let mut recorder = device.record();
    recorder.fill(&own, &[0]).unwrap();
    let profile = device.profile(&recorder.finish().unwrap(), &[] as &[Buffer]);
    [
        ("occupancy", is_supported(kernel.occupancy())),
        ("cooperative", is_supported(kernel.cooperative())),
        ("global", executable.global("totals").is_ok()),
        ("import_raw of device memory", is_supported(raw)),
        ("register, and import_raw of ordinary memory", is_supported(device.register(Page::new()))),
        ("native_handle", is_supported(device.native_handle(NativeHandle::Device))),
        ("waits for streams", is_supported(device.wait_for_all_streams())),
        ("profile", is_supported(profile)),
        ("weights in place", uses_weights_in_place(device)),
    ]
}

/// Any error but `Unsupported` fails the test.
#[track_caller]
fn is_supported<T>(outcome: Result<T>) -> bool {
    let Err(error) = outcome else { return true };
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    false
}

fn uses_weights_in_place(device: &Device) -> bool {
    let memory = Bytes::from(vec![1; 2 << 20]);
    device.import(&memory.slice(memory.as_ptr().align_offset(BINDING_ALIGNMENT)..)).unwrap();
    device.statistics().bytes_imported_in_place > 0
}

/// Holds one whole page.
struct Page(Vec<u8>);

impl Page {
    fn new() -> Self {
        Self(vec![0; 2 * page_len()])
    }
}

impl AsMut<[u8]> for Page {
    fn as_mut(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(page_len());
        &mut self.0[start..][..page_len()]
    }
}
