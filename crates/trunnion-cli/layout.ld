/* Linux makes 64 KiB of code resident around each function that runs. So what a run on the CPU has no
   use for is kept together, apart from the rest. The first pattern that a name matches decides. */

/* The optimiser merges these with their twins, so their names say nothing about who calls them. */
SECTIONS {
  .text.shared : { *(.text.*raw_vec* .text.*5alloc3vec*reserve* .text.*3fmt7Display*) }
} INSERT AFTER .text;

SECTIONS {
  .text.apart : {
    /* The GPUs' drivers and formats. */
    *(.text.*drivers6stream* .text.*drivers..stream* .text.*nvidia* .text.*trunnion_sys*)
    *(.text.*amdgpu* .text.*3amd* .text.*level_zero* .text.*5intel* .text.*vulkan* .text.*3ash*)
    *(.text.*spirv* .text.*6unpack* .text.*ruzstd* .text.*lz4_flex* .text.*disk_cache* .text.*conveyor*)
    /* The other subcommands. */
    *(.text.*5bench* .text.*benchmark* .text.*hdrhistogram* .text.*regex_lite* .text.*serde*)
    *(.text.*compiler* .text.*4sha2* .text.*inspect* .text.*7profile* .text.*clap_complete*)
    /* Help, and backtraces. */
    *(.text.*help_template* .text.*backtrace_rs* .text.*gimli* .text.*addr2line*)
    *(.text.*rustc_demangle* .text.*miniz_oxide*)
  }
} INSERT BEFORE .text;
