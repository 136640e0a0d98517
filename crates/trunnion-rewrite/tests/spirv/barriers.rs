//! Tests of where barriers are inserted into a shader.

use trunnion_formats::spirv::words;
use trunnion_rewrite::spirv::add_missing_barriers;
use trunnion_testkit::spirv::{disassemble, from_assembly, from_glsl, validate};

const FILL: &str = "if (me < 5) { for (uint i = 0; i < 4; i++) tile[me] += data[i]; }";
const READ: &str = "if (me < 4) { data[me] = tile[4 - me]; }";

/// Inserts barriers into a shader with this body, and returns the order of its workgroup-memory
/// accesses (`m`, with repeats merged) and its barriers (`|`).
fn with_barriers(body: &[&str]) -> String {
    let source = format!(
        "#version 450
         layout(local_size_x = 64) in;
         layout(binding = 0) buffer Data {{ float data[]; }};
         shared float tile[5];
         void main() {{ uint me = gl_LocalInvocationID.x; {} }}",
        body.join(" ")
    );
    accesses_and_barriers(&from_glsl(&source))
}

fn accesses_and_barriers(module: &[u8]) -> String {
    let module = add_missing_barriers(&words(module).unwrap()).unwrap();
    validate(bytemuck::cast_slice(&module), "vulkan1.1").unwrap();
    let mark = |line: &str| match line {
        _ if line.contains("OpControlBarrier") => Some('|'),
        _ => (line.contains("OpAccessChain") && line.contains("%tile")).then_some('m'),
    };
    let mut marks: Vec<_> =
        disassemble(bytemuck::cast_slice(&module)).lines().filter_map(mark).collect();
    marks.dedup_by(|a, b| [*a, *b] == ['m'; 2]);
    marks.into_iter().collect()
}

#[test]
fn a_barrier_separates_regions_that_share_workgroup_memory() {
    assert_eq!(with_barriers(&[FILL, READ]), "m|m");
    assert_eq!(with_barriers(&[FILL, "if (me == 9) data[9] = 1;", READ, FILL]), "m|m|m");
}

#[test]
fn no_barrier_is_added_next_to_another_or_in_divergent_code() {
    assert_eq!(with_barriers(&[FILL, "barrier();", READ]), "m|m");
    assert_eq!(with_barriers(&["if (me > 40) return;", FILL, READ]), "m");
    assert_eq!(with_barriers(&["if (me < 40) {", FILL, READ, "}"]), "m");
}

/// The form of a kernel with dynamic shapes: a loop that starts at the built-in `START`, in which
/// some threads write workgroup memory and then others read it.
const IN_A_LOOP: &str = r#"
    OpCapability Shader
    OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main" %thread %start
    OpExecutionMode %main LocalSize 64 1 1
    OpName %tile "tile"
    OpDecorate %thread BuiltIn LocalInvocationId
    OpDecorate %start BuiltIn START
    %void = OpTypeVoid
    %signature = OpTypeFunction %void
    %bool = OpTypeBool
    %uint = OpTypeInt 32 0
    %one = OpConstant %uint 1
    %four = OpConstant %uint 4
    %triple = OpTypeVector %uint 3
    %array = OpTypeArray %uint %four
    %input = OpTypePointer Input %triple
    %shared_array = OpTypePointer Workgroup %array
    %shared = OpTypePointer Workgroup %uint
    %thread = OpVariable %input Input
    %start = OpVariable %input Input
    %tile = OpVariable %shared_array Workgroup
    %main = OpFunction %void None %signature
    %entry = OpLabel
    %threads = OpLoad %triple %thread
    %me = OpCompositeExtract %uint %threads 0
    %starts = OpLoad %triple %start
    %first = OpCompositeExtract %uint %starts 0
    %is_writer = OpULessThan %bool %me %four
    %is_reader = OpULessThan %bool %four %me
    OpBranch %header
    %header = OpLabel
    %round = OpPhi %uint %first %entry %following %next
    %goes_on = OpULessThan %bool %round %four
    OpLoopMerge %end %next None
    OpBranchConditional %goes_on %body %end
    %body = OpLabel
    OpSelectionMerge %written None
    OpBranchConditional %is_writer %write %written
    %write = OpLabel
    %mine = OpAccessChain %shared %tile %me
    OpStore %mine %round
    OpBranch %written
    %written = OpLabel
    OpSelectionMerge %done None
    OpBranchConditional %is_reader %read %done
    %read = OpLabel
    %theirs = OpAccessChain %shared %tile %one
    %value = OpLoad %uint %theirs
    OpBranch %done
    %done = OpLabel
    OpBranch %next
    %next = OpLabel
    %following = OpIAdd %uint %round %one
    OpBranch %header
    %end = OpLabel
    OpReturn
    OpFunctionEnd"#;

#[test]
fn only_a_uniform_loop_gets_barriers() {
    let starting_at =
        |name| accesses_and_barriers(&from_assembly(&IN_A_LOOP.replace("START", name)));
    assert_eq!(starting_at("WorkgroupId"), "m|m|");
    assert_eq!(starting_at("GlobalInvocationId"), "m");
}
