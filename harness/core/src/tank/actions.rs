//! The verbs that change a cluster.

use std::{path::Path, time::Duration};

use serde::Serialize;

use super::Tank;
use crate::{
    error::{Error, Result},
    input::{
        Document, JobLoad, Manifest, MetricsChange, Objects, Patch, Patching,
        builders::{ApiFaults, Fault, OrYaml, PodRun},
        read_api_faults, read_faults, read_pod_runs,
    },
    text::Source,
};

impl Tank {
    /// Creates or updates the objects of some YAML or JSON, what others depend on first.
    ///
    /// # Errors
    ///
    /// Names the line of whatever is malformed, unknown or refused.
    pub async fn apply(&self, yaml: &str) -> Result {
        self.running.applier().apply_manifests(&Manifest::parse(&Source::inline("manifest", yaml))?).await
    }

    /// Like [`apply`](Self::apply), for a file or a folder of them.
    pub async fn apply_path(&self, path: impl AsRef<Path>) -> Result {
        self.running.applier().apply_manifests(&Manifest::read(path.as_ref())?).await
    }

    /// Like [`apply`](Self::apply), for a typed object or a [`serde_json::Value`]. One that was read from this cluster
    /// replaces its original, and is refused if that has changed since.
    pub async fn apply_object(&self, object: &impl Serialize) -> Result {
        let value = serde_json::to_value(object).map_err(Error::input)?;
        // As a manifest, its UID would mark it as a part of a dump.
        let Some(target) = self.live_copy_of(&value).await else {
            return self.apply(&serde_json::to_string_pretty(object).map_err(Error::input)?).await;
        };
        let path = target.path() + "?fieldValidation=Strict";
        self.running.admin.write(http::Method::PUT, &path, &value.into()).await?.success()?;
        self.running.runner.note(target, "configured");
        self.settle().await;
        Ok(())
    }

    /// The object in this cluster that has its name and UID.
    async fn live_copy_of(&self, object: &serde_json::Value) -> Option<towtank_runtime::ObjectRef> {
        let text = |pointer| object.pointer(pointer).and_then(serde_json::Value::as_str);
        let (admin, uid) = (&self.running.admin, text("/metadata/uid")?);
        let kind = admin.kind(text("/apiVersion"), text("/kind")?).await.ok()?;
        let path = kind.named(text("/metadata/namespace").unwrap_or_default(), text("/metadata/name")?).path();
        let live = admin.get(&path).await.ok()?.body;
        (live["metadata"]["uid"] == uid).then(|| kind.reference_to(&live))
    }

    /// Merges each document of some YAML into the object that it names. A `null` removes a field, and a list
    /// replaces the one that is there. In place of a manifest, a document can be a choice with fields beside it:
    /// `{kind: Job, name: train-*, spec: {suspend: true}}`.
    ///
    /// # Errors
    ///
    /// If there is no such object.
    pub async fn patch(&self, yaml: &str) -> Result {
        self.patch_as(Patching::MERGE, yaml).await
    }

    /// Like [`patch`](Self::patch), for the status.
    pub async fn patch_status(&self, yaml: &str) -> Result {
        self.patch_as(Patching::MERGE.of_status(), yaml).await
    }

    /// Like [`patch`](Self::patch), but merges lists by their items' keys, as `kubectl patch` does. One container can
    /// so be changed without repeating the others.
    ///
    /// # Errors
    ///
    /// For a custom kind too, as on a real server.
    pub async fn strategic_patch(&self, yaml: &str) -> Result {
        self.patch_as(Patching::STRATEGIC, yaml).await
    }

    /// Like [`strategic_patch`](Self::strategic_patch), for the status. It can set one condition among others.
    pub async fn strategic_patch_status(&self, yaml: &str) -> Result {
        self.patch_as(Patching::STRATEGIC.of_status(), yaml).await
    }

