//! Fills each ClusterRole that has an `aggregationRule` with the rules of those it selects.

use serde::Deserialize;
use towtank_runtime::json::{Value, json};
use towtank_runtime::*;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterRole {
    metadata: Meta,
    rules: Option<Vec<Value>>,
    aggregation_rule: Option<AggregationRule>,
}

object!(ClusterRole, "rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregationRule {
    cluster_role_selectors: Vec<LabelSelector>,
}

pub struct RoleAggregation {
    cx: Context,
    roles: Feed<ClusterRole>,
}

impl RoleAggregation {
    pub fn new(cx: Context) -> Self {
        Self { roles: cx.feed(), cx }
    }
}

impl Controller for RoleAggregation {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        if !self.roles.drain().is_empty() {
            self.roles
                .list()
                .iter()
                .filter(|role| role.aggregation_rule.is_some())
                .for_each(|role| queue.add(role.key()));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(role) = self.roles.get(key) else { return Ok(Wake::OnChange) };
        let Some(aggregation) = &role.aggregation_rule else { return Ok(Wake::OnChange) };
        let (all, mut rules) = (self.roles.list(), Vec::new());
        for selector in &aggregation.cluster_role_selectors {
            let selected =
                all.iter().filter(|other| other.name() != role.name() && selector.matches(&other.metadata.labels));
            for rule in selected.flat_map(|other| other.rules.iter().flatten()) {
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        }
        // Roles that select each other could reorder one another's rules without end.
        let own = role.rules.as_deref().unwrap_or_default();
        if rules.len() != own.len() || !rules.iter().all(|rule| own.contains(rule)) {
            self.cx.patch(&role, if_unchanged(&role, json!({"rules": rules}))).await?;
        }
        Ok(Wake::OnChange)
    }
}
