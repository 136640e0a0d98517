//! Shows the stage of a compilation on the terminal.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use trunnion_compile::{Options, StageReporter};
use trunnion_formats::escaped;

const TICK: Duration = Duration::from_millis(100);

/// One line on stderr, which is erased when this value is dropped. Only a terminal shows it.
pub(super) struct Progress(ProgressBar);

impl Progress {
    /// Follows the compilation of `source` that will use `options`.
    pub(super) fn start(source: &Path, options: &mut Options) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let line = ProgressBar::new_spinner()
            .with_style(style.expect("the template is constant"))
            .with_finish(ProgressFinish::AndClear);
        if !line.is_hidden() {
            line.enable_steady_tick(TICK);
            let name = escaped(source.file_name().unwrap_or_default().display()).to_string();
            let line = line.clone();
            let report = move |stage| line.set_message(format!("compiling {name}: {stage}"));
            options.tools.stage_reporter = Some(StageReporter(Arc::new(report)));
        }
        Self(line)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.disable_steady_tick();
        self.0.finish_and_clear();
    }
}
