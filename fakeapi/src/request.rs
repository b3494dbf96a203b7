//! What a method and a URL ask for.

use http::Method;
use towtank_machinery::json::Value;

use crate::context::Attributes;
use crate::incoming::{Incoming, before};

pub struct Request<'a> {
    pub attributes: Attributes<'a>,
    /// False for a list or watch of a collection, even where a field selector gives `attributes` a name.
    pub names_object: bool,
    pub query: &'a Query,
    pub body: &'a [u8],
    incoming: &'a Incoming<'a>,
}

pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn text(&self, name: &'static str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// As in Go, anything but `0` and `false` is true.
    pub fn flag(&self, name: &'static str) -> Option<bool> {
        self.get(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}

impl<'a> Request<'a> {
    /// `path` has its escapes decoded.
    pub fn new(incoming: &'a Incoming<'a>, path: &'a str, query: &'a Query) -> Self {
        let mut attributes = locate(path);
        let names_object = !attributes.name.is_empty();
        let watches = attributes.verb == "watch" || !names_object && query.flag("watch") == Some(true);
        attributes.verb = match (incoming.method, attributes.resource.is_empty()) {
            (&Method::GET, true) => "get",
            (&Method::HEAD, true) => "head",
            (&Method::POST, true) => "post",
            (&Method::PUT, true) => "put",
            (&Method::GET | &Method::HEAD, _) if watches => "watch",
            (&Method::GET | &Method::HEAD, _) if names_object => "get",
            (&Method::GET | &Method::HEAD, _) => "list",
            (&Method::POST, _) => "create",
            (&Method::PUT, _) => "update",
            (&Method::PATCH, _) => "patch",
            (&Method::DELETE, false) if !names_object => "deletecollection",
            (&Method::DELETE, _) => "delete",
            _ => "",
        };
        if !names_object && matches!(attributes.verb, "list" | "watch") {
            let mut terms = query.text("fieldSelector").split(',');
            let name = terms.find_map(|term| term.strip_prefix("metadata.name="));
            attributes.name = name.map_or("", |name| name.trim_start_matches('='));
        }
        Self { attributes, names_object, query, body: incoming.body, incoming }
    }

    /// The body, if it came as a value.
    pub fn sent(&self) -> Option<&'a Value> {
        self.incoming.sent
    }

    pub fn takes_values(&self) -> bool {
        self.incoming.takes_values
    }

    pub fn accept(&self) -> &'a str {
        self.incoming.accept
    }

    /// Without its parameters.
    pub fn content_type(&self) -> &'a str {
        self.incoming.content_type
    }

    pub fn field_manager(&self) -> &'a str {
        let agent = self.incoming.agent;
        let names = [self.query.text("fieldManager"), &agent[..agent.len().min(128)]];
        names.into_iter().find(|name| !name.is_empty()).unwrap_or("unknown")
    }
}

fn locate(path: &str) -> Attributes<'_> {
    let nowhere = Attributes { path, ..Attributes::default() };
    // One more than the longest path has, so that a longer one is still too long.
    let (mut segments, mut count) = ([""; 10], 0);
    let (inner, mut start) = (path.trim_matches('/'), 0);
    for (slot, end) in segments.iter_mut().zip(memchr::memchr_iter(b'/', inner.as_bytes()).chain([inner.len()])) {
        (*slot, start, count) = (&inner[start..end], end + 1, count + 1);
    }
    let (group, version, rest) = match &segments[..count] {
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] => (*group, *version, rest),
        _ => return nowhere,
    };
    let (verb, rest) = match rest {
        ["watch", rest @ ..] => ("watch", rest),
        _ => ("", rest),
    };
    let (namespace, rest) = match rest {
        ["namespaces", name] | ["namespaces", name, "status" | "finalize"] => (*name, rest),
        ["namespaces", name, rest @ ..] => (*name, rest),
        _ => ("", rest),
    };
    let (resource, name, subresource) = match rest {
        [resource] => (*resource, "", ""),
        [resource, name] => (*resource, *name, ""),
        [resource, name, subresource] => (*resource, *name, *subresource),
        _ => return nowhere,
    };
    Attributes { verb, path, group, version, resource, subresource, namespace, name }
}

pub fn decode_path(path: &str) -> std::borrow::Cow<'_, str> {
    let first = before(b'%', path);
    if first.len() == path.len() {
        return path.into();
    }
    let mut bytes = first.as_bytes().to_vec();
    for piece in path.split('%').skip(1) {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            None => bytes.extend([b"%", piece.as_bytes()].concat()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned().into()
}
