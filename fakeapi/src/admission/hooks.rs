//! Runs the admission hooks that are mounted in this process.

use std::borrow::Cow;
use std::sync::Arc;

use towtank_machinery::hooks::{AdmissionHandler, AdmissionHook, AdmissionRequest};
use towtank_machinery::json::{Value, items, text};
use towtank_machinery::lookup::Lookup;

use super::{convert, denied};
use crate::error::ApiResult;
use crate::resource::Resource;
use crate::strategy::Write;

/// By the plural of the resource, each with the subresource that it is for.
#[derive(Default)]
pub struct Hooks(Lookup<String, Vec<(String, Arc<AdmissionHook>)>>);

impl Hooks {
    pub fn mount(&mut self, hook: AdmissionHook) {
        let hook = Arc::new(hook);
        for name in &hook.resources {
            let (plural, subresource) = name.split_once('/').unwrap_or((name, ""));
            self.0.or_default(plural).push((subresource.to_owned(), hook.clone()));
        }
    }

    pub fn unmount(&mut self, hook: &AdmissionHook) {
        for plural in hook.resources.iter().filter_map(|name| name.split('/').next()) {
            self.0.or_default(plural).retain(|(_, mounted)| mounted.name != hook.name);
        }
    }

    /// Names such as `mpod.kb.io` are in many projects, so only a hook for a custom kind tells.
    pub fn imitates(&self, webhook: &Value) -> bool {
        let plurals = items(&webhook["rules"]).iter().flat_map(|rule| items(&rule["resources"]));
        let mut mounted = plurals.filter_map(|plural| self.0.get(text(plural))).flatten();
        mounted.any(|(_, hook)| webhook["name"] == hook.name && hook.group.contains('.'))
    }

    fn called_by(&self, write: &Write<'_>) -> impl Iterator<Item = &AdmissionHook> {
        let mounted = self.0.get(&write.resource.plural).into_iter().flatten();
        let hooks = mounted.filter(|(subresource, _)| subresource == write.subresource).map(|(_, hook)| &**hook);
        hooks.filter(|hook| hook.operations.contains(&write.operation) && hook.group == write.resource.group)
    }
}

/// Gives the object as it was, if any hook ran.
pub fn mutate(write: &Write<'_>, object: &mut Value) -> ApiResult<Option<Value>> {
    let mut before = None;
    for hook in write.cx.state.hooks.borrow().called_by(write) {
        let AdmissionHandler::Mutate(mutate) = &hook.handler else { continue };
        let other = other_version(hook, write);
        let version = other.as_deref().unwrap_or(write.resource);
        let old = write.old.map(|old| shown(write, other.as_deref(), old)).transpose()?;
        before.get_or_insert_with(|| object.clone());
        let mut converted = convert(write, write.resource, version, object.take())?;
        mutate(&request(write, old.as_deref()), &mut converted)
            .map_err(|no| denied(&hook.name, no.code, &no.message))?;
        *object = convert(write, version, write.resource, converted)?;
    }
    Ok(before)
}

pub fn validate(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    for hook in write.cx.state.hooks.borrow().called_by(write) {
        let AdmissionHandler::Validate(validate) = &hook.handler else { continue };
        let other = other_version(hook, write);
        let old = write.old.map(|old| shown(write, other.as_deref(), old)).transpose()?;
        let verdict = validate(&request(write, old.as_deref()), &*shown(write, other.as_deref(), object)?);
        verdict
            .map_err(|no| denied(&hook.name, no.code, &no.message))?
            .into_iter()
            .for_each(|text| write.cx.warn(text));
    }
    Ok(())
}

/// The version that the hook wants, if that is not the one being written.
fn other_version(hook: &AdmissionHook, write: &Write<'_>) -> Option<Arc<Resource>> {
    let differs = hook.version != write.resource.version;
    differs.then(|| write.cx.state.registry.borrow().find(&hook.group, &hook.version, &write.resource.plural))?
}

fn shown<'a>(write: &Write<'_>, version: Option<&Resource>, object: &'a Value) -> ApiResult<Cow<'a, Value>> {
    Ok(match version {
        Some(version) => Cow::Owned(convert(write, write.resource, version, object.clone())?),
        None => Cow::Borrowed(object),
    })
}

fn request<'a>(write: &Write<'a>, old: Option<&'a Value>) -> AdmissionRequest<'a> {
    let Write { cx, operation, namespace, subresource, .. } = *write;
    AdmissionRequest { operation, namespace, subresource, username: &cx.user.name, dry_run: cx.dry_run, old }
}
