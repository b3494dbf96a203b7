//! An operator that runs each trial of an Experiment as a Job, through a Kueue queue. It reports a finished Experiment
//! to a tracking service, and deletes it an hour later. It knows nothing of towtank.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, Client, CustomResource, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
        watcher,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const TIME_TO_LIVE: Duration = Duration::from_secs(3600);
const TRACKER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Experiment", namespaced, status = "Progress")]
pub struct ExperimentSpec {
    pub queue: String,
    pub trials: u16,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct Progress {
    pub started: u16,
    pub succeeded: usize,
    /// When the tracker was told that all trials have succeeded.
    #[schemars(with = "Option<String>")]
    pub reported: Option<Time>,
}

/// How the Job of a trial is named.
#[derive(Clone, Copy)]
pub enum Naming {
    /// By its number, so that making it twice is harmless.
    Numbered,
    /// By the API server. This is a bug, kept for a sweep to find: if the status is not written, a trial runs twice.
    Generated,
}

#[derive(Clone)]
pub struct Settings {
    /// The tracking service's URL.
    pub tracker: String,
    /// `Arc::new(Timestamp::now)` in production.
    pub now: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub naming: Naming,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("cannot report to the tracker")]
    Tracker(#[from] reqwest::Error),
}

pub type Reconciled = Result<(ObjectRef<Experiment>, Action), controller::Error<Error, watcher::Error>>;

struct Context {
    client: Client,
    http: reqwest::Client,
    settings: Settings,
}

/// It works for as long as the stream is read.
pub fn controller(client: Client, settings: Settings) -> impl Stream<Item = Reconciled> {
    let context = Context { client: client.clone(), http: reqwest::Client::new(), settings };
    Controller::new(Api::<Experiment>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Job>::all(client), watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(RETRY), Arc::new(context))
}

async fn reconcile(experiment: Arc<Experiment>, context: Arc<Context>) -> Result<Action, Error> {
    let Context { client, http, settings } = &*context;
    let (name, namespace) = (experiment.name_any(), experiment.namespace().unwrap_or_default());
    let experiments = Api::<Experiment>::namespaced(client.clone(), &namespace);
    // The cache may not show our last write yet, and the tracker must hear only once.
    let Some(experiment) = experiments.get_opt(&name).await? else { return Ok(Action::await_change()) };
    let mut progress = experiment.status.clone().unwrap_or_default();

    if let Some(Time(reported)) = progress.reported {
        let left = (settings.now)().duration_until(reported + TIME_TO_LIVE);
        if left.is_positive() {
            return Ok(Action::requeue(left.unsigned_abs()));
        }
        experiments.delete(&name, &DeleteParams::background()).await?;
        return Ok(Action::await_change());
    }

    let jobs = Api::<Job>::namespaced(client.clone(), &namespace);
    for trial in progress.started..experiment.spec.trials {
        match jobs.create(&PostParams::default(), &job_of(&experiment, trial, settings.naming)?).await {
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => {}
            created => drop(created?),
        }
    }
    let own = jobs.list(&ListParams::default().labels(&format!("experiment={name}"))).await?;
    progress.started = experiment.spec.trials;
    progress.succeeded = own.iter().filter_map(|job| job.status.as_ref()?.succeeded).count();

    if progress.succeeded >= experiment.spec.trials.into() {
        let result = json!({"experiment": name, "succeeded": progress.succeeded});
        let report = http.post(format!("{}/results", settings.tracker)).json(&result).timeout(TRACKER_TIMEOUT);
        report.send().await?.error_for_status()?;
        progress.reported = Some(Time((settings.now)()));
    }
    experiments.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": progress}))).await?;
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
