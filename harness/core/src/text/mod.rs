//! Users' text: where it stands, what of it must stay secret, and how it is safely shown.

mod columns;
pub(crate) mod markdown;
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

/// At most so many bytes of a text, and a mark if there were more.
pub(crate) fn abridged(text: &str, longest: usize) -> String {
    if text.len() <= longest { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(longest)]) }
}
