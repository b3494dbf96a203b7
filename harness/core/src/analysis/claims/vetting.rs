//! Refuses a claim that could not be false, or not be true, whatever the cluster does.

use towtank_runtime::{
    Resource,
    json::{Value, items, text},
    names, selector,
};

use crate::{
    analysis::ClusterView,
    api::{Kind, Misfit, Schema, state},
    error::Result,
    input::{Expectation, Objects, Subject},
};

/// Some of their objects may be called anything that fits in a URL's path.
const GROUPS_OF_FREE_NAMES: [&str; 4] =
    ["rbac.authorization.k8s.io", "certificates.k8s.io", "networking.k8s.io", "storage.k8s.io"];
const LONGEST_NAME: usize = 253;

impl Expectation {
    /// Gives the paths in its patterns that no schema vouches for.
    pub(super) async fn vet(&self, view: ClusterView<'_>) -> Result<Vec<String>> {
        self.vet_emptiness()?;
        let objects = match &self.subject {
            Subject::Objects(objects) => objects,
            Subject::Reply { path, .. } => {
                if is_a_stream(path) {
                    return Err(self.error("path", "the reply at this path never ends, so it cannot be judged"));
                }
                let is_about_objects = self.count.is_some() || self.state.is_some() || !self.reasons.is_empty();
                return match is_about_objects || !path.starts_with('/') {
                    true => {
                        Err(self.error("path", "a path starts with `/`, and its reply has only a code and content"))
                    }
                    false => Ok(Vec::new()),
                };
            }
        };
        let kind = view.api().kind_of(objects).await.map_err(|error| self.locate("kind", error))?;
        self.vet_choice(objects, &kind)?;
        self.vet_state(view, &kind).await?;
        if self.patterns.is_empty() {
            return Ok(Vec::new());
        }
        self.vet_patterns(Schema::of(view.api(), &kind.resource).await?, &kind.resource.kind)
    }

    /// What a reply can hold is known only from the reply.
    pub(super) async fn vet_reply(&self, view: ClusterView<'_>, reply: &Value) -> Result {
        if self.patterns.is_empty() {
            return Ok(());
        }
        let (api_version, name) = (text(&reply["apiVersion"]), text(&reply["kind"]));
        let item = name.strip_suffix("List").filter(|_| reply["items"].is_array());
        let served = view.api().kind_if_served(item.unwrap_or(name)).await?;
        let schema = match served {
            Some(kind) => {
                Schema::of(view.api(), &Resource { api_version: api_version.to_owned().into(), ..kind.resource })
                    .await?
            }
            None => None,
        };
        let schema = if item.is_some() { schema.map(Schema::listed) } else { schema };
        self.warn_of_unseen(view, &self.vet_patterns(schema, name)?, std::slice::from_ref(reply), "reply");
        Ok(())
    }

    fn vet_emptiness(&self) -> Result {
        let mut texts = vec![("state", self.state.as_ref())];
        texts.extend(self.reasons.iter().map(|reason| ("because", Some(reason))));
        if let Subject::Objects(Objects { name, namespace, selector, .. }) = &self.subject {
            texts.extend([("name", name.as_ref()), ("namespace", namespace.as_ref()), ("selector", selector.as_ref())]);
        }
        if let Some((key, _)) = texts.into_iter().find(|(_, text)| text.is_some_and(|text| text.trim().is_empty())) {
            return Err(self.error(key, format!("`{key}` is empty")).help("give it a value, or leave it out"));
        }
        let is_part = |pattern: &Value| pattern.is_object() || matches!(self.subject, Subject::Reply { .. });
        match self.patterns.iter().find(|pattern| !is_part(pattern) || !asks_anything(pattern)) {
            Some(pattern) => {
                let error = self.error("matches", format!("{pattern} names no value that an object could lack"));
                Err(error.help("give a part of the object, such as {status: {succeeded: 3}}"))
            }
            None => Ok(()),
        }
    }

