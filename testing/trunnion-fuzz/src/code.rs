//! Fuzz targets for modules and executables.

use trunnion::{Bytes, Module};
use trunnion_formats::amd::{self, Bundle};
use trunnion_formats::cpu::{Library, QUERY_SYMBOL, SharedObject};
use trunnion_formats::executable::identify;
use trunnion_formats::nvidia::{self, Fatbin, Target};
use trunnion_formats::spirv::{self, Interface, SpecializableLaunch};
use trunnion_formats::{intel, native, vulkan};
use trunnion_rewrite::ptx::{Changes, rewrite};
use trunnion_rewrite::spirv::kernels::RewriteError;
use trunnion_rewrite::spirv::{addresses, kernels};

use crate::{Outcome, attempt};

/// Fuzzes a module's container, tables and verifier, and every query that does not run the module.
pub fn module(bytes: &[u8]) -> Outcome {
    let file = Bytes::copy_from_slice(bytes);
    // SAFETY: the module is only loaded and queried, so none of its native code runs.
    let loaded = unsafe { Module::from_bytes(file.clone()) };
    let module = loaded.inspect_err(|error| assert_printable(&error.to_string()))?;
    module.functions().iter().for_each(|function| assert_printable(&function.to_string()));
    module.targets().for_each(|target| assert_printable(&target.to_string()));
    assert!(module.parameters().is_sorted());
    attempt(module.verify_weights());
    attempt(module.only_function());

    let parsed = trunnion_formats::module::Module::parse(&file)?;
    for (ordinal, function) in parsed.functions.iter().enumerate().rev().take(2) {
        for offset in (0..function.bytecode.len() as u32).step_by(64) {
            parsed.source_map.locate(ordinal, offset);
            parsed.source_map.locate_inlined(ordinal, offset);
        }
    }
    Ok(())
}

fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");
}

/// Fuzzes the loading of a CPU executable, up to the point where its code would run.
pub fn elf(bytes: &[u8]) -> Outcome {
    const ADDRESS: u64 = 0x7000_0000_0000;
    let object = SharedObject::parse(&bytes[..identify(bytes)?.len])?;
    object.function(QUERY_SYMBOL)?;
    // Skip large images: the driver maps its pages lazily, but this target would allocate them all.
    if object.memory_len() > 1 << 18 {
        return Ok(());
    }
    let mut memory = vec![0; object.memory_len()];
    object.write(&mut memory, ADDRESS, |name| (name.len() % 2 == 0).then_some(1))?;
    assert!(object.page_protections().all(|(pages, _)| pages.end <= memory.len()));
    // Only the image's code knows where the tables are. They start with a pointer, so try each word
    // that looks like one.
    let words = (ADDRESS..).step_by(8).zip(memory.as_chunks().0);
    let roots = words.filter(|&(_, &word)| u64::from_le_bytes(word) >> 32 == ADDRESS >> 32);
    let read = |(root, _)| attempt(Library::read(&object, &memory, ADDRESS, root));
    roots.take(64).filter_map(read).last().map(drop).ok_or("no library tables were found".into())
}

/// Fuzzes IREE's executables for CUDA and HIP.
pub fn container(bytes: &[u8]) -> Outcome {
    let executable = native::Executable::read(&bytes[..identify(bytes)?.len])?;
    let read = |code| nvidia::read(code).or_else(|_| amd::CodeObject::read(code)?.library());
    let libraries = executable.modules.iter().copied().map(read).collect::<Result<Vec<_>, _>>()?;
    for export in &executable.exports {
        let mut kernels = libraries[export.module].kernels.iter();
        export.check_against(kernels.find(|it| it.name == export.symbol).ok_or("no kernel")?)?;
    }
    Ok(())
}

/// Fuzzes the PTX parser and the PTX rewrite.
pub fn ptx(bytes: &[u8]) -> Outcome {
    let all = Changes { start_early: true, read_table: true };
    if let Some(rewritten) = rewrite(bytes, all) {
        let again = rewrite(&rewritten.code, all);
        assert!(
            again.is_none_or(|again| again.code == rewritten.code),
            "a second rewrite changed the PTX"
        );
        attempt(nvidia::read(&rewritten.code));
    }
    attempt(identify(bytes));
    attempt(Target::of(bytes));
    nvidia::read(bytes)?;
    Ok(())
}

/// Fuzzes cubins and fatbins.
pub fn nvidia(bytes: &[u8]) -> Outcome {
    let bytes = &bytes[..identify(bytes)?.len];
    if !bytes.starts_with(&Fatbin::MAGIC) {
        Target::of(bytes)?;
        return Ok(nvidia::read(bytes).map(drop)?);
    }
    let fatbin = Fatbin::read(bytes)?;
    for Target::Ptx(architecture) | Target::Cubin(architecture) in fatbin.targets().take(4) {
        fatbin.best_for(architecture).transpose()?;
    }
    Ok(())
}

/// Fuzzes code objects, offload bundles, and IREE's executables for HSA.
pub fn amd(bytes: &[u8]) -> Outcome {
    let read = |bytes: &[u8]| -> Outcome {
        for module in amd::Executable::read(bytes)?.modules {
            for kernel in &module.kernels {
                attempt(kernel.check_block([64, 1, 1]));
                assert!(kernel.binding_count() <= kernel.arguments.len());
            }
            module.library()?;
        }
        Ok(())
    };
    let bytes = &bytes[..identify(bytes)?.len];
    if !Bundle::has_magic(bytes) {
        return read(bytes);
    }
    let bundle = Bundle::read(bytes)?;
    bundle
        .targets()
        .take(4)
        .filter_map(|architecture| bundle.best(|isa| architecture.runs(isa)))
        .try_for_each(read)
}

/// Fuzzes SPIR-V, bare or embedded in an Intel binary, and the SPIR-V rewrites.
pub fn spirv(bytes: &[u8]) -> Outcome {
    let words = spirv::words(attempt(intel::embedded_spirv(bytes)).flatten().unwrap_or(bytes))?;
    attempt(trunnion_rewrite::spirv::repair(&words));
    attempt(trunnion_rewrite::spirv::specialize(&words, &[64, 0, u32::MAX]));
    attempt(trunnion_rewrite::spirv::add_missing_barriers(&words));
    attempt(spirv::cooperative_matrices(&words));
    for entry in spirv::Module::inspect(&words)?.entry_points.iter().take(2) {
        attempt(spirv::push_constants(&words, &entry.name));
        attempt(SpecializableLaunch::of(&words, &entry.name, 0));
        if let Interface::Shader { descriptors, .. } = &entry.interface {
            attempt(addresses::to_addresses(&words, descriptors));
            attempt(trunnion_rewrite::spirv::fold_grid(&words, entry, descriptors));
        }
    }
    Ok(())
}

/// Fuzzes IREE's executables for Vulkan, and their rewrite for Level Zero.
pub fn vulkan(bytes: &[u8]) -> Outcome {
    let executable = vulkan::Executable::read(&bytes[..identify(bytes)?.len])?;
    let options =
        kernels::Options { constants: &[], subgroup_size: Some(32), subgroup_sizes: &[16, 32] };
    for pipeline in executable.pipelines.iter().take(2) {
        assert!(pipeline.push_constant_len() >= 4 * pipeline.constant_count);
        if let Err(RewriteError::Damaged(error)) = kernels::rewrite(&executable, pipeline, &options)
        {
            return Err(error.into());
        }
    }
    Ok(())
}