    async fn patch_as(&self, how: Patching, yaml: &str) -> Result {
        let documents = Document::all_of(&Source::inline("patch", yaml))?;
        let patches = documents.iter().map(Patch::read).collect::<Result<Vec<_>>>()?;
        self.running.applier().patch(&patches.concat(), how).await
    }

    /// Deletes objects, and their dependants in the background, as kubectl does.
    ///
    /// # Errors
    ///
    /// If there is no such object.
    pub async fn delete<K>(&self, objects: &Objects<K>) -> Result {
        self.running.applier().delete(&objects.read_as()).await
    }

    /// Deletes the objects that a file or folder names, in the reverse of the order in which they are applied.
    pub async fn delete_path(&self, path: impl AsRef<Path>) -> Result {
        self.running.applier().delete_manifests(&Manifest::read(path.as_ref())?).await
    }

    /// Starts a stream of Jobs, which arrive as time passes. This is the `jobs` of a scenario file, and takes the same
    /// YAML: `{rate: 12/h, for: 7d, each: {queue: research, gpus: [1, 2, 4], duration: {median: 1h, p95: 6h}}}`.
    pub async fn generate_jobs(&self, yaml: &str) -> Result {
        self.running.applier().start_loads(&JobLoad::read_streams(&Document::inline("jobs", yaml)?)?).await
    }

    /// Starts to replay a CSV or JSON Lines file of jobs. This is the `trace` of a scenario file, and takes the same
    /// YAML: a path, or `{file: week.csv, each: {queue: research}}`.
    pub async fn replay_trace(&self, yaml: &str) -> Result {
        self.running.applier().start_loads(&JobLoad::read_traces(&Document::inline("trace", yaml)?)?).await
    }

    /// Sets what a workload's pods use, as the `load` step does: `{workload: web, cpu: 3, over: 5m}`.
    pub async fn set_load(&self, yaml: &str) -> Result {
        self.running.change_metrics(&MetricsChange::parse("load", yaml)?).await;
        Ok(())
    }

    /// Sets what a metric reads, as the `metric` step does: `{name: requests, value: 120}`.
    pub async fn set_metric(&self, yaml: &str) -> Result {
        self.running.change_metrics(&MetricsChange::parse("metric", yaml)?).await;
        Ok(())
    }

    /// Sets a queue's length, rates or consumer, as the `queue` step does: `{name: orders, add: 100}`.
    pub async fn set_queue(&self, yaml: &str) -> Result {
        self.running.change_metrics(&MetricsChange::parse("queue", yaml)?).await;
        Ok(())
    }

    /// Makes something go wrong in the cloud. It takes a [`Fault`], or the YAML of a scenario's `fault`:
    /// `{kind: stockOut, capacityType: spot, for: 30m}`.
    pub async fn fault(&self, fault: impl OrYaml<Fault>) -> Result {
        self.running.inject_faults(&read_faults(&Document::inline("fault", &fault.into_yaml())?)?).await;
        Ok(())
    }

    /// Says how the pods that start from now on run. It takes a [`PodRun`], or the YAML of a scenario's `podRuns`:
    /// `{selector: {app: train}, runFor: 2h, exitCode: 1}`.
    pub fn pod_runs(&self, rule: impl OrYaml<PodRun>) -> Result {
        self.running.add_pod_runs(&read_pod_runs(&Document::inline("podRuns", &rule.into_yaml())?)?);
        Ok(())
    }

    /// Disturbs the requests of controllers, ours and yours, in place of any earlier such faults. It takes
    /// [`ApiFaults`], or the YAML of a scenario's `apiFaults`: `{conflicts: 0.1, lostReplies: 0.05, for: 10m}`.
    pub fn api_faults(&self, faults: impl OrYaml<ApiFaults>) -> Result {
        self.running.disturb(&read_api_faults(&Document::inline("apiFaults", &faults.into_yaml())?)?)
    }

    /// Kills a controller or a whole system, ours or yours, and starts it afresh after `downtime`.
    pub async fn crash(&self, controller: &str, downtime: Duration) -> Result {
        self.running.crash(controller, downtime).await
    }
}
