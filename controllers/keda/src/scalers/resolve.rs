//! Looks up the Secrets, ConfigMaps and authentications that triggers refer to.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use towtank_objects::ConfigMap;
use towtank_runtime::{
    Context, Key, Labels, Object, ObjectRef, Resource,
    json::{Value, items, text},
};

use super::parameters::Parameters;
use crate::api::{AUTHENTICATIONS, Authentication, AuthenticationRef, CLUSTER_AUTHENTICATIONS, Trigger};

pub(super) const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");
/// A change to one of these may mend a trigger that could not be built.
pub const SOURCES_OF_PARAMETERS: [Resource; 4] =
    [SECRETS, ConfigMap::RESOURCE, AUTHENTICATIONS, CLUSTER_AUTHENTICATIONS];
/// Where a ClusterTriggerAuthentication's Secrets are.
const OWN_NAMESPACE: &str = "keda";

/// Whether a change to one object could mend the triggers of another.
pub fn may_mend(changed: &Key, broken: &Key) -> bool {
    ["", OWN_NAMESPACE, &broken.namespace].contains(&changed.namespace.as_str())
}

pub struct Resolver<'a> {
    pub cx: &'a Context,
    pub owner: ObjectRef,
    /// Null for a target that has none.
    pub template: &'a Value,
    /// The container whose environment counts, or empty for the first.
    pub container: &'a str,
}

impl Resolver<'_> {
    pub(super) async fn parameters<'t>(
        &self,
        trigger: &'t Trigger,
        feeds_formula: bool,
    ) -> Result<Parameters<'t>, String> {
        let environment = self.environment(self.container).await;
        let environment = environment.map_err(|error| format!("error resolving secrets for ScaleTarget: {error}"))?;
        let (authentication, identity) = match &trigger.authentication_ref {
            Some(reference) => self.authentication(reference).await,
            None => Default::default(),
        };
        Ok(Parameters { trigger, authentication, environment, identity, feeds_formula, unmodelled: Default::default() })
    }

    /// The parameters and the identity provider. As upstream, what cannot be read is left empty.
    async fn authentication(&self, reference: &AuthenticationRef) -> (Labels, String) {
        let target = reference.target(&self.owner.key.namespace);
        let object = self.cx.get(&target.path()).await.unwrap_or_default();
        let spec = Authentication::deserialize(&object).unwrap_or_default().spec;
        let namespace = if target.key.namespace.is_empty() { OWN_NAMESPACE } else { &target.key.namespace };
        let mut values = Labels::new();
        for variable in &spec.env {
            let mut environment = self.environment(&variable.container_name).await.unwrap_or_default();
            values.insert(variable.parameter.clone(), environment.remove(&variable.name).unwrap_or_default());
        }
        for (resource, entries) in
            [(ConfigMap::RESOURCE, &spec.config_map_target_ref), (SECRETS, &spec.secret_target_ref)]
        {
            for entry in entries {
                let mut data = self.data(resource.named(namespace, &entry.name)).await.unwrap_or_default();
                values.insert(entry.parameter.clone(), data.remove(&entry.key).unwrap_or_default());
            }
        }
        // No vault is reached, so all that is known of these is that they have a value.
        values.extend(spec.foreign_parameters().map(|parameter| (parameter.to_owned(), "unknown".to_owned())));
        if spec.file_path.is_some() {
            self.cx.not_modelled(&target, "filePath");
        }
        let identity = spec.pod_identity.map(|identity| identity.provider).filter(|provider| provider != "none");
        (values, identity.unwrap_or_default())
    }

    async fn environment(&self, container: &str) -> Result<Labels, String> {
        let (namespace, containers) = (&self.owner.key.namespace, items(&self.template["spec"]["containers"]));
        let Some(container) = containers.iter().find(|one| container.is_empty() || one["name"] == container) else {
            let missing = format!("couldn't find container with name {container} on Target object");
            return if containers.is_empty() { Ok(Labels::new()) } else { Err(missing) };
        };
        let kinds = [("configMap", "config", ConfigMap::RESOURCE), ("secret", "secret", SECRETS)];
        let mut variables = Labels::new();
        for source in items(&container["envFrom"]) {
            for (field, noun, resource) in &kinds {
                let Some(reference) = source.get(format!("{field}Ref")) else { continue };
                let name = text(&reference["name"]);
                match self.data(resource.named(namespace, name)).await {
                    Ok(data) => {
                        variables.extend(
                            data.into_iter().map(|(key, value)| (format!("{}{key}", text(&source["prefix"])), value)),
                        );
                    }
                    Err(_) if reference["optional"] == true => {}
                    Err(error) => {
                        return Err(format!("error reading {noun} ref {name} on namespace {namespace}: {error}"));
                    }
                }
            }
        }
        for variable in items(&container["env"]) {
            let (name, mut value) = (text(&variable["name"]), text(&variable["value"]).to_owned());
            for (field, noun, resource) in &kinds {
                let Some(reference) = variable["valueFrom"].get(format!("{field}KeyRef")) else { continue };
                let holder = text(&reference["name"]);
                match self.data(resource.named(namespace, holder)).await {
                    Ok(mut data) => value = data.remove(text(&reference["key"])).unwrap_or_default().into(),
                    Err(_) if reference["optional"] == true => {}
                    Err(_) => {
                        return Err(format!(
                            "error resolving {noun} name {holder} for env {name} in namespace {namespace}"
                        ));
                    }
                }
            }
            variables.insert(name, value);
        }
        Ok(variables)
    }

    async fn data(&self, holder: ObjectRef) -> Result<Labels, String> {
        let object = self.cx.get(&holder.path()).await.map_err(|error| error.message)?;
        let data = Labels::deserialize(&object["data"]).unwrap_or_default();
        let decoded = |value| String::from_utf8_lossy(&BASE64_STANDARD.decode(value).unwrap_or_default()).into_owned();
        Ok(if holder.resource == SECRETS {
            data.iter().map(|(key, value)| (key, decoded(value))).collect()
        } else {
            data
        })
    }
}
