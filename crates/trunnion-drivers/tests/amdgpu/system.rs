//! Emulates other machines and ROCm releases by changing the results of HSA's queries.

use std::slice;

use bytes::Bytes;
use trunnion_formats::executable::identify;
use trunnion_hal::{BINDING_ALIGNMENT, DeviceClass, ErrorKind, MemoryKind};
use trunnion_sys::hsa::*;
use trunnion_testkit::amd;

use super::rig::*;
use super::spy::{self, Hooked};

super::cases![
    an_unsupported_hsa_system_is_rejected,
    a_topology_without_a_gpu_is_rejected,
    an_architecture_without_built_in_kernels_is_not_supported,
    a_newer_architecture_gets_its_familys_generic_kernels,
    generic_code_runs_only_where_hsa_lists_it,
    an_apu_is_an_integrated_gpu,
    an_apu_uses_large_constants_in_place,
    the_version_is_that_of_the_library,
    memory_is_registered_twice_only_with_one_length,
];

fn mock_attribute<T: Copy + 'static>(name: &'static str, attribute: u32, value: T) -> Hooked<()> {
    spy::hook(
        (),
        move |(), call| {
            if call.asks(name, attribute) { call.answer(value) } else { call.forward() }
        },
    )
}

fn an_unsupported_hsa_system_is_rejected() {
    fn assert_rejected<T: Copy + 'static>(attribute: u32, value: T, phrase: &str) {
        let _hook = mock_attribute("hsa_system_get_info", attribute, value);
        assert_error(open(), ErrorKind::Unsupported, &[phrase]);
    }
    assert_rejected(HSA_SYSTEM_INFO_VERSION_MAJOR, 2u16, "version 2");
    assert_rejected(HSA_SYSTEM_INFO_ENDIANNESS, HSA_ENDIANNESS_BIG, "little-endian");
    assert_rejected(HSA_SYSTEM_INFO_MACHINE_MODEL, HSA_MACHINE_MODEL_SMALL, "64 bits");
    assert_rejected(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, 0u64, "frequency");
}

fn a_topology_without_a_gpu_is_rejected() {
    assert_error(backends(&[]).map(drop), ErrorKind::InvalidArgument, &["no GPU"]);
    let _hook = mock_attribute("hsa_agent_get_info", HSA_AGENT_INFO_DEVICE, HSA_DEVICE_TYPE_CPU);
    assert_error(open(), ErrorKind::Unavailable, &["no GPU"]);
}

/// Makes each GPU report these ISAs, and records the format of each code object that is passed to
/// HSA.
pub fn mock_isas(isas: &[&str]) -> Hooked<Vec<String>> {
    let names: Vec<_> = isas.iter().map(|isa| format!("amdgcn-amd-amdhsa--{isa}")).collect();
    spy::hook(Vec::new(), move |formats, call| match (call.name, call.args) {
        ("hsa_agent_iterate_isas", _) => call.visit(0..names.len() as u64),
        ("hsa_isa_get_info_alt", &[isa, attribute, target]) => {
            let name = &names[isa as usize];
            if attribute == u64::from(HSA_ISA_INFO_NAME_LENGTH) {
                return call.answer(name.len() as u32);
            }
            // SAFETY: the caller allocated the length that this hook reported.
            unsafe { name.as_ptr().copy_to(target as *mut u8, name.len()) };
            HSA_STATUS_SUCCESS.into()
        }
        ("hsa_code_object_reader_create_from_memory", &[start, len, _]) => {
            // SAFETY: `start` and `len` are the call's own arguments, and describe a valid range.
            let image = unsafe { slice::from_raw_parts(start as *const u8, len as usize) };
            formats.extend(identify(image).map(|identity| identity.format));
            call.forward()
        }
        _ => call.forward(),
    })
}

fn an_architecture_without_built_in_kernels_is_not_supported() {
    let formats = mock_isas(&["gfx803"]);
    assert_error(
        open(),
        ErrorKind::Unsupported,
        &["amdgpu:0 (gfx803)", "not supported", "gfx1100"],
    );
    assert!(formats.take().is_empty());
}

