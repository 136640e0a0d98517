//! Machines and releases of ROCm that are not at hand, by changing HSA's answers.

use std::slice;

use trunnion_formats::executable::identify;
use trunnion_hal::{DeviceClass, ErrorKind};
use trunnion_sys::hsa::*;
use trunnion_testkit::amd;

use super::rig::*;
use super::spy::{self, Hooked};

super::cases![
    a_system_of_another_kind_is_refused,
    a_topology_without_a_gpu_is_refused,
    a_chip_without_a_library_is_not_supported,
    a_later_chip_gets_its_familys_library,
    generic_code_runs_only_where_hsa_lists_it,
    an_apu_is_an_integrated_gpu,
];

fn answering<T: Copy + 'static>(name: &'static str, attribute: u32, value: T) -> Hooked<()> {
    spy::hook((), move |(), call| match call.asks(name, attribute) {
        true => call.answer(value),
        false => call.pass_on(),
    })
}

fn a_system_of_another_kind_is_refused() {
    fn refused<T: Copy + 'static>(attribute: u32, value: T, phrase: &str) {
        let _hook = answering("hsa_system_get_info", attribute, value);
        assert_error(open(), ErrorKind::Unsupported, &[phrase]);
    }
    refused(HSA_SYSTEM_INFO_VERSION_MAJOR, 2u16, "version 2");
    refused(HSA_SYSTEM_INFO_ENDIANNESS, HSA_ENDIANNESS_BIG, "little-endian");
    refused(HSA_SYSTEM_INFO_MACHINE_MODEL, HSA_MACHINE_MODEL_SMALL, "64 bits");
    refused(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, 0u64, "frequency");
}

fn a_topology_without_a_gpu_is_refused() {
    assert_error(backends(&[]).map(drop), ErrorKind::InvalidArgument, &["no GPU"]);
    let _hook = answering("hsa_agent_get_info", HSA_AGENT_INFO_DEVICE, HSA_DEVICE_TYPE_CPU);
    assert_error(open(), ErrorKind::Unavailable, &["no GPU"]);
}

/// Gives each GPU these ISAs, and notes the format of each code object that goes to HSA.
pub fn listing(isas: &[&str]) -> Hooked<Vec<String>> {
    let names: Vec<_> = isas.iter().map(|isa| format!("amdgcn-amd-amdhsa--{isa}")).collect();
    spy::hook(Vec::new(), move |formats, call| match (call.name, call.args) {
        ("hsa_agent_iterate_isas", _) => call.visit(0..names.len() as u64),
        ("hsa_isa_get_info_alt", &[isa, attribute, target]) => {
            let name = &names[isa as usize];
            if attribute == u64::from(HSA_ISA_INFO_NAME_LENGTH) {
                return call.answer(name.len() as u32);
            }
            // SAFETY: the caller has room for the length that it was told.
            unsafe { name.as_ptr().copy_to(target as *mut u8, name.len()) };
            HSA_STATUS_SUCCESS.into()
        }
        ("hsa_code_object_reader_create_from_memory", &[start, len, _]) => {
            // SAFETY: these are the call's bytes.
            let image = unsafe { slice::from_raw_parts(start as *const u8, len as usize) };
            formats.extend(identify(image).map(|identity| identity.format));
            call.pass_on()
        }
        _ => call.pass_on(),
    })
}

fn a_chip_without_a_library_is_not_supported() {
    let formats = listing(&["gfx803"]);
    assert_error(
        open(),
        ErrorKind::Unsupported,
        &["amdgpu:0 (gfx803)", "not supported", "gfx1100"],
    );
    assert!(formats.take().is_empty());
}

fn a_later_chip_gets_its_familys_library() {
    let formats = listing(&["gfx1209", "gfx12-generic"]);
    // The real chip cannot load it.
    open().unwrap_err();
    assert_eq!(formats.take(), ["gfx12-generic"]);
}

fn generic_code_runs_only_where_hsa_lists_it() {
    let (chip, family) = (amd::chip(), "gfx11-generic");
    let formats = listing(&[chip]);
    let device = open().unwrap();
    assert!(device.supports_format(chip) && !device.supports_format(family));
    assert_error(load(&device, &image_for(family)), ErrorKind::Unsupported, &[family, chip]);
    assert_eq!(formats.take(), [chip]);

    let formats_with_family = listing(&[chip, family]);
    let device = open().unwrap();
    assert!(device.supports_format(family) && !device.supports_format("gfx12-generic"));
    assert_eq!(formats_with_family.take(), [chip], "the exact library is preferred");
}

fn an_apu_is_an_integrated_gpu() {
    for (flags, class) in [(0u64, DeviceClass::DiscreteGpu), (2, DeviceClass::IntegratedGpu)] {
        let _hook = answering("hsa_agent_get_info", HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES, flags);
        assert_eq!(open().unwrap().info().class, class);
    }
}
