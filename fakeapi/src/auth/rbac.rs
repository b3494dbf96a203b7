//! Role-based access control.

use std::collections::BTreeSet;

use towtank_machinery::json::Value;

use super::{ACCOUNT_PREFIX, MASTERS};
use crate::context::{Attributes, Context, User};
use crate::error::aggregate;
use crate::kinds::values::{items, items_at, name, selects, text, text_at};
use crate::strategy::Write;

pub const GROUP: &str = "rbac.authorization.k8s.io";
const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";

/// The rules that one binding gives a user, or why its role gives none.
pub struct Grant {
    binding: Value,
    subject: usize,
    pub rules: Result<Vec<Value>, String>,
}

/// Gives the reason for allowing the request. The error is what a refusal can add, which is mostly nothing.
pub fn decide(cx: &Context<'_>, user: &User, request: &Attributes<'_>) -> Result<String, String> {
    if is_master(user) || cx.options.flags.always_allow {
        return Ok(String::new());
    }
    let grants = grants(cx, user, request.namespace);
    if let Some(grant) = grants.iter().find(|grant| grant.allows(request)) {
        return Ok(grant.reason());
    }
    let missing: Vec<&String> = grants.iter().filter_map(|grant| grant.rules.as_ref().err()).collect();
    Err(if missing.is_empty() { String::new() } else { format!("RBAC: {}", aggregate(&missing)) })
}

pub fn is_master(user: &User) -> bool {
    user.groups.iter().any(|group| group == MASTERS)
}

pub fn grants(cx: &Context<'_>, user: &User, namespace: &str) -> Vec<Grant> {
    crate::kinds::bootstrap_roles(cx);
    let mut bindings = cx.list("clusterrolebindings.rbac.authorization.k8s.io", "");
    if !namespace.is_empty() {
        bindings.extend(cx.list("rolebindings.rbac.authorization.k8s.io", namespace));
    }
    let grant = |binding: Value| {
        let subject = items(&binding["subjects"]).iter().position(|subject| is_subject(user, subject, namespace))?;
        Some(Grant { rules: rules_of(cx, &binding["roleRef"], namespace), binding, subject })
    };
    bindings.into_iter().filter_map(grant).collect()
}

fn is_subject(user: &User, subject: &Value, namespace: &str) -> bool {
    let name = text(&subject["name"]);
    match text(&subject["kind"]) {
        "User" => user.name == name,
        "Group" => user.groups.iter().any(|group| group == name),
        _ => user.name == format!("{ACCOUNT_PREFIX}{}:{name}", subject["namespace"].as_str().unwrap_or(namespace)),
    }
}

