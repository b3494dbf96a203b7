//! The text of one input, and places in it.

use std::{
    collections::BTreeMap,
    fmt,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use towtank_runtime::yaml::Position;

use super::secrets::Secrets;

/// How much of a long line an excerpt shows on each side of the place.
const EXCERPT_REACH: usize = 80;

#[derive(Debug)]
pub(crate) struct Source {
    pub name: String,
    pub text: String,
    /// What paths in it are relative to.
    pub folder: PathBuf,
    /// Present for text that goes in a request, where these take the place of the disk.
    pub enclosures: Option<Arc<Enclosures>>,
    /// Known once it has been parsed as YAML.
    pub secrets: OnceLock<Secrets>,
}

#[derive(Debug)]
pub(crate) struct Enclosures {
    /// The sender reads them from its own disk.
    pub are_being_gathered: bool,
    /// By the path as it is written, which may be a folder's.
    pub files: Mutex<BTreeMap<String, Vec<Enclosed>>>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Enclosed {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: String, text: String, folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { name, text, folder, enclosures: None, secrets: OnceLock::new() })
    }

    pub fn enclosed(name: &str, text: &str, enclosures: &Arc<Enclosures>) -> Arc<Self> {
        let (name, text, enclosures) = (name.to_owned(), text.to_owned(), Some(enclosures.clone()));
        Arc::new(Self { name, text, folder: PathBuf::new(), enclosures, secrets: OnceLock::new() })
    }

    pub fn inline(name: &str, text: &str) -> Arc<Self> {
        Self::new(format!("<{name}>"), text.to_owned(), PathBuf::new())
    }

    pub fn place(self: &Arc<Self>, position: Position) -> Place {
        Place { source: self.clone(), position }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    source: Arc<Source>,
    position: Position,
}

impl Place {
    pub fn file_and_line(&self) -> (String, usize) {
        (self.source.name.clone(), self.position.line)
    }

    /// Of the file that it is in.
    #[cfg(feature = "cli")]
    pub fn whole_text(&self) -> &str {
        &self.source.text
    }

    /// Takes the values of any Secret that stands here out of a message.
    pub fn conceal(&self, message: &str) -> String {
        self.source.secrets.get().map_or_else(|| message.to_owned(), |it| it.conceal(self.position.line, message))
    }

    /// The place, and its line with the word there underlined.
    pub fn excerpt(&self) -> String {
        let Position { line, column } = self.position;
        let Some(text) = self.source.text.lines().nth(line - 1) else { return format!("    --> {self}") };
        if self.source.secrets.get().is_some_and(|secrets| secrets.may_be_on(line, text)) {
            return format!("    --> {self}\n     = the line is not shown, as it may hold a Secret");
        }
        let skipped = (column - 1).saturating_sub(EXCERPT_REACH);
        let printable = |character: char| if character.is_control() { ' ' } else { character };
        let shown: String = text.chars().skip(skipped).take(2 * EXCERPT_REACH).map(printable).collect();
        let indent = column - 1 - skipped;
        let width = shown.chars().skip(indent).take_while(|character| !" :,}]".contains(*character)).count().max(1);
        format!("    --> {self}\n     |\n{line:>4} | {shown}\n     | {}{}", " ".repeat(indent), "^".repeat(width))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.source.name, self.position.line, self.position.column)
    }
}
