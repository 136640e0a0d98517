//! Resolves each import of a module to a native function or to another module's export.

use trunnion_formats::module::RECOMPILE;

use crate::error::{Result, ensure, error};
use crate::signature::comma_separated;
use crate::{Import, Module, NativeFunction, NativeModule, Signature};

/// Identifies a bytecode function within a context: the index of its [`Instance`], and its ordinal
/// in that instance's module.
#[derive(Clone, Copy)]
pub(crate) struct Callee {
    pub(crate) instance: usize,
    pub(crate) function: usize,
}

/// The function that an import was resolved to.
pub(crate) enum ResolvedImport {
    Native(NativeFunction),
    Bytecode(Callee),
    /// The import is optional, and no module provides it.
    Absent,
}

/// A module together with its resolved imports, in one context.
pub(crate) struct Instance {
    pub(crate) module: Module,
    pub(crate) imports: Vec<ResolvedImport>,
}

/// The modules that the module being linked may import from.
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
            let needed = &dependency.name;
            let minimum = dependency.minimum_version;
            let requirement =
                format!("module `{name}` needs module `{needed}`, version {minimum} or later");
            let version = self.version(needed).ok_or_else(|| {
                let present = self.versions().map(|(name, v)| format!("`{name}` version {v}"));
                error!(
                    "{requirement}, which is not loaded before it; loaded: [{}]",
                    comma_separated(present)
                )
            })?;
            let advice = self.advice(needed);
            ensure!(
                version >= minimum,
                "{requirement}, but the available module has version {version}; {advice}"
            );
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

    /// Returns advice for an error about a module that does not provide what its importer expects.
    /// What a module expects of the native modules depends on the compiler's release, so the advice
    /// in that case is to recompile.
    fn advice(&self, provider: &str) -> &'static str {
        if self.natives.iter().any(|native| native.name() == provider) {
            RECOMPILE
        } else if self.version(provider).is_some() {
            "compile both modules against the same version of their interface"
        } else {
            "load the module that exports the function first"
        }
    }

    /// Returns every function whose qualified name (`module.function`) is `import`.
    fn candidates(&self, import: &str) -> Result<Vec<(Signature, ResolvedImport)>> {
        let unqualified = |module: &str| import.strip_prefix(module)?.strip_prefix('.');
        let mut found = Vec::new();
        for native in self.natives {
            for function in unqualified(native.name()).into_iter().flat_map(|f| native.lookup(f)) {
                found.push((function.convention().parse()?, ResolvedImport::Native(function)));
            }
        }
        for (instance, Instance { module, .. }) in self.instances.iter().enumerate() {
            if let Some(export) = unqualified(module.name()).and_then(|name| module.export(name)) {
                let callee = Callee { instance, function: export.function() };
                found.push((export.signature().clone(), ResolvedImport::Bytecode(callee)));
            }
        }
        Ok(found)
    }

    fn resolve(
        &self,
        importer: &str,
        import: &Import,
        wanted: &Signature,
    ) -> Result<ResolvedImport> {
        let name = &import.name;
        let mut available = Vec::new();
        for (signature, function) in self.candidates(name)? {
            if signature == *wanted {
                return Ok(function);
            }
            available.push(signature.to_string());
        }
        let requirement = format!("module `{importer}` imports `{name}` as {wanted}");
        let advice = self.advice(name.split('.').next().unwrap_or_default());
        // A signature mismatch is an error even for an optional import, because treating the import
        // as absent would hide the mistake.
        ensure!(
            available.is_empty(),
            "{requirement}, but the function's signature is {}; {advice}",
            available.join(" or ")
        );
        ensure!(import.optional, "{requirement}, but there is no such function; {advice}");
        Ok(ResolvedImport::Absent)
    }
}
