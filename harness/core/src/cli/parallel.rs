//! Runs many things at once, with a progress bar on a terminal.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// As much as a main thread has.
const STACK_BYTES: usize = 16 << 20;
/// Most runs are over before a bar would be of use.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

/// The results come in the order of the inputs.
pub(super) fn in_parallel<I: Sync, O: Send>(inputs: &[I], threads: usize, work: impl Fn(&I) -> O + Sync) -> Vec<O> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work_on = || {
        let mut index = next.fetch_add(1, Relaxed);
        while let Some(input) = inputs.get(index) {
            let output = work(input);
            done.lock().push((index, output));
            index = next.fetch_add(1, Relaxed);
        }
    };
    let (working, finished) = std::sync::mpsc::channel::<()>();
    thread::scope(|scope| {
        for _ in 1..threads.min(inputs.len()) {
            let working = working.clone();
            // With fewer threads the work is still done.
            let _ =
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || (work_on(), drop(working)));
        }
        let done = &done;
        scope.spawn(move || show_progress(inputs.len(), &finished, || done.lock().len()));
        work_on();
        drop(working);
    });
    let mut done = done.into_inner();
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, output)| output).collect()
}

/// The bar hides itself unless standard error is a terminal.
fn show_progress(total: usize, finished: &std::sync::mpsc::Receiver<()>, count_done: impl Fn() -> usize) {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {bar:30} {pos}/{len} runs");
    let bar = ProgressBar::new(total as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    while finished.recv_timeout(PROGRESS_DELAY) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
        bar.set_position(count_done() as u64);
        bar.tick();
    }
    bar.finish_and_clear();
}
