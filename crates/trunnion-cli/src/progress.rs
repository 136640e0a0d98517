//! Shows a progress bar on the terminal while a model loads.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::flags::ModuleFlags;

/// The bar appears only after this delay, so a fast load shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// A progress bar that is erased when this value is dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that draws the bar, which must keep moving during long steps that report no
    /// progress. Dropping the sender stops the thread.
    drawing: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// Runs `open`, which opens the modules of `flags`, and returns the bar for the rest of the
    /// load. The compiler shows its own progress, so for an ONNX model the bar starts only
    /// afterwards.
    pub fn around<T>(flags: &ModuleFlags, open: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        let early = (!flags.has_onnx()).then(Self::start);
        let opened = open()?;
        Ok((early.unwrap_or_else(Self::start), opened))
    }

    fn start() -> Self {
        let bar = ProgressBar::hidden().with_style(style("{spinner} loading {elapsed}"));
        let (alive, ended) = mpsc::channel();
        let drawn = bar.clone();
        let draw = move || {
            let is_loading_after =
                |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if is_loading_after(DELAY) {
                drawn.set_draw_target(ProgressDrawTarget::stderr());
                while is_loading_after(TICK) {
                    drawn.tick();
                }
                drawn.finish_and_clear();
            }
        };
        let thread = io::stderr().is_terminal().then(|| thread::Builder::new().spawn(draw).ok());
        Self { bar, drawing: thread.flatten().map(|thread| (alive, thread)) }
    }

    /// Returns a callback that takes the number of bytes loaded so far and the total.
    pub fn reporter(&self) -> impl FnMut(u64, u64) + Send + 'static {
        let bar = self.bar.clone();
        move |done, total| {
            if bar.length().is_none() {
                bar.set_length(total);
                bar.set_style(style(
                    "{spinner} loading {wide_bar} {bytes}/{total_bytes} {elapsed}",
                ));
            }
            bar.set_position(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.drawing.take() {
            drop(alive);
            // A failure to draw the bar should not fail the command.
            let _ = thread.join();
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constant")
}
