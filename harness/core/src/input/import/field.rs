//! A value in a cloud's file, which remembers what was read of it, so that the rest can be listed.

use std::{cell::RefCell, collections::BTreeSet, fmt, ptr};

use towtank_runtime::{
    json::Value,
    yaml::{Content, Node},
};

use crate::error::{Error, Result};

/// Something to tell the user about a key.
#[derive(Clone, PartialEq)]
pub(super) struct Note {
    file: String,
    pub line: usize,
    key: String,
    pub text: String,
}

impl Note {
    /// Another about the same key.
    pub fn saying(&self, text: impl ToString) -> Self {
        Self { text: text.to_string(), ..self.clone() }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, key, text } = self;
        write!(f, "{file}:{line}: {key}{}{text}", if key.is_empty() { "" } else { ": " })
    }
}

/// A value of the wrong sort reads as absent, and [`File::check`] then fails.
pub(super) struct File {
    name: String,
    read: RefCell<BTreeSet<*const Node>>,
    sensitive: RefCell<BTreeSet<*const Node>>,
    fault: RefCell<Option<Note>>,
}

impl File {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), read: RefCell::default(), sensitive: RefCell::default(), fault: RefCell::default() }
    }

    pub fn top<'a>(&'a self, node: &'a Node) -> Field<'a> {
        Field { file: self, node: Some(node), path: String::new(), line: node.position.line }
    }

    pub fn check(&self) -> Result {
        self.fault.take().map_or(Ok(()), |fault| Err(Error::input(fault)))
    }
}

#[derive(Clone)]
pub(super) struct Field<'a> {
    file: &'a File,
    pub node: Option<&'a Node>,
    path: String,
    line: usize,
}

impl<'a> Field<'a> {
    /// The keys below it are named from here.
    pub fn as_top(&self) -> Self {
        Self { path: String::new(), ..self.clone() }
    }

