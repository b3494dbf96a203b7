//! One step whose verb and argument come apart, as on a command line or in a request.

use std::sync::Arc;

use towtank_runtime::yaml::{Content, Entry, Node, Position};

use super::{
    Scenario, Step,
    step::{REFUSED, VERBS},
};
use crate::{
    error::{Error, Result},
    input::Document,
    text::Source,
};

pub(crate) fn verbs() -> impl Iterator<Item = &'static str> {
    VERBS.iter().map(|(verb, _)| *verb)
}

impl Scenario {
    /// Several YAML documents count as a list.
    pub(crate) fn of_one_step(verb: &str, argument: &Arc<Source>, refused: Option<&str>) -> Result<Self> {
        let documents = Document::all_of(argument)?;
        let position = documents.first().map_or(Position { line: 1, column: 1 }, |first| first.node.position);
        let node = |content| Node { position, content };
        let value = match documents.len() {
            0 => return Err(Error::input(format!("`{verb}` needs an argument"))),
            1 => Document::only_one(argument, documents)?.node,
            _ => node(Content::List(documents.into_iter().map(|document| document.node).collect())),
        };
        let refused = refused.map(|text| (REFUSED, node(Content::Scalar(text.into()))));
        let entries = [(verb, value)].into_iter().chain(refused);
        let entries = entries.map(|(key, value)| Entry { key: key.into(), key_position: position, value });
        let step = Step::read(Document { source: argument.clone(), node: node(Content::Map(entries.collect())) })?;
        Ok(Self::of_steps(vec![step]))
    }
}
