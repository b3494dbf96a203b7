//! The results of `towtank run` as Markdown, for a CI job's summary.

use super::output::{Run, totals};
use crate::text::{
    markdown::{self, code},
    printable,
};

/// GitHub drops a summary of more than 1 MiB whole.
const MOST_BYTES: usize = 900_000;
/// For one failure, so that a long diff leaves room for the others.
const MOST_BYTES_OF_BLOCK: usize = 30_000;

/// Failures first, each with its error or diff, then every run with its warnings, and the figures that fit.
pub(super) fn markdown(runs: &[Run]) -> String {
    let failures = runs.iter().filter(|run| run.result() != "skipped").filter_map(|run| {
        Some(format!("### {}\n\n{}\n", code(&run.name), block(&run.outcome.as_ref().err()?.to_string())))
    });
    let list = format!("<details><summary>Every run</summary>\n\n{}\n</details>\n", block_of_runs(runs));
    let mut page = format!("## towtank: {}\n\n", totals(runs));
    let mut left_out = 0;
    for failure in failures {
        match page.len() + failure.len() + list.len() <= MOST_BYTES {
            true => page += &failure,
            false => left_out += 1,
        }
    }
    if left_out > 0 {
        page += &format!("{left_out} more failures are in the log.\n\n");
    }
    page += &list;
    for figures in runs.iter().filter_map(|run| block_of_figures(run, runs.len() == 1)) {
        if page.len() + figures.len() > MOST_BYTES {
            return page + "\nMore figures are in the JSON output.\n";
        }
        page += &figures;
    }
    page
}

fn block_of_figures(run: &Run, is_alone: bool) -> Option<String> {
    let figures = run.report()?.figures().filter(|figures| figures.are_telling() && run.result() != "error")?;
    let tables = markdown::block("text", figures.to_string().trim_end());
    Some(match is_alone {
        true => format!("\n### Figures\n\n{tables}"),
        false => {
            format!("\n<details><summary>\n\nFigures of {}\n\n</summary>\n\n{tables}\n</details>\n", code(&run.name))
        }
    })
}

fn block_of_runs(runs: &[Run]) -> String {
    let lines = runs.iter().map(|run| {
        let warnings = run.report().into_iter().flat_map(|report| report.warnings());
        let notes = warnings.map(|warning| format!("warning: {warning}"));
        let skipped = run.outcome.as_ref().err().filter(|_| run.result() == "skipped");
        let notes = notes.chain(skipped.map(|error| error.message().to_owned()));
        let notes: String = notes.map(|note| format!("\n         {}", printable(&note))).collect();
        format!("{:8} {}{notes}", run.result(), printable(&run.name))
    });
    block(&lines.collect::<Vec<_>>().join("\n"))
}

fn block(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MOST_BYTES_OF_BLOCK)];
    let cut = if shown.len() < text.len() { "\nCut short. The log has every failure and warning whole.\n" } else { "" };
    markdown::block("diff", shown) + cut
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn failed(name: &str, message: &str) -> Run {
        Run { name: name.to_owned(), outcome: Err(Error::input(message)) }
    }

    #[test]
    fn a_users_text_stays_text() {
        let page = markdown(&[failed("</h3>\n\n# [a](b)", "````\n<img src=x>")]);
        assert!(page.contains("\n### `</h3>  # [a](b)`\n"), "{page}");
        assert!(page.contains("\n`````diff\n````\n<img src=x>\n`````\n"), "{page}");
    }

    #[test]
    fn many_long_failures_fit_in_a_summary() {
        let runs: Vec<Run> = (0..40).map(|index| failed(&format!("{index}.yaml"), &"é\n".repeat(20_000))).collect();
        let page = markdown(&runs);
        assert!(page.len() < 1 << 20);
        assert_eq!(page.matches("Cut short.").count(), 29);
        assert!(page.contains("11 more failures are in the log.") && page.contains("error    39.yaml"));
    }
}
