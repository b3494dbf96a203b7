//! Gives each namespace a ConfigMap, and puts it back if it goes.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher},
};

pub async fn run(client: Client) {
    Controller::new(Api::<Namespace>::all(client.clone()), watcher::Config::default())
        .owns(Api::<ConfigMap>::all(client.clone()), watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(5)), Arc::new(client))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(namespace: Arc<Namespace>, client: Arc<Client>) -> kube::Result<Action> {
    let greeting = ConfigMap {
        metadata: ObjectMeta {
            name: Some("greeting".into()),
            owner_references: Some(namespace.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        data: Some([("text".into(), format!("Hello, {}", namespace.name_any()))].into()),
        ..ConfigMap::default()
    };
    let maps = Api::<ConfigMap>::namespaced(Client::clone(&client), &namespace.name_any());
    maps.patch("greeting", &PatchParams::apply("greeter"), &Patch::Apply(greeting)).await?;
    Ok(Action::await_change())
}
