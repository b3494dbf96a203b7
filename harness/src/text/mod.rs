//! Users' text: where it stands, what of it must stay secret, and how it is safely shown.

mod columns;
pub(crate) mod secrets;
mod source;
mod terminal;

pub(crate) use columns::{Column, aligned};
#[cfg(feature = "cli")]
pub(crate) use source::Enclosures;
pub(crate) use source::{Enclosed, Place, Source};
pub(crate) use terminal::{Tamed, printable, tame};

/// The first of some, and how many more there are.
pub(crate) fn first_and_others<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    match (names.next().cloned().unwrap_or_default(), names.count()) {
        (only, 0) => only,
        (first, others) => format!("{first} and {others} more"),
    }
}
