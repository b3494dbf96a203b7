//! Gives a template the size of one job of a load.

use towtank_runtime::{
    CPU, GPU, MEMORY, Quantity,
    json::{self, Value, json},
};

/// What is absent stays as the template has it. The amounts are of one pod.
///
/// Its methods give nothing if the template has no container to size.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub pods: Option<u32>,
    pub gpus: Option<u32>,
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
}

impl Size {
    /// To a batch Job, or the template of one.
    pub fn give_to_job(&self, job: &mut Value) -> Option<()> {
        self.give_to_group(job.get_mut("spec")?, &["parallelism", "completions"])
    }

    /// To an object that has a pod `template`, and its number of pods in the fields `counts`.
    pub fn give_to_group(&self, group: &mut Value, counts: &[&str]) -> Option<()> {
        self.give_to_pod(group.get_mut("template")?)?;
        counts.iter().for_each(|key| self.give_count(group, key));
        Some(())
    }

    pub fn give_count(&self, object: &mut Value, key: &str) {
        json::object_at(object, &[]).extend(self.pods.map(|pods| (key.into(), pods.into())));
    }

    /// To the first container of a pod or its template.
    pub fn give_to_pod(&self, pod: &mut Value) -> Option<()> {
        let container = pod.pointer_mut("/spec/containers/0").filter(|container| container.is_object())?;
        self.give_resources(container, "resources");
        Some(())
    }

    /// To the requests and limits in the field `key`.
    pub fn give_resources(&self, object: &mut Value, key: &str) {
        for (name, amount) in [(CPU, self.cpu), (MEMORY, self.memory)] {
            let Some(amount) = amount else { continue };
            // The template's limit could be below the request.
            json::merge(object, json!({key: {"requests": {name: amount}, "limits": {name: null}}}));
        }
        if let Some(gpus) = self.gpus {
            let names = object[key]["limits"].as_object().into_iter().flat_map(|limits| limits.keys());
            let name = names.map(ToString::to_string).find(|name| name.ends_with("/gpu")).unwrap_or(GPU.to_owned());
            let (name, amount) = (name.as_str(), (gpus > 0).then(|| gpus.to_string()));
            json::merge(object, json!({key: {"requests": {name: amount}, "limits": {name: amount}}}));
        }
    }
}
