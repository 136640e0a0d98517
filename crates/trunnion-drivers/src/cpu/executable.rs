//! Loads an ELF file, and finds its kernels.

use std::mem::transmute;
use std::ptr;

use trunnion_formats::cpu::{LIBRARY_VERSION, Library, QUERY_SYMBOL, SharedObject};
use trunnion_hal::backend::BackendExecutable;
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{Error, KernelInfo, Result, ensure, error};

use super::abi::{Environment, Function, Query};
use super::platform::{self, Pages};

/// The highest ABI version to try when finding out which version an unsupported executable has.
const LAST_VERSION_TRIED: u32 = 64;

pub(super) struct Executable {
    infos: Vec<KernelInfo>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) environment: Environment,
    /// The loaded image, which `kernels` point into.
    pages: Pages,
    /// The constants and the import table, which `environment` points into.
    _owned: (Vec<u32>, Vec<usize>),
}

/// What is needed to call a kernel, besides its [`KernelInfo`].
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub(super) function: Function,
    pub(super) workgroup_size: (u32, u32, u16),
    pub(super) local_memory: usize,
}

impl Executable {
    /// # Safety
    ///
    /// The image's code must be sound. Loading runs its query function.
    pub(super) unsafe fn load(image: &[u8], constants: &[u32]) -> Result<Self> {
        let object = SharedObject::parse(image)?;
        let query = object.function(QUERY_SYMBOL)?;
        let mut pages = Pages::new(object.memory_len())?;
        let start = pages.start().as_ptr();
        let address = start.expose_provenance() as u64;
        // SAFETY: the pages were just mapped, so they are writable and nothing else refers to them.
        object.write(unsafe { pages.bytes().as_mut() }, address, platform::find_in_c_library)?;
        pages.protect(object.page_protections())?;

        let constants = constants.to_vec();
        let mut environment = Environment {
            constants: constants.as_ptr(),
            import_thunk: ptr::null(),
            import_functions: ptr::null(),
            import_contexts: ptr::null(),
            processor_data: platform::processor_data(),
        };
        // SAFETY: the offset lies in the image's code, and the caller guarantees that the query
        // symbol has this signature.
        let query = unsafe { transmute::<*mut u8, Query>(start.wrapping_add(query)) };
        // SAFETY: the caller guarantees that the image's code is sound.
        let tables = |version| unsafe { query(version, &environment) }.addr() as u64;
        let root = tables(LIBRARY_VERSION);
        if root == 0 {
            return Err(unsupported_version(
                (0..=LAST_VERSION_TRIED).find(|&other| tables(other) != 0),
            ));
        }

        // SAFETY: every page is readable, and none of the image's code is running.
        let library = Library::read(&object, unsafe { pages.bytes().as_ref() }, address, root)?;
        check_requirements(&library, constants.len())?;
        let absent_imports = vec![0; library.imports.len()];
        environment.import_functions = absent_imports.as_ptr();
        environment.import_contexts = absent_imports.as_ptr();

        let (infos, kernels) = (library.exports.iter())
            .map(|export| {
                let (constants, bindings) = (export.constant_count, export.binding_count);
                let info = KernelInfo::new(export.name.into(), constants.into(), bindings.into());
                let info = info.with_source(&export.origin);
                let code = start.wrapping_add(export.function);
                let kernel = Kernel {
                    // SAFETY: the offset lies in the image's code, and the export table declares a
                    // kernel there.
                    function: unsafe { transmute::<*mut u8, Function>(code) },
                    workgroup_size: export.workgroup_size,
                    local_memory: export.local_memory,
                };
                (info, kernel)
            })
            .unzip();
        Ok(Self { infos, kernels, environment, pages, _owned: (constants, absent_imports) })
    }

    /// Whether an address lies in the loaded image.
    pub(super) fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.pages.start().addr().get()) < self.pages.bytes().len()
    }
}

impl BackendExecutable for Executable {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }
}

fn unsupported_version(version: Option<u32>) -> Error {
    let version = version.map_or("an unknown version".into(), |known| format!("version {known}"));
    error!(
        Unsupported,
        "the executable has {version} of the CPU kernel interface, and this release runs version \
         {LIBRARY_VERSION}; compile it with iree-compile 3.11 to 3.14"
    )
}

fn check_requirements(library: &Library<'_>, constant_count: usize) -> Result<()> {
    ensure!(
        !library.is_sanitized,
        Unsupported,
        "the executable needs a sanitizer's runtime; compile it without --iree-llvmcpu-sanitize"
    );
    let required: Vec<_> = library.imports.iter().filter(|name| !name.starts_with('?')).collect();
    ensure!(
        required.is_empty(),
        Unsupported,
        "the executable imports {required:?} from a plugin, and plugins cannot be loaded; link \
         those functions into it when it is compiled"
    );
    // The compiler leaves the count at zero, even when its kernels read constants.
    ensure!(
        library.constant_count == 0 || library.constant_count == constant_count,
        InvalidArgument,
        "the executable takes {} constants, and was given {constant_count}",
        library.constant_count
    );
    Ok(())
}
