//! Keeps the values of Secrets out of what is printed, since that ends up in the logs of CI.

use towtank_runtime::{
    json::Value,
    suggest::closest,
    yaml::{Content, Node, Position},
};

const CONCEALED: &str = "***";
/// What names a Secret or a claim about one, and so is no secret itself.
const PUBLIC_KEYS: [&str; 5] = ["apiVersion", "kind", "name", "namespace", "type"];

/// Where the Secrets of one input stand.
#[derive(Debug, Default)]
pub(crate) struct Secrets(Vec<Stretch>);

#[derive(Debug)]
struct Stretch {
    first_line: usize,
    /// Where its last key or value begins.
    last_line: usize,
    /// Of whatever comes next.
    until: Option<Position>,
    values: Vec<String>,
}

impl Secrets {
    pub fn of(documents: &[Node]) -> Self {
        let mut secrets = Self::default();
        documents.iter().for_each(|document| secrets.search(document));
        secrets
    }

    /// Nothing tells where a Secret ends in text that cannot be parsed.
    pub fn of_malformed(text: &str) -> Self {
        if mentions_a_secret(text) { Self::anywhere() } else { Self::default() }
    }

    /// For a text of which no line may be shown.
    pub fn anywhere() -> Self {
        Self(vec![Stretch { first_line: 1, last_line: usize::MAX, until: None, values: Vec::new() }])
    }

    fn search(&mut self, node: &Node) {
        self.pass(node.position);
        if is_secret(node) {
            let line = node.position.line;
            let mut stretch = Stretch { first_line: line, last_line: line, until: None, values: Vec::new() };
            self.gather(node, 0, &mut stretch);
            self.0.push(stretch);
            return;
        }
        node.items().iter().for_each(|item| self.search(item));
        for entry in node.entries() {
            self.pass(entry.key_position);
            self.search(&entry.value);
        }
    }

    fn pass(&mut self, position: Position) {
        if let Some(open) = self.0.last_mut().filter(|last| last.until.is_none() && position.line >= last.last_line) {
            open.until = Some(position);
        }
    }

    fn gather(&mut self, node: &Node, depth: usize, stretch: &mut Stretch) {
        let line = node.position.line;
        stretch.last_line = stretch.last_line.max(line);
        // An alias has the position of its anchor.
        if line < stretch.first_line {
            self.0.push(Stretch { first_line: line, last_line: line, until: Some(node.position), values: Vec::new() });
        }
        match &node.content {
            Content::Scalar(Value::Null) => {}
            Content::Scalar(Value::String(text)) => stretch.values.extend(text.lines().map(|it| it.trim().to_owned())),
            Content::Scalar(other) => stretch.values.push(other.to_string()),
            Content::List(items) => items.iter().for_each(|item| self.gather(item, depth + 1, stretch)),
            Content::Map(entries) => {
                for entry in entries {
                    stretch.last_line = stretch.last_line.max(entry.key_position.line);
                    let is_public = depth == 0 && PUBLIC_KEYS.contains(&entry.key.as_str());
                    let known = stretch.values.len();
                    self.gather(&entry.value, depth + 1, stretch);
                    if is_public {
                        stretch.values.truncate(known);
                    } else if depth == 0 && entry.key == "metadata" {
                        stretch.values.truncate(known);
                        // kubectl keeps the whole object in one.
                        entry.value.get("annotations").into_iter().for_each(|it| self.gather(it, depth + 2, stretch));
                    } else if entry.value.is_null() {
                        // `{password:value}` and `{password: val,ue}` make a key of a value.
                        stretch.values.push(entry.key.to_string());
                    }
                }
            }
        }
    }

    pub fn may_be_on(&self, line: usize, text: &str) -> bool {
        // A quoted value can run on into the line where the next thing begins.
        let follows_text = |column: usize| text.chars().take(column - 1).any(|before| !" -{[".contains(before));
        self.0.iter().filter(|stretch| stretch.first_line <= line).any(|stretch| {
            let is_before = |next: Position| line < next.line || (line == next.line && follows_text(next.column));
            line <= stretch.last_line || stretch.until.is_none_or(is_before)
        })
    }

    /// For a message about that line.
    pub fn conceal(&self, line: usize, message: &str) -> String {
        let here = self.0.iter().filter(|stretch| (stretch.first_line..=stretch.last_line).contains(&line));
        let values = here.flat_map(|stretch| &stretch.values).filter(|value| !value.is_empty());
        let mut spellings: Vec<String> = values.flat_map(|it| [it.clone(), escaped(it)]).collect();
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        spellings.iter().fold(message.to_owned(), |message, value| without(&message, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// A short value goes only where it is quoted, as it could be any word of the message.
fn without(message: &str, value: &str) -> String {
    if value.len() > 5 {
        return message.replace(value, CONCEALED);
    }
    ['"', '`', '\''].into_iter().fold(message.to_owned(), |message, quote| {
        message.replace(&format!("{quote}{value}{quote}"), &format!("{quote}{CONCEALED}{quote}"))
    })
}

/// Also one whose kind is misspelt or missing, as that is when an error quotes it.
fn is_secret(node: &Node) -> bool {
    let has = |key| node.get(key).is_some();
    match node.get("kind").and_then(Node::as_str) {
        _ if has("stringData") => true,
        // A reference to a Secret holds nothing.
        Some(kind) => is_secret_kind(kind) && node.entries().iter().any(|it| !PUBLIC_KEYS.contains(&it.key.as_str())),
        None => has("data") && (has("metadata") || has("apiVersion")),
    }
}

pub(crate) fn is_secret_kind(kind: &str) -> bool {
    kind == "SecretList" || (kind.starts_with(['S', 's']) && closest(kind, ["Secret"]).is_some())
}

/// Whether text in any notation holds `kind: Secret` or `stringData`.
fn mentions_a_secret(text: &str) -> bool {
    let mut before = "";
    text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).any(|word| {
        let follows_kind = std::mem::replace(&mut before, word).eq_ignore_ascii_case("kind");
        word == "stringData" || (follows_kind && is_secret_kind(word))
    })
}

/// The server's refusal of a patch quotes all of it.
pub(crate) fn without_quoted_secret(message: &str) -> String {
    if message.contains("Invalid value") && mentions_a_secret(message) {
        without_quotations(message, |_| false)
    } else {
        message.to_owned()
    }
}

/// Conceals all that stands in double quotes or backticks, unless it `is_public`.
pub(crate) fn without_quotations(message: &str, is_public: impl Fn(&str) -> bool) -> String {
    let (mut shown, mut rest) = (String::new(), message);
    while let Some(start) = rest.find(['"', '`']) {
        let (before, quote, after) = (&rest[..start], &rest[start..=start], &rest[start + 1..]);
        let mut is_escaped = false;
        let end = after.find(|next: char| {
            let closes = !is_escaped && quote.starts_with(next);
            is_escaped = !is_escaped && next == '\\';
            closes
        });
        let inside = &after[..end.unwrap_or(after.len())];
        shown +=
            &[before, quote, if inside.is_empty() || is_public(inside) { inside } else { CONCEALED }, quote].concat();
        rest = end.map_or("", |end| &after[end + 1..]);
    }
    shown + rest
}
