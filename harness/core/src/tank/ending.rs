//! What is said of a user's controllers, however a test ends.

use std::{collections::BTreeSet, io::Write, thread};

use parking_lot::Mutex;

use super::Tank;
use crate::error::Error;

impl Tank {
    /// Adds what the user's controllers have met, which is often why a test fails.
    pub(super) fn with_background(&self, error: Error) -> Error {
        error.with_background(self.running.runner.background())
    }

    /// A wrong clock can make a test pass by mistake, and what `eprintln!` writes in a passing test is thrown away.
    pub(super) fn tell_of_wrong_clocks(&self) {
        /// A sweep would repeat each for every seed.
        static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        for sign in self.running.runner.dispatcher.conduct.wall_clock.signs() {
            let line = format!("warning: in {}, {sign}\n", thread::current().name().unwrap_or("this test"));
            if TOLD.lock().insert(line.clone()) {
                // With standard error gone there is nobody left to tell.
                let _ = std::io::stderr().write_all(line.as_bytes());
            }
        }
    }
}

/// An `assert!` in the test's body makes no error that could hold the background.
impl Drop for Tank {
    fn drop(&mut self) {
        if thread::panicking() {
            self.running.runner.background().iter().for_each(|line| eprintln!("note: {line}"));
        }
    }
}
