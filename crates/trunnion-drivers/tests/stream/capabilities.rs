//! The `cuda` column of the documented table of capabilities.

#[path = "../../../../testing/trunnion-conformance/tests/conformance/capability_table.rs"]
mod table;

use crate::mock::{PTX, with_rig};
use crate::rig::load;

#[test]
fn the_documented_capabilities_are_the_devices() {
    with_rig(|rig| table::check(rig, &load(rig, &PTX.into()).unwrap(), true));
}
