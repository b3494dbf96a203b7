//! Users' text in Markdown, fenced so that none of it is markup, a link or a mention.

use super::printable;

/// A code span.
pub(crate) fn code(text: &str) -> String {
    let (fence, gap) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{gap}{}{gap}{fence}", printable(text))
}

/// A code block, with its last line's end.
pub(crate) fn block(language: &str, text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}{language}\n{text}\n{fence}\n")
}

/// Longer than any run of backticks in the text.
fn fence(text: &str, shortest: usize) -> String {
    "`".repeat(text.split(|character| character != '`').map(|run| run.len() + 1).fold(shortest, usize::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_breaks_out_of_a_code_span() {
        assert_eq!(code("<b>@all</b>"), "`<b>@all</b>`");
        assert_eq!(code("`` [x](y)\n# z`"), "``` `` [x](y) # z` ```");
    }
}
