//! Executables, their kernels, and the cache that loads each distinct one once.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use trunnion_formats::executable::identify;

use crate::backend::Loaded;
use crate::engine::Engine;
use crate::sync::Mutex;
use crate::{Result, ensure, error};

/// How a kernel is called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The name that finds it in its executable.
    pub name: String,
    /// How many 32-bit constants a dispatch passes.
    pub constant_count: usize,
    /// How many buffers a dispatch binds.
    pub binding_count: usize,
}

impl KernelInfo {
    #[doc(hidden)]
    pub fn new(name: String, constant_count: usize, binding_count: usize) -> Self {
        Self { name, constant_count, binding_count }
    }
}

/// A loaded image. It does not hold the engine, which may therefore hold it for work in flight.
pub(crate) struct Code {
    pub(crate) native: Box<dyn Loaded>,
    ordinals: HashMap<String, usize>,
    image: Bytes,
    constants: Vec<u32>,
}

/// The executables that are in use, by a hash of their content.
#[derive(Default)]
pub(crate) struct ExecutableCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    hasher: RandomState,
    by_hash: HashMap<u64, Weak<Code>>,
    loads: u64,
}

impl ExecutableCache {
    pub(crate) fn loads(&self) -> u64 {
        self.0.lock().loads
    }

    /// The lock is held while `load` runs, so that threads which race for one image load it once.
    fn get_or_load(
        &self,
        image: Bytes,
        constants: &[u32],
        load: impl FnOnce(&Bytes) -> Result<Box<dyn Loaded>>,
    ) -> Result<Arc<Code>> {
        let mut entries = self.0.lock();
        let hash = entries.hasher.hash_one((&image, constants));
        if let Some(code) = entries.by_hash.get(&hash).and_then(Weak::upgrade)
            && code.image == image
            && code.constants == constants
        {
            return Ok(code);
        }
        let native = load(&image)?;
        let names = native.kernels().iter().map(|kernel| kernel.name.clone());
        let ordinals = names.zip(0..).collect();
        let code = Arc::new(Code { native, ordinals, image, constants: constants.into() });
        if entries.by_hash.len() == entries.by_hash.capacity() {
            entries.by_hash.retain(|_, code| code.strong_count() > 0);
        }
        entries.by_hash.insert(hash, Arc::downgrade(&code));
        entries.loads += 1;
        Ok(code)
    }
}

/// Kernels that are loaded on a device.
#[derive(Clone)]
pub struct Executable {
    pub(crate) code: Arc<Code>,
    pub(crate) engine: Arc<Engine>,
}

impl Executable {
    /// # Safety
    ///
    /// The image's code may be run, and must be sound.
    pub(crate) unsafe fn load(
        engine: &Arc<Engine>,
        image: &Bytes,
        constants: &[u32],
    ) -> Result<Self> {
        engine.check_alive()?;
        let identity = identify(image)?;
        ensure!(
            engine.backend.supports_format(&identity.format),
            Unsupported,
            "the executable has the format {}, which {} ({}) cannot run; compile it for that device",
            identity.format.escape_debug(),
            engine.name(),
            engine.backend.info().architecture
        );
        let image = image.slice(..identity.len);
        let code = engine.executables.get_or_load(image, constants, |image| {
            // SAFETY: the caller vouches for the code.
            unsafe { engine.backend.load(image, constants) }
        })?;
        Ok(Self { code, engine: engine.clone() })
    }

    /// Its kernels, by ordinal.
    pub fn kernels(&self) -> &[KernelInfo] {
        self.code.native.kernels()
    }

    /// The kernel with this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Some(&ordinal) = self.code.ordinals.get(name) else {
            const LISTED: usize = 20;
            let names: Vec<_> = self.kernels().iter().take(LISTED).map(|k| &k.name).collect();
            let more = if self.kernels().len() > LISTED { " and more" } else { "" };
            return Err(error!(NotFound, "kernel {name:?} not found; there are {names:?}{more}"));
        };
        self.kernel_at(ordinal)
    }

    /// The kernel at this place in [`kernels`](Self::kernels).
    pub fn kernel_at(&self, ordinal: usize) -> Result<Kernel> {
        let count = self.kernels().len();
        ensure!(ordinal < count, NotFound, "kernel {ordinal} not found; there are {count}");
        Ok(Kernel { executable: self.clone(), ordinal })
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable").field("kernels", &self.kernels()).finish_non_exhaustive()
    }
}

/// One function of an [`Executable`], which it keeps loaded.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) executable: Executable,
    ordinal: usize,
}

impl Kernel {
    /// How it is called.
    pub fn info(&self) -> &KernelInfo {
        &self.executable.kernels()[self.ordinal]
    }

    /// Its place in [`Executable::kernels`].
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.info()).finish()
    }
}
