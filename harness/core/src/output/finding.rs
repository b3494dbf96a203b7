//! What a check has found.

use std::fmt;

use serde::Serialize;

use crate::text::printable;

/// Something in the configuration that is valid, but probably not meant. It prints with its place and a remedy.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub(crate) check: &'static str,
    pub(crate) message: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<usize>,
    pub(crate) remedy: String,
}

impl Finding {
    /// The name of the check that made it, such as `unanswered-gate`.
    pub fn check(&self) -> &str {
        self.check
    }

    /// What is amiss.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to change.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((file, line)) = self.file.as_ref().zip(self.line) {
            write!(f, "{file}:{line}: ")?;
        }
        write!(f, "{} [{}]\n  remedy: {}", printable(&self.message), self.check, printable(&self.remedy))
    }
}
