//! Shows on a terminal that a long load is going on.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// A load that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Shown until it is dropped, and then erased.
pub struct Progress {
    bar: ProgressBar,
    /// One step can take long and report nothing, so a thread draws. It ends with the sender.
    drawing: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn start() -> Self {
        let bar = ProgressBar::hidden().with_style(style("{spinner} loading {elapsed}"));
        let (alive, ended) = mpsc::channel();
        let drawn = bar.clone();
        let draw = move || {
            let goes_on = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on(DELAY) {
                drawn.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    drawn.tick();
                }
                drawn.finish_and_clear();
            }
        };
        let thread = io::stderr().is_terminal().then(|| thread::Builder::new().spawn(draw).ok());
        Self { bar, drawing: thread.flatten().map(|thread| (alive, thread)) }
    }

    /// Takes the bytes loaded and their total.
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
            // A bar that could not be drawn is no reason to fail.
            let _ = thread.join();
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constant")
}