fn rules_of(cx: &Context<'_>, reference: &Value, namespace: &str) -> Result<Vec<Value>, String> {
    let (kind, name) = (text(&reference["kind"]).to_lowercase(), text(&reference["name"]));
    let role = cx.get(&format!("{kind}s.{GROUP}"), if kind == "role" { namespace } else { "" }, name);
    let mut pending = vec![role.ok_or_else(|| format!("{kind}.{GROUP} {name:?} not found"))?];
    // Gathered here, so that `admin`, `edit` and `view` work without the controller that fills them in.
    let (mut rules, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(role) = pending.pop() {
        rules.extend_from_slice(items(&role["rules"]));
        for selector in items_at(&role, "aggregationRule.clusterRoleSelectors") {
            let parts =
                cx.list(CLUSTER_ROLES, "").into_iter().filter(|part| selects(selector, &part["metadata"]["labels"]));
            pending.extend(parts.filter(|part| seen.insert(self::name(part).to_owned())));
        }
    }
    Ok(rules)
}

impl Grant {
    fn allows(&self, request: &Attributes<'_>) -> bool {
        self.rules.iter().flatten().any(|rule| allows(rule, request))
    }

    fn reason(&self) -> String {
        let (binding, subject) = (&self.binding, &self.binding["subjects"][self.subject]);
        let namespace = binding["metadata"]["namespace"].as_str();
        let within = |name: &str, namespace: Option<&str>| {
            namespace.map_or_else(|| name.to_owned(), |namespace| format!("{name}/{namespace}"))
        };
        let home = subject["namespace"].as_str().or(namespace).filter(|_| subject["kind"] == "ServiceAccount");
        format!(
            "RBAC: allowed by {} {:?} of {} {} to {} {:?}",
            text(&binding["kind"]),
            within(name(binding), namespace),
            text_at(binding, "roleRef.kind"),
            binding["roleRef"]["name"],
            text(&subject["kind"]),
            within(text(&subject["name"]), home),
        )
    }
}

fn allows(rule: &Value, request: &Attributes<'_>) -> bool {
    let listed = |field: &str| items(&rule[field]).iter().map(text);
    let covers = |field, wanted: &str| listed(field).any(|entry| entry == "*" || entry == wanted);
    if !covers("verbs", request.verb) {
        return false;
    }
    if request.resource.is_empty() {
        return listed("nonResourceURLs")
            .any(|url| url.strip_suffix('*').map_or(url == request.path, |prefix| request.path.starts_with(prefix)));
    }
    let resource = match request.subresource {
        "" => covers("resources", request.resource),
        subresource => {
            [request.resource, "*"].iter().any(|parent| covers("resources", &format!("{parent}/{subresource}")))
        }
    };
    resource
        && covers("apiGroups", request.group)
        && (rule.get("resourceNames").is_none() || listed("resourceNames").any(|name| name == request.name))
}

/// Nobody may hand out rights that they lack, short of the verbs `escalate` and `bind`.
pub fn check_grant(write: &Write<'_>, object: &Value) -> Result<(), String> {
    let (cx, namespace) = (write.cx, write.namespace);
    let reference = &object["roleRef"];
    let (verb, resource, name) = match reference["kind"].as_str() {
        Some(kind) => ("bind", format!("{}s", kind.to_lowercase()), text(&reference["name"])),
        None => ("escalate", write.resource.plural.clone(), name(object)),
    };
    let exemption = Attributes { verb, group: GROUP, resource: &resource, namespace, name, ..Attributes::default() };
    if decide(cx, &cx.user, &exemption).is_ok() {
        return Ok(());
    }
    if object.get("aggregationRule").is_some() {
        return Err("must have cluster-admin privileges to use the aggregationRule".into());
    }
    let rules =
        if reference.is_null() { items(&object["rules"]).to_vec() } else { rules_of(cx, reference, namespace)? };
    let grants = grants(cx, &cx.user, namespace);
    let lacking =
        rules.iter().filter(|rule| !requests_of(rule).all(|request| grants.iter().any(|grant| grant.allows(&request))));
    match lacking.map(|rule| format!("\n{}", compact(rule))).collect::<String>().as_str() {
        "" => Ok(()),
        lacking => Err(format!(
            "user {:?} (groups={}) is attempting to grant RBAC permissions not currently held:{lacking}",
            cx.user.name,
            format!("{:?}", cx.user.groups).replace(", ", " "),
        )),
    }
}

/// Each single thing that a rule allows.
fn requests_of(rule: &Value) -> impl Iterator<Item = Attributes<'_>> {
    let listed = move |field: &'static str| items(&rule[field]).iter().map(text);
    let names = move || listed("resourceNames").chain(rule.get("resourceNames").is_none().then_some(""));
    listed("verbs").flat_map(move |verb| {
        let base = Attributes { verb, ..Attributes::default() };
        let resources =
            listed("apiGroups").flat_map(move |group| listed("resources").map(move |resource| (group, resource)));
        let resources = resources.flat_map(move |(group, resource)| {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            names().map(move |name| Attributes { group, resource, subresource, name, ..base })
        });
        resources.chain(listed("nonResourceURLs").map(move |path| Attributes { path, ..base }))
    })
}

/// `{APIGroups:[""], Resources:["pods"], Verbs:["get" "list"]}`.
fn compact(rule: &Value) -> String {
    let fields = [
        ("apiGroups", "APIGroups"),
        ("resources", "Resources"),
        ("nonResourceURLs", "NonResourceURLs"),
        ("resourceNames", "ResourceNames"),
        ("verbs", "Verbs"),
    ];
    let parts = fields
        .iter()
        .filter_map(|(field, label)| Some(format!("{label}:{}", rule.get(field)?.to_string().replace(',', " "))));
    format!("{{{}}}", parts.collect::<Vec<_>>().join(", "))
}
