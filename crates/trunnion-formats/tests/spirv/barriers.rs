//! Where barriers are added to a shader, and where not.

use trunnion_formats::spirv::{add_missing_barriers, words};
use trunnion_testkit::spirv::{disassemble, from_glsl, validate};

const FILL: &str = "if (me < 5) { for (uint i = 0; i < 4; i++) tile[me] += data[i]; }";
const READ: &str = "if (me < 4) { data[me] = tile[4 - me]; }";

/// The uses of workgroup memory and the barriers that a shader has afterwards, in order.
fn mended(body: &[&str]) -> String {
    let source = format!(
        "#version 450
         layout(local_size_x = 64) in;
         layout(binding = 0) buffer Data {{ float data[]; }};
         shared float tile[5];
         void main() {{ uint me = gl_LocalInvocationID.x; {} }}",
        body.join(" ")
    );
    let module = add_missing_barriers(&words(&from_glsl(&source)).unwrap()).unwrap();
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
fn a_barrier_parts_regions_that_share_workgroup_memory() {
    assert_eq!(mended(&[FILL, READ]), "m|m");
    assert_eq!(mended(&[FILL, "if (me == 9) data[9] = 1;", READ, FILL]), "m|m|m");
}

#[test]
fn none_is_added_beside_one_or_where_some_threads_would_miss_it() {
    assert_eq!(mended(&[FILL, "barrier();", READ]), "m|m");
    assert_eq!(mended(&["if (me > 40) return;", FILL, READ]), "m");
    assert_eq!(mended(&["if (me < 40) {", FILL, READ, "}"]), "m");
}
