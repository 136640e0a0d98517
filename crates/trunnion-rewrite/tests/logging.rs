//! Checks that a rewrite logs the kernel and the reason whenever it skips a change.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use trunnion_formats::spirv::words;
use trunnion_rewrite::ptx::{Changes, rewrite};
use trunnion_rewrite::spirv::{add_missing_barriers, specialize};
use trunnion_testkit::spirv::from_glsl;

/// Collects the fields of every event as text.
struct Collector(Arc<Mutex<String>>);

impl Subscriber for Collector {
    fn event(&self, event: &Event<'_>) {
        let mut log = self.0.lock().unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(log, "{field}={value:?} ").unwrap();
        });
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn log_of<T>(action: impl FnOnce() -> T) -> String {
    let log = Arc::default();
    tracing::subscriber::with_default(Collector(Arc::clone(&log)), action);
    log.lock().unwrap().clone()
}

#[test]
fn a_skipped_ptx_rewrite_is_logged() {
    let log = |target: &str, body: &str| {
        let code = format!(
            ".version 7.6 .target {target} .address_size 64
             .entry saxpy(.param .u64 p) {{ {body} ret; }}"
        );
        log_of(|| rewrite(code.as_bytes(), Changes { start_early: true, read_table: true }))
    };
    assert_eq!(log("sm_80", ""), "");
    for (target, body, reason) in [
        ("sm_80,debug", "", "the target has options"),
        ("sm_60", "", "older than sm_70"),
        ("sm_80", "call helper;", "`call` is not known to be safe"),
        ("sm_80", "ld.const.u32 %r, [c];", "`.const` is not known to be safe"),
        ("sm_80", "ld.param.u32 %r, [p];", "other than by loading it whole"),
        ("sm_80", "st.global.u32 [%a], %r; ld.global.nc.u32 %r, [%a];", "follows a store"),
    ] {
        let log = log(target, body);
        assert!(log.contains("\"saxpy\"") && log.contains(reason), "{body}: {log}");
    }
}

#[test]
fn a_skipped_spirv_rewrite_is_logged() {
    const RACE: &str = "if (me < 5) tile[me] = 1; if (me > 5) tile[0] += tile[1];";
    let shader = |body: &str| {
        let source = format!(
            "#version 450
             layout(local_size_x_id = 0) in;
             shared float tile[5];
             void main() {{ uint me = gl_LocalInvocationID.x; {body} }}"
        );
        words(&from_glsl(&source)).unwrap()
    };
    let barriers = |body: &str| log_of(|| add_missing_barriers(&shader(body)).unwrap());
    let constants = |values: &[u32]| log_of(|| specialize(&shader(RACE), values).unwrap());
    assert_eq!(barriers(RACE), "");
    assert_eq!(constants(&[64]), "");
    for (log, reason) in [
        (barriers(&format!("if (me > 40) return; {RACE}")), "some threads may return"),
        (barriers(&format!("if (me < 40) {{ {RACE} }}")), "may not be uniform"),
        (constants(&[64, 7]), "spec_id=1"),
    ] {
        assert!(log.contains("\"main\"") && log.contains(reason), "{reason}: {log}");
    }
}