fn a_newer_architecture_gets_its_familys_generic_kernels() {
    let formats = mock_isas(&["gfx1039", "gfx10-3-generic"]);
    // The simulated GPU is of another family, so the load fails.
    open().unwrap_err();
    assert_eq!(formats.take(), ["gfx10-3-generic"]);
}

fn generic_code_runs_only_where_hsa_lists_it() {
    let chip = amd::chip();
    let family = "gfx11-generic";
    let formats = mock_isas(&[chip]);
    let device = open().unwrap();
    assert!(device.supports_format(chip) && !device.supports_format(family));
    assert_error(load(&device, &image_for(family)), ErrorKind::Unsupported, &[family, chip]);
    assert_eq!(formats.take(), [chip]);

    let formats_with_family = mock_isas(&[chip, family]);
    let device = open().unwrap();
    assert!(device.supports_format(family) && !device.supports_format("gfx12-generic"));
    assert_eq!(formats_with_family.take(), [chip], "the exact library is preferred");
}

fn the_version_is_that_of_the_library() {
    let version = || open().unwrap().info().driver_version.clone().unwrap();
    assert!(version().starts_with("ROCr 1."), "{}", version());
    let text = c"\"1.18.0\"".as_ptr();
    let _hook = mock_attribute("hsa_system_get_info", HSA_AMD_SYSTEM_INFO_BUILD_VERSION, text);
    assert_eq!(version(), "ROCr 1.18.0");
}

fn memory_is_registered_twice_only_with_one_length() {
    let rig = Rig::open();
    let mut words = vec![1u32; 4096];
    let at = words.as_mut_ptr().expose_provenance().next_multiple_of(64) as u64;
    // SAFETY: `words` outlives the buffers, and is used only through them.
    let register = |len| unsafe { rig.import_raw(MemoryKind::Host, at, len, ()) };
    let step = rig.commands(|recorder| rig.step(recorder, slot(0), 2));
    let [first, second] = [ROW; 2].map(|len| register(len).unwrap());
    assert_error(register(2 * ROW), ErrorKind::InvalidArgument, &["already registered", "slice"]);
    drop(first);
    rig.submit(&step, &[&second]).unwrap();
    assert_row(&second, 33);
    drop(second);
    rig.wait_idle().unwrap();
    register(2 * ROW).unwrap();
}

fn an_apu_is_an_integrated_gpu() {
    for (flags, class) in [(0u64, DeviceClass::DiscreteGpu), (2, DeviceClass::IntegratedGpu)] {
        let _hook =
            mock_attribute("hsa_agent_get_info", HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES, flags);
        assert_eq!(open().unwrap().info().class, class);
    }
}

fn an_apu_uses_large_constants_in_place() {
    const LEN: usize = 2 << 20;
    let _hook = mock_attribute("hsa_agent_get_info", HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES, 2u64);
    let rig = Rig::open();
    let memory = Bytes::from_iter((0..LEN + BINDING_ALIGNMENT).map(|at| (at % 251) as u8));
    let bytes = memory.slice(memory.as_ptr().align_offset(BINDING_ALIGNMENT)..).slice(..LEN);
    // The first two imports share a lock. The third is copied, because its length differs.
    let constants = [LEN, LEN, LEN / 2].map(|len| rig.import(&bytes.slice(..len)).unwrap());
    let statistics = rig.statistics();
    assert_eq!(statistics.bytes_imported_in_place, 2 * LEN as u64);
    assert_eq!(statistics.bytes_in_use, LEN as u64 / 2);
    for constant in constants {
        let row = rig.row(0);
        let start = constant.len() - ROW;
        constant.slice(start, ROW).unwrap().copy_to(&row).unwrap();
        assert_eq!(row.to_vec().unwrap(), bytes[start..][..ROW]);
        drop(constant);
        rig.wait_idle().unwrap();
    }
}