    fn vet_choice(&self, Objects { name, namespace, selector, .. }: &Objects, kind: &Kind) -> Result {
        if let Some(namespace) = namespace.as_ref().filter(|namespace| !names::dns_label(namespace).is_empty()) {
            let error = self.error("namespace", format!("no namespace can be called {namespace:?}"));
            return Err(error.help("give one namespace, or leave it out for all"));
        }
        if let Some(Err(cause)) = selector.as_deref().map(selector::parse) {
            return Err(self.error("selector", format!("this is no label selector: {cause}")));
        }
        let is_free = GROUPS_OF_FREE_NAMES.contains(&kind.resource.group()) || kind.resource.kind == "Event";
        let is_allowed = |character: char| match character {
            'a'..='z' | '0'..='9' | '-' | '.' | '*' => true,
            _ => is_free && !"/%".contains(character),
        };
        let is_possible = |name: &str| name.len() <= LONGEST_NAME && name.chars().all(is_allowed);
        let Some(name) = name.as_ref().filter(|name| !is_possible(name)) else { return Ok(()) };
        let error = self.error("name", format!("no {} can be called {name:?}", kind.resource.kind));
        Err(match name.split_once('/') {
            Some((namespace, name)) => error.help(format!("did you mean `namespace: {namespace}, name: {name}`?")),
            None if is_possible(&name.to_lowercase()) => error.help(format!("did you mean `{}`?", name.to_lowercase())),
            None => error.help("a name has lower-case letters, digits, `-` and `.`, and `*` stands for any text"),
        })
    }

    async fn vet_state(&self, view: ClusterView<'_>, Kind { resource, .. }: &Kind) -> Result {
        let Some(state) = self.state.as_deref() else { return Ok(()) };
        let possible = match state::possible(resource) {
            Some(known) => known,
            None => {
                let schema = Schema::of(view.api(), resource).await?;
                state::possible_with(schema.is_none_or(|schema| schema.allows("status.conditions")))
            }
        };
        let possible = [possible, state::further(&resource.kind)].concat();
        if possible.contains(&state) {
            return Ok(());
        }
        let error = self.error("state", format!("a {} is never `{state}`", resource.kind));
        Err(error.help(format!("its states are: {}", possible.join(", "))).suggest(state, possible.iter().copied()))
    }

    fn vet_patterns(&self, schema: Option<Schema>, kind: &str) -> Result<Vec<String>> {
        let Some(schema) = schema else { return Ok(vec![String::new()]) };
        let mut unchecked = Vec::new();
        for pattern in &self.patterns {
            schema.check(pattern, &mut unchecked).map_err(|Misfit { path, error }| {
                self.locate(&format!("matches.{path}"), error.notes([format!("this is by the schema of {kind}")]))
            })?;
        }
        Ok(unchecked)
    }

    /// Where there is no schema, a field that nothing has may be misspelt, or merely unset.
    pub(super) fn warn_of_unseen(&self, view: ClusterView<'_>, unchecked: &[String], objects: &[Value], what: &str) {
        let (objects, mut unseen): (Vec<&Value>, _) = (objects.iter().collect(), Vec::new());
        self.patterns.iter().for_each(|pattern| collect_unseen(pattern, &objects, "", &mut unseen));
        for path in unseen.iter().filter(|path| unchecked.iter().any(|open| path.starts_with(open))) {
            let text = format!("a claim names `{path}`, which no {what} has and no schema describes: is it misspelt?");
            view.journal().warn(None, text);
        }
    }
}

/// An empty map matches whatever is there.
fn asks_anything(pattern: &Value) -> bool {
    pattern.as_object().is_none_or(|fields| fields.values().any(asks_anything))
}

/// A watch, or a log that is followed.
fn is_a_stream(target: &str) -> bool {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let root = if path.starts_with("/apis/") { 4 } else { 3 };
    let is_on = |flag: &str| flag != "0" && !flag.eq_ignore_ascii_case("false");
    path.split('/').nth(root) == Some("watch")
        || form_urlencoded::parse(query.as_bytes())
            .any(|(key, flag)| matches!(&*key, "watch" | "follow") && is_on(&flag))
}

/// The outermost fields of the pattern that none of the values has.
fn collect_unseen(pattern: &Value, present: &[&Value], path: &str, unseen: &mut Vec<String>) {
    match pattern {
        Value::Object(fields) if !present.is_empty() => {
            for (key, pattern) in fields {
                let inner: Vec<&Value> = present.iter().filter_map(|value| value.get(key)).collect();
                let path = if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
                collect_unseen(pattern, &inner, &path, unseen);
                unseen.extend(inner.is_empty().then_some(path));
            }
        }
        Value::Array(wanted) => {
            let inner: Vec<&Value> = present.iter().flat_map(|value| items(value)).collect();
            for (index, pattern) in wanted.iter().enumerate() {
                collect_unseen(pattern, &inner, &format!("{path}[{index}]"), unseen);
            }
        }
        _ => {}
    }
}
