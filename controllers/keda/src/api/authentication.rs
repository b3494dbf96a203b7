//! TriggerAuthentications and ClusterTriggerAuthentications.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_runtime::{Meta, ObjectRef, Resource, object};

use super::{API_VERSION, AuthenticationRef};

pub const AUTHENTICATIONS: Resource = Resource::new(API_VERSION, "TriggerAuthentication", "triggerauthentications");
pub const CLUSTER_AUTHENTICATIONS: Resource =
    Resource::new(API_VERSION, "ClusterTriggerAuthentication", "clustertriggerauthentications");

/// Of either kind.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Authentication {
    pub metadata: Meta,
    pub spec: AuthenticationSpec,
    pub status: AuthenticationStatus,
}

object!(Authentication);

impl AuthenticationRef {
    /// `namespace` is the trigger's.
    pub fn target(&self, namespace: &str) -> ObjectRef {
        match self.kind.as_str() {
            "ClusterTriggerAuthentication" => CLUSTER_AUTHENTICATIONS.named("", &self.name),
            _ => AUTHENTICATIONS.named(namespace, &self.name),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthenticationSpec {
    pub pod_identity: Option<PodIdentity>,
    pub secret_target_ref: Vec<KeyRef>,
    pub config_map_target_ref: Vec<KeyRef>,
    pub env: Vec<EnvRef>,
    pub file_path: Option<String>,
    pub hashi_corp_vault: Option<Vault>,
    pub azure_key_vault: Option<Vault>,
    pub gcp_secret_manager: Option<Vault>,
    pub aws_secret_manager: Option<Vault>,
    pub bound_service_account_token: Vec<ForeignSecret>,
}

impl AuthenticationSpec {
    /// The parameters whose values come from outside the cluster's objects.
    pub fn foreign_parameters(&self) -> impl Iterator<Item = &str> {
        let vaults =
            [&self.hashi_corp_vault, &self.azure_key_vault, &self.gcp_secret_manager, &self.aws_secret_manager];
        let secrets = vaults.into_iter().flatten().flat_map(|vault| &vault.secrets);
        secrets.chain(&self.bound_service_account_token).map(|secret| secret.parameter.as_str())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct PodIdentity {
    #[schemars(extend("enum" = ["azure-workload", "gcp", "aws", "aws-eks", "none"]))]
    pub provider: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct KeyRef {
    pub parameter: String,
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvRef {
    pub parameter: String,
    pub name: String,
    #[serde(default)]
    pub container_name: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Vault {
    secrets: Vec<ForeignSecret>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ForeignSecret {
    parameter: String,
}

/// The names of its users, with commas between them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct AuthenticationStatus {
    pub scaledobjects: Option<String>,
    pub scaledjobs: Option<String>,
}
