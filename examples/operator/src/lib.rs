//! An operator that runs each trial of an Experiment as a Job, through a Kueue queue. It knows nothing of towtank.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api, Client, CustomResource, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    runtime::{Controller, controller::Action, watcher},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Experiment", namespaced, status = "Progress")]
pub struct ExperimentSpec {
    pub queue: String,
    pub trials: u16,
    pub command: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct Progress {
    pub started: u16,
    pub succeeded: u16,
}

/// How the Job of a trial is named.
#[derive(Clone, Copy)]
pub enum Naming {
    /// By its number, so that making it twice is harmless.
    Numbered,
    /// By the API server. This is a bug, kept for a sweep to find: if the status is not written, a trial runs twice.
    Generated,
}

pub async fn run(client: Client, naming: Naming) {
    Controller::new(Api::<Experiment>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Job>::all(client.clone()), watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(5)), Arc::new((client, naming)))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(experiment: Arc<Experiment>, context: Arc<(Client, Naming)>) -> kube::Result<Action> {
    let (client, naming) = &*context;
    let (name, namespace) = (experiment.name_any(), experiment.namespace().unwrap_or_default());
    let jobs = Api::<Job>::namespaced(client.clone(), &namespace);
    for trial in experiment.status.unwrap_or_default().started..experiment.spec.trials {
        match jobs.create(&PostParams::default(), &job_of(&experiment, trial, *naming)?).await {
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => {}
            created => drop(created?),
        }
    }
    let own = jobs.list(&ListParams::default().labels(&format!("experiment={name}"))).await?;
    let succeeded = own.iter().filter_map(|job| job.status.as_ref()?.succeeded).count();
    let status = Patch::Merge(json!({"status": {"started": experiment.spec.trials, "succeeded": succeeded}}));
    Api::<Experiment>::namespaced(client.clone(), &namespace)
        .patch_status(&name, &PatchParams::default(), &status)
        .await?;
    Ok(Action::await_change())
}

fn job_of(experiment: &Experiment, trial: u16, naming: Naming) -> kube::Result<Job> {
    let (name, ExperimentSpec { queue, command, .. }) = (experiment.name_any(), &experiment.spec);
    let mut metadata = json!({
        "labels": {"experiment": name, "kueue.x-k8s.io/queue-name": queue},
        "ownerReferences": [experiment.controller_owner_ref(&())],
    });
    match naming {
        Naming::Numbered => metadata["name"] = format!("{name}-{trial}").into(),
        Naming::Generated => metadata["generateName"] = format!("{name}-").into(),
    }
    let container =
        json!({"name": "trial", "image": "busybox", "command": command, "resources": {"requests": {"cpu": "1"}}});
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"template": template}}))
        .map_err(kube::Error::SerdeError)
}
