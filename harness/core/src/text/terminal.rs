//! Keeps what a terminal would obey out of text that quotes input.

use std::{borrow::Cow, fmt};

/// Controls start escape sequences, and the marks of direction reorder a line.
fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// A user's text on one line.
pub(crate) fn printable(text: &str) -> String {
    text.replace(is_obeyed, " ")
}

/// A whole output, which keeps its lines and tabs.
pub(crate) fn tame(text: &str) -> Cow<'_, str> {
    let goes = |character| is_obeyed(character) && !matches!(character, '\n' | '\t');
    // Nearly all output is plain ASCII, which is much quicker to check by the byte.
    let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~' | b'\n'));
    if !is_plain && text.contains(goes) { text.replace(goes, " ").into() } else { text.into() }
}

/// Passes all that is written through [`tame`].
pub(crate) struct Tamed<W>(pub W);

impl<W: fmt::Write> fmt::Write for Tamed<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_str(&tame(text))
    }
}
