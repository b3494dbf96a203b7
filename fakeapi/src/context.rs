//! One request's hold on the server: who asks, when, and the way to other objects.

use std::cell::RefCell;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towtank_machinery::json::{Value, json, text};
use towtank_machinery::time;

use crate::calls::Calls;
use crate::error::{ApiError, ApiResult};
use crate::request::Query;
use crate::resource::Resource;
use crate::server::State;
use crate::store::Stored;
use crate::write::{self, DeleteOptions, Target};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: std::collections::BTreeMap<String, Vec<String>>,
}

impl User {
    /// As a review holds it.
    pub(crate) fn info(&self) -> Value {
        let mut info = json!({"username": self.name, "groups": self.groups});
        if !self.uid.is_empty() {
            info["uid"] = self.uid.as_str().into();
        }
        if !self.extra.is_empty() {
            info["extra"] = json!(self.extra);
        }
        info
    }
}

/// What a request asks to do. `resource` is empty when the path names none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a> {
    pub verb: &'a str,
    pub path: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// Where the options of a write are, for a review to show them.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    Nothing,
    InQuery(&'a Query),
    Deletion { options: &'a Value, of_collection: bool },
}

/// The server is locked for as long as this lives, so what it reads stays true.
///
/// Objects are named by `Resource::storage` (`pods`, `priorityclasses.scheduling.k8s.io`) and have their stored form.
#[derive(Clone)]
pub struct Context<'a> {
    pub options: &'a crate::Options,
    pub user: Arc<User>,
    pub now: Timestamp,
    /// The writes below change nothing while this is set.
    pub dry_run: bool,
    /// Who comes to own the fields that are written.
    pub manager: &'a str,
    pub asked: Asked<'a>,
    pub state: &'a State,
    pub calls: &'a Calls,
    pub warnings: &'a RefCell<Vec<String>>,
}

impl Context<'_> {
    pub fn resource(&self, storage: &str) -> Option<Arc<Resource>> {
        self.state.registry.borrow().stored_as(storage)
    }

    /// Every served version of every resource, custom ones included.
    pub fn resources(&self) -> Vec<Arc<Resource>> {
        self.state.registry.borrow().served_in(|_| true).into_iter().cloned().collect()
    }

    pub fn get(&self, storage: &str, namespace: &str, name: &str) -> Option<Value> {
        self.find(storage, namespace, name).map(|stored| stored.value.clone())
    }

    /// An empty namespace lists all.
    pub fn list(&self, storage: &str, namespace: &str) -> Vec<Value> {
        self.state.store.borrow().scan(storage, namespace).map(|stored| stored.value.clone()).collect()
    }

    pub fn find(&self, storage: &str, namespace: &str, name: &str) -> Option<Arc<Stored>> {
        self.state.store.borrow().get(storage, namespace, name).cloned()
    }

    /// Runs the whole of a create, admission included. The object names its own namespace.
    pub fn create(&self, storage: &str, mut object: Value) -> ApiResult<Value> {
        let resource = self.resource(storage).ok_or_else(ApiError::unknown_path)?;
        let namespace = text(&object["metadata"]["namespace"]).to_owned();
        write::normalise(&resource, &mut object).map_err(ApiError::bad_request)?;
        let target = Target { resource: &resource, namespace: &namespace, name: "", subresource: "" };
        let created = write::create(self, target, object)?;
        Ok(created.value.clone())
    }

    /// Stores an object that exists as it is given: no admission, validation or change of generation.
    pub fn replace(&self, storage: &str, object: Value) -> ApiResult<Value> {
        let resource = self.resource(storage).ok_or_else(ApiError::unknown_path)?;
        let (namespace, name) = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        let old = self.find(storage, namespace, name).ok_or_else(|| ApiError::not_found(&resource, name))?;
        let replaced = write::commit(self, &resource, object, Some(&old))?;
        Ok(replaced.value.clone())
    }

    /// Runs a DELETE without admission, as the server does for itself, given its `DeleteOptions` (or null).
    pub fn delete(&self, storage: &str, namespace: &str, name: &str, options: &Value) -> ApiResult<()> {
        let resource = self.resource(storage).ok_or_else(ApiError::unknown_path)?;
        let target = Target { resource: &resource, namespace, name, subresource: "" };
        write::delete(&Self { asked: Asked::Nothing, ..self.clone() }, target, &DeleteOptions::parse(options.clone())?)
            .map(drop)
    }

    /// Adds a `Warning` header to the reply.
    #[cold]
    pub fn warn(&self, text: impl Into<String>) {
        let (mut text, mut warnings): (String, _) = (text.into(), self.warnings.borrow_mut());
        text.truncate(text.floor_char_boundary(MAX_WARNING_BYTES));
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// A generator from the seed, and how many were made for this purpose before.
    ///
    /// Purposes count apart, so that one more Event does not rename every later pod in a user's snapshot.
    pub fn draw(&self, purpose: &str) -> (fastrand::Rng, u64) {
        let serial = self.calls.repeatable(|| {
            let mut draws = self.state.draws.borrow_mut();
            let count = draws.or_default(purpose);
            std::mem::replace(count, *count + 1)
        });
        let mix = |seed: u64, part: u64| fastrand::Rng::with_seed(seed ^ part).u64(..);
        (fastrand::Rng::with_seed(purpose.bytes().map(u64::from).chain([serial]).fold(self.options.seed, mix)), serial)
    }

    /// The UIDs of one resource sort in the order of their making, unless they are to be shuffled.
    pub fn new_uid(&self, resource: &str) -> String {
        let (mut rng, serial) = self.draw(resource);
        let random = rng.u128(..);
        format_uid(if self.options.shuffle_uids || self.options.flags.random_uids {
            random
        } else {
            u128::from(serial + 1) << 96 | random >> 32
        })
    }

    /// `now` in whole seconds, as objects hold it.
    pub fn timestamp(&self) -> String {
        format_time(self.now)
    }
}

/// Clients refuse a reply with too many or too long headers.
const MAX_WARNINGS: usize = 64;
const MAX_WARNING_BYTES: usize = 1024;

pub fn format_time(time: Timestamp) -> String {
    time::format(Timestamp::from_second(time.as_second() - i64::from(time.subsec_nanosecond() < 0)).unwrap_or(time))
        .into()
}

/// As a version 4 UUID.
pub fn format_uid(bits: u128) -> String {
    let hex = format!("{:032x}", bits & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
