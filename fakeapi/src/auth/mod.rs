//! Who a caller is, and what they may do.

pub mod rbac;
pub mod reviews;
pub mod token;

use std::sync::{Arc, LazyLock};

use http::HeaderMap;

use crate::context::{Attributes, Context, User};
use crate::error::{ApiError, ApiResult};
use crate::request::decode_path;

const GROUP: &str = "authentication.k8s.io";
const MASTERS: &str = "system:masters";
const AUTHENTICATED: &str = "system:authenticated";
const ANONYMOUS: &str = "system:anonymous";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

pub fn admin() -> Arc<User> {
    static ADMIN: LazyLock<Arc<User>> = LazyLock::new(|| Arc::new(user("admin", &[MASTERS, AUTHENTICATED])));
    ADMIN.clone()
}

pub fn authenticate(cx: &Context<'_>, headers: &HeaderMap) -> ApiResult<Arc<User>> {
    let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let caller = match header.and_then(|header| header.trim().split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            token::owner(cx, token).ok_or_else(ApiError::unauthorized)?
        }
        _ if cx.options.flags.anonymous_auth => Arc::new(named(ANONYMOUS, Vec::new())),
        _ => return Err(ApiError::unauthorized()),
    };
    impersonate(cx, caller, headers)
}

pub fn authorize(cx: &Context<'_>, attributes: &Attributes<'_>) -> ApiResult<()> {
    rbac::decide(cx, &cx.user, attributes).map(drop).map_err(|note| refusal(&cx.user, attributes, &note))
}

fn user(name: &str, groups: &[&str]) -> User {
    User { name: name.to_owned(), groups: groups.iter().map(|group| (*group).to_owned()).collect(), ..User::default() }
}

/// A user with the groups that their name implies.
fn named(name: &str, mut groups: Vec<String>) -> User {
    if let (true, Some((namespace, _))) = (groups.is_empty(), account_of(name)) {
        groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
    }
    let implied = if name == ANONYMOUS { "system:unauthenticated" } else { AUTHENTICATED };
    if !groups.iter().any(|group| group == implied || group == "system:unauthenticated") {
        groups.push(implied.into());
    }
    User { groups, ..user(name, &[]) }
}

/// The user of the ServiceAccount `namespace:name`.
pub fn account(account: &str) -> User {
    named(&format!("{ACCOUNT_PREFIX}{account}"), Vec::new())
}

/// The namespace and name of the ServiceAccount that a user name stands for.
fn account_of(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
}

fn impersonate(cx: &Context<'_>, caller: Arc<User>, headers: &HeaderMap) -> ApiResult<Arc<User>> {
    let values =
        |name| headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let groups: Vec<String> = values("impersonate-group").collect();
    let Some(name) = values("impersonate-user").next() else {
        if groups.is_empty() {
            return Ok(caller);
        }
        return Err(ApiError::bad_request("requested groups without impersonating a user"));
    };
    let subject = account_of(&name)
        .map_or(("users", "", name.as_str()), |(namespace, name)| ("serviceaccounts", namespace, name));
    let may = |group, (resource, namespace, name): (&str, &str, &str), subresource: &str| {
        let attributes =
            Attributes { verb: "impersonate", group, resource, subresource, namespace, name, ..Attributes::default() };
        rbac::decide(cx, &caller, &attributes).map(drop).map_err(|note| refusal(&caller, &attributes, &note))
    };
    may("", subject, "")?;
    groups.iter().try_for_each(|group| may("", ("groups", "", group), ""))?;
    let mut user = named(&name, groups);
    for (header, value) in headers {
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        if let Some(key) = header.as_str().strip_prefix("impersonate-extra-").map(decode_path) {
            may(GROUP, ("userextras", "", &value), &key)?;
            user.extra.entry(key.into_owned()).or_default().push(value);
        } else if header == "impersonate-uid" {
            may(GROUP, ("uids", "", &value), "")?;
            user.uid = value;
        }
    }
    Ok(Arc::new(user))
}

fn refusal(user: &User, attributes: &Attributes<'_>, note: &str) -> ApiError {
    let Attributes { verb, path, group, resource, subresource, namespace, name, .. } = *attributes;
    let (user, note) = (&user.name, if note.is_empty() { String::new() } else { format!(": {note}") });
    if resource.is_empty() {
        return ApiError::new(403, "Forbidden", format!("forbidden: User {user:?} cannot {verb} path {path:?}{note}"))
            .about("", "", "");
    }
    let joined = |head: &str, separator: &str, tail: &str| {
        if tail.is_empty() { head.to_owned() } else { [head, separator, tail].concat() }
    };
    let subject =
        joined(&joined(resource, ".", group), " ", &if name.is_empty() { String::new() } else { format!("{name:?}") });
    let target = joined(resource, "/", subresource);
    let scope = if namespace.is_empty() {
        "at the cluster scope".to_owned()
    } else {
        format!("in the namespace {namespace:?}")
    };
    let message = format!(
        "{subject} is forbidden: User {user:?} cannot {verb} resource {target:?} in API group {group:?} {scope}{note}"
    );
    ApiError::new(403, "Forbidden", message).about(group, resource, name)
}
