//! A YAML value that knows its file.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use towtank_runtime::{
    json::Value,
    yaml::{self, Content, Entry, Node},
};

use crate::{
    error::{Error, Result},
    text::{
        Place, Source,
        secrets::{Secrets, without_quotations},
    },
};

#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub source: Arc<Source>,
    pub node: Node,
}

impl Document {
    pub fn all_of(source: &Arc<Source>) -> Result<Vec<Self>> {
        let nodes = yaml::parse_documents(&source.text).map_err(|error| {
            let has_no_secret = source.secrets.get_or_init(|| Secrets::of_malformed(&source.text)).is_empty();
            let cause =
                if has_no_secret { error.message } else { without_quotations(&error.message, |it| it.len() == 1) };
            match error.position {
                Some(position) => Error::input(format!("malformed YAML: {cause}")).at(source.place(position)),
                None => Error::input(format!("malformed YAML in {}: {cause}", source.name)),
            }
        })?;
        source.secrets.get_or_init(|| Secrets::of(&nodes));
        let documents: Vec<Self> = nodes.into_iter().map(|node| Self { source: source.clone(), node }).collect();
        // kubectl would keep the last of the two, and so drop an object without a word.
        for document in &documents {
            document.refuse_repeat(repeated_key(&document.node)).map_err(|error| error.help("is a `---` missing?"))?;
        }
        Ok(documents)
    }

    /// For towtank's own files. An empty one is an empty map.
    pub fn only_one_of(source: &Arc<Source>) -> Result<Self> {
        Self::only_one(source, Self::all_of(source)?)
    }

    /// The argument of a verb in Rust, which errors call `name`.
    pub fn inline(name: &str, yaml: &str) -> Result<Self> {
        Self::only_one_of(&Source::inline(name, yaml))
    }

    pub fn only_one(source: &Arc<Source>, documents: Vec<Self>) -> Result<Self> {
        let mut documents = documents.into_iter();
        let empty = Node { position: yaml::Position { line: 1, column: 1 }, content: Content::Map(Vec::new()) };
        let document = documents.next().unwrap_or(Self { source: source.clone(), node: empty });
        if let Some(second) = documents.next() {
            return Err(second.error("", "this file must hold one YAML document, and this is a second"));
        }
        document.refuse_repeat(repeated_key_within(&document.node))?;
        Ok(document)
    }

    fn refuse_repeat(&self, repeat: Option<&Entry>) -> Result {
        let Some(entry) = repeat else { return Ok(()) };
        Err(Error::input(format!("the key `{}` is given twice", entry.key)).at(self.source.place(entry.key_position)))
    }

    pub fn part(&self, node: &Node) -> Self {
        Self { source: self.source.clone(), node: node.clone() }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.node.get(key).map(|node| self.part(node))
    }

    /// The items of the list at a key. Nothing is copied, as a dump is one such list.
    pub fn into_items(self, key: &str) -> impl Iterator<Item = Self> {
        let Self { source, node } = self;
        let entries = if let Content::Map(entries) = node.content { entries } else { Vec::new() };
        let items = match entries.into_iter().rfind(|entry| entry.key == key).map(|entry| entry.value.content) {
            Some(Content::List(items)) => items,
            _ => Vec::new(),
        };
        items.into_iter().map(move |node| Self { source: source.clone(), node })
    }

    /// Frees all below the fields of `metadata`, `spec` and the like. A deeper path then leads to one of those.
    pub fn keep_outline(&mut self) {
        let Content::Map(parts) = &mut self.node.content else { return };
        for part in parts {
            if let Content::Map(fields) = &mut part.value.content {
                fields.iter_mut().for_each(|field| field.value.content = Content::Scalar(Value::Null));
            }
        }
    }

    /// The items of a list, or else the value itself.
    pub fn one_or_many(&self) -> Vec<Self> {
        match &self.node.content {
            Content::List(items) => items.iter().map(|item| self.part(item)).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn place(&self, path: &str) -> Place {
        self.source.place(self.node.locate(path))
    }

    pub fn error(&self, path: &str, message: impl ToString) -> Error {
        Error::input(message).at(self.place(path))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.node.to_json())
            .map_err(|error| self.unreadable(&error.path().to_string(), &error.inner().to_string()))
    }

    /// Serde quotes an unknown name and then the known ones, each in backticks.
    fn unreadable(&self, path: &str, cause: &str) -> Error {
        let mut quoted = cause.split('`').skip(1).step_by(2);
        let what = [("unknown field", "key"), ("unknown variant", "value")]
            .into_iter()
            .find(|(start, _)| cause.starts_with(start));
        match (what, quoted.next()) {
            (Some((_, what)), Some(written)) => {
                let known: Vec<&str> = quoted.collect();
                let error = self.error(path, format!("unknown {what} `{written}`"));
                error.help(format!("the {what}s here are: {}", known.join(", "))).suggest(written, known)
            }
            _ if path == "." => self.error("", cause),
            _ => self.error(path, format!("{path}: {cause}")),
        }
    }
}

fn repeated_key(node: &Node) -> Option<&Entry> {
    let mut seen = std::collections::BTreeSet::new();
    node.entries().iter().find(|entry| !seen.insert(&entry.key))
}

fn repeated_key_within(node: &Node) -> Option<&Entry> {
    let mut children = node.entries().iter().map(|entry| &entry.value).chain(node.items());
    repeated_key(node).or_else(|| children.find_map(repeated_key_within))
}
