//! Finds the function that each import of a module names.

use trunnion_formats::module::RECOMPILE;

use crate::error::{Result, ensure, error};
use crate::signature::joined;
use crate::{Import, Module, NativeFunction, NativeModule, Signature};

/// A bytecode function of a context.
#[derive(Clone, Copy)]
pub(crate) struct Callee {
    pub(crate) instance: usize,
    pub(crate) function: usize,
}

/// What an import stands for.
pub(crate) enum Linked {
    Native(NativeFunction),
    Bytecode(Callee),
    /// It is optional, and nothing offers it.
    Absent,
}

/// A module in a context.
pub(crate) struct Instance {
    pub(crate) module: Module,
    pub(crate) imports: Vec<Linked>,
}

/// The modules that the next one may import from.
pub(crate) struct Providers<'a> {
    pub(crate) natives: &'a [&'a dyn NativeModule],
    pub(crate) instances: &'a [Instance],
}

impl Providers<'_> {
    pub(crate) fn link(&self, module: &Module) -> Result<Instance> {
        let name = module.name();
        ensure!(
            self.version(name).is_none(),
            "two modules are named `{name}`; give one another name, as in `module @other`"
        );
        for dependency in module.dependencies().iter().filter(|needed| !needed.optional) {
            let (needed, minimum) = (&dependency.name, dependency.minimum_version);
            let wish =
                format!("module `{name}` needs module `{needed}`, version {minimum} or later");
            let version = self.version(needed).ok_or_else(|| {
                let present = self.versions().map(|(name, v)| format!("`{name}` version {v}"));
                error!("{wish}, which is not loaded before it; loaded: [{}]", joined(present))
            })?;
            let advice = self.advice(needed);
            ensure!(version >= minimum, "{wish}, but the one here has version {version}; {advice}");
        }
        let signatures = &module.program().declarations.import_signatures;
        let imports = (module.imports().iter().zip(signatures))
            .map(|(import, signature)| self.resolve(name, import, signature))
            .collect::<Result<_>>()?;
        Ok(Instance { module: module.clone(), imports })
    }

    fn versions(&self) -> impl Iterator<Item = (&str, u32)> {
        let natives = self.natives.iter().map(|native| (native.name(), native.version()));
        natives.chain(self.instances.iter().map(|i| (i.module.name(), i.module.version())))
    }

    fn version(&self, module: &str) -> Option<u32> {
        self.versions().find_map(|(name, version)| (name == module).then_some(version))
    }

    /// What to do when `provider` is not as an importer expects. The compiler fixes what a module
    /// expects of the native ones.
    fn advice(&self, provider: &str) -> &'static str {
        if self.natives.iter().any(|native| native.name() == provider) {
            RECOMPILE
        } else if self.version(provider).is_some() {
            "compile both modules against the same version of their interface"
        } else {
            "load the module that has it first"
        }
    }

    /// Every function with this full name.
    fn candidates(&self, import: &str) -> Result<Vec<(Signature, Linked)>> {
        let within = |module: &str| import.strip_prefix(module)?.strip_prefix('.');
        let mut found = Vec::new();
        for native in self.natives {
            for function in within(native.name()).into_iter().flat_map(|f| native.lookup(f)) {
                found.push((function.convention().parse()?, Linked::Native(function)));
            }
        }
        for (instance, Instance { module, .. }) in self.instances.iter().enumerate() {
            if let Some(export) = within(module.name()).and_then(|name| module.export(name)) {
                let callee = Callee { instance, function: export.function() };
                found.push((export.signature().clone(), Linked::Bytecode(callee)));
            }
        }
        Ok(found)
    }

    fn resolve(&self, importer: &str, import: &Import, wanted: &Signature) -> Result<Linked> {
        let name = &import.name;
        let mut offered = Vec::new();
        for (signature, function) in self.candidates(name)? {
            if signature == *wanted {
                return Ok(function);
            }
            offered.push(signature.to_string());
        }
        let wish = format!("module `{importer}` imports `{name}` as {wanted}");
        let advice = self.advice(name.split('.').next().unwrap_or_default());
        // An optional import with other types is an error too: skipping it would hide the fault.
        ensure!(offered.is_empty(), "{wish}, but it is {}; {advice}", offered.join(" or "));
        ensure!(import.optional, "{wish}, but there is no such function; {advice}");
        Ok(Linked::Absent)
    }
}
