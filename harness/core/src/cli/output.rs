//! The results of `towtank run` in each format.

use clap::ValueEnum;
use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};
use serde::Serialize;
use std::io;

use crate::{
    error::{Error, ErrorKind, Result},
    output::Report,
    text::tame,
};

/// Raised only if a key of the JSON output changes its meaning or goes.
pub(super) const JSON_FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Junit,
    Markdown,
}

pub(super) struct Run {
    pub name: String,
    pub outcome: Result<Report>,
}

impl Run {
    pub fn report(&self) -> Option<&Report> {
        self.outcome.as_ref().map_or_else(Error::report, Some)
    }

    pub fn result(&self) -> &'static str {
        match self.outcome.as_ref().map_err(Error::kind) {
            Ok(_) => "passed",
            Err(ErrorKind::Expectation) => "failed",
            Err(ErrorKind::Skipped) => "skipped",
            Err(_) => "error",
        }
    }
}

impl Format {
    pub fn render(self, runs: &[Run]) -> String {
        match self {
            Self::Text => text(runs),
            Self::Json => json(runs),
            Self::Junit => junit(runs),
            Self::Markdown => super::summary::markdown(runs),
        }
    }
}

/// One run is shown whole, unless bad input ended it, and several get a line each.
fn text(runs: &[Run]) -> String {
    if let [only] = runs {
        return only.report().filter(|_| only.result() != "error").map(whole).unwrap_or_default();
    }
    let each: String = runs.iter().map(|run| format!("{:8} {}\n", run.result(), run.name)).collect();
    format!("{each}{}\n", totals(runs))
}

pub(super) fn totals(runs: &[Run]) -> String {
    let (passed, skipped) = (count(runs, "passed"), count(runs, "skipped"));
    format!("{passed} passed, {} failed, {skipped} skipped", runs.len() - passed - skipped)
}

fn whole(report: &Report) -> String {
    format!("{report:#}")
}

fn count(runs: &[Run], result: &str) -> usize {
    runs.iter().filter(|run| run.result() == result).count()
}

fn json(runs: &[Run]) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Output<'a> {
        format_version: u32,
        runs: Vec<Entry<'a>>,
    }

    #[derive(Serialize)]
    struct Entry<'a> {
        name: &'a str,
        result: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(flatten)]
        report: Option<&'a Report>,
    }

    let runs = runs.iter().map(|run| Entry {
        name: &run.name,
        result: run.result(),
        error: run.outcome.as_ref().err().map(ToString::to_string),
        report: run.report(),
    });
    let output = Output { format_version: JSON_FORMAT_VERSION, runs: runs.collect() };
    serde_json::to_string_pretty(&output).expect("a report has only string keys") + "\n"
}

fn junit(runs: &[Run]) -> String {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 0);
    let counts =
        [runs.len(), count(runs, "failed"), count(runs, "error"), count(runs, "skipped")].map(|it| it.to_string());
    let counts = ["tests", "failures", "errors", "skipped"].into_iter().zip(counts.iter().map(String::as_str));
    let suite = [("name", "towtank")].into_iter().chain(counts);
    let written = xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None))).and_then(|()| {
        xml.create_element("testsuites").with_attributes(suite.clone()).write_inner_content(|xml| {
            let cases = |xml: &mut Writer<Vec<u8>>| runs.iter().try_for_each(|run| test_case(xml, run));
            xml.create_element("testsuite").with_attributes(suite).write_inner_content(cases).map(drop)
        })
    });
    written.expect("memory takes any write");
    String::from_utf8_lossy(xml.get_ref()).into_owned() + "\n"
}

fn test_case(xml: &mut Writer<Vec<u8>>, run: &Run) -> io::Result<()> {
    let name = legal(&run.name);
    let case = xml.create_element("testcase").with_attributes([("classname", "towtank"), ("name", &name)]);
    let written = case.write_inner_content(|xml| {
        if let Err(error) = &run.outcome {
            let tag = if run.result() == "failed" { "failure" } else { run.result() };
            let (message, text) = (legal(error.message()), legal(&error.to_string()));
            xml.create_element(tag).with_attribute(("message", &*message)).write_text_content(BytesText::new(&text))?;
        }
        if let Some(report) = run.report() {
            xml.create_element("system-out").write_text_content(BytesText::new(&legal(&whole(report))))?;
        }
        Ok(())
    });
    written.map(drop)
}

/// XML cannot hold these at all.
fn legal(text: &str) -> String {
    tame(text).replace(['\u{FFFE}', '\u{FFFF}'], " ")
}