    /// A path has dots between its steps, and `|` between the spellings of a step.
    pub fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |parent, step| {
            let mut all = parent.children();
            all.retain(|(key, _)| step.split('|').any(|wanted| same_key(key, wanted)));
            all.retain(|(_, child)| child.take());
            let absent = || parent.child(step.split('|').next().unwrap_or(step), None, parent.line);
            all.into_iter().map(|(_, child)| child).rfind(|child| child.node.is_some()).unwrap_or_else(absent)
        })
    }

    /// Reads nothing, and so can ask of any value.
    pub fn has(&self, path: &str) -> bool {
        let step = |node: &'a Node, step: &str| {
            let mut entries = block(node).entries().iter().filter(|entry| !entry.value.is_null());
            entries.find(|entry| step.split('|').any(|wanted| same_key(&entry.key, wanted))).map(|entry| &entry.value)
        };
        self.node.and_then(|node| path.split('.').try_fold(node, step)).is_some()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        self.children().into_iter().filter(|(_, child)| child.take()).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        if self.node.is_some() && !self.is_list() {
            self.refuse("expected a list");
        }
        self.all_items().filter(Self::take).collect()
    }

    pub fn is_list(&self) -> bool {
        self.node.is_some_and(|node| matches!(node.content, Content::List(_)))
    }

    /// Whether it holds more than nulls, zeros and the like.
    pub fn is_set(&self) -> bool {
        self.node.is_some_and(|node| !is_blank(node, ""))
    }

    /// An empty one is absent, as Terraform writes it.
    pub fn text(&self) -> Option<String> {
        match &self.node?.content {
            Content::Scalar(Value::String(text)) => Some(text.to_string()).filter(|text| !text.is_empty()),
            Content::Scalar(other) => Some(other.to_string()),
            _ => {
                self.refuse("expected text");
                None
            }
        }
    }

    pub fn texts(&self) -> Vec<String> {
        self.items().iter().filter_map(Self::text).collect()
    }

    pub fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    pub fn number(&self) -> Option<u32> {
        self.text()?.parse().inspect_err(|_| self.refuse("expected a whole number of 0 or more")).ok()
    }

    /// For a setting of which 0 means the default.
    pub fn positive(&self) -> Option<u32> {
        self.number().filter(|number| *number > 0)
    }

    pub fn is_on(&self) -> bool {
        if self.text().is_some() && !self.is("true") && !self.is("false") {
            self.refuse("expected true or false");
        }
        self.is("true")
    }

    pub fn note(&self, text: impl ToString) -> Note {
        Note { file: self.file.name.clone(), line: self.line, key: self.path.clone(), text: text.to_string() }
    }

    pub fn note_if_set(&self, text: &str) -> Option<Note> {
        self.is_set().then(|| self.note(text))
    }

    pub fn refuse(&self, cause: impl ToString) {
        self.file.fault.borrow_mut().get_or_insert_with(|| self.note(cause));
    }

    /// Makes a value of this file read as absent.
    pub fn withhold(&self, node: &Node) {
        self.file.sensitive.borrow_mut().insert(ptr::from_ref(node));
    }

    /// The keys that are set and were not read. `idle` lists those that change nothing here, as `key` or `key=value`.
    pub fn unread(&self, idle: &str) -> Vec<Note> {
        let entries = self.node.map(block).map(Node::entries).unwrap_or_default().iter();
        let entries = entries.filter(|entry| !is_idle(&entry.key, &entry.value, idle));
        let below: Vec<Self> = match self.node.map(block).map(|node| &node.content) {
            Some(Content::List(_)) => self.all_items().collect(),
            _ => entries.map(|entry| self.child(&entry.key, Some(&entry.value), entry.key_position.line)).collect(),
        };
        let notes = |child: &Self| match child.node {
            Some(node) if is_blank(node, idle) => Vec::new(),
            Some(node) if self.file.read.borrow().contains(&ptr::from_ref(node)) => child.unread(idle),
            Some(_) if child.is_sensitive() => vec![child.note("not carried over, as it is marked sensitive")],
            Some(_) => vec![child.note("not carried over")],
            None => Vec::new(),
        };
        below.iter().flat_map(notes).collect()
    }

    fn is_sensitive(&self) -> bool {
        self.node.is_some_and(|node| self.file.sensitive.borrow().contains(&ptr::from_ref(node)))
    }

    /// Marks it as read, if it may be.
    fn take(&self) -> bool {
        let may = !self.is_sensitive();
        self.file.read.borrow_mut().extend(self.node.filter(|_| may).map(ptr::from_ref));
        may
    }

    fn children(&self) -> Vec<(&'a str, Self)> {
        let Some(node) = self.node.map(block) else { return Vec::new() };
        match &node.content {
            Content::Map(_) => {}
            Content::List(items) if items.iter().all(Node::is_null) => {}
            _ => self.refuse("expected a map"),
        }
        let entries = node.entries().iter();
        entries.map(|it| (it.key.as_str(), self.child(&it.key, Some(&it.value), it.key_position.line))).collect()
    }

    fn all_items(&self) -> impl Iterator<Item = Self> {
        let items = self.node.map(Node::items).unwrap_or_default().iter().enumerate();
        items.filter(|(_, item)| !item.is_null()).map(|(index, item)| Self {
            file: self.file,
            node: Some(item),
            path: format!("{}[{index}]", self.path),
            line: item.position.line,
        })
    }

    fn child(&self, key: &str, node: Option<&'a Node>, line: usize) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { file: self.file, node: node.filter(|node| !node.is_null()), path, line }
    }
}

/// Terraform writes a block as a list of one.
fn block(node: &Node) -> &Node {
    match node.items() {
        [only] if matches!(only.content, Content::Map(_)) => only,
        _ => node,
    }
}

/// `maxPods`, `max_pods` and `max-pods` are one key, so a cloud's reader also serves for Terraform.
fn same_key(one: &str, other: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

fn is_idle(key: &str, value: &Node, idle: &str) -> bool {
    idle.split_whitespace().any(|rule| match (rule.split_once('='), &value.content) {
        (None, _) => same_key(rule, key),
        (Some((name, usual)), Content::Scalar(value)) => {
            same_key(name, key) && value.to_string().trim_matches('"').eq_ignore_ascii_case(usual)
        }
        _ => false,
    })
}

fn is_blank(node: &Node, idle: &str) -> bool {
    match &node.content {
        Content::Scalar(value) => value.is_null() || *value == false || *value == 0 || value.as_str() == Some(""),
        Content::List(items) => items.iter().all(|item| is_blank(item, idle)),
        Content::Map(entries) => {
            entries.iter().all(|it| is_blank(&it.value, idle) || is_idle(&it.key, &it.value, idle))
        }
    }
}
