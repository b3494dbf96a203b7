//! The JobSet: a pod set for each replicated job.

use towtank_runtime::json::{self, Value};

use super::{
    JobSet, Role, Suspendable,
    batch::COMPLETION_INDEX_LABEL,
    foreign::{count, ending, role},
};
use crate::{
    api::ReclaimablePods,
    jobs::{Progress, topology::Numbering},
};

pub const JOB_INDEX_LABEL: &str = "jobset.sigs.k8s.io/job-index";

impl Suspendable for JobSet {
    const FRAMEWORK: &str = "jobset.x-k8s.io/jobset";
    const EVENT_SOURCE: &str = "jobset.x-k8s.io/jobset-kueue-controller";

    fn spec_json(&self) -> Value {
        self.spec.clone()
    }

    fn roles(&self) -> Vec<Role> {
        let of_job = |(index, job): (usize, &Value)| {
            let replicas = count(&job["replicas"], 1);
            let numbering =
                Numbering { sub_groups: Some((JOB_INDEX_LABEL, replicas)), ..Numbering::by(COMPLETION_INDEX_LABEL) };
            let pointer = format!("/replicatedJobs/{index}/template/spec/template");
            role(&self.spec, pointer, json::text(&job["name"]), replicas.saturating_mul(pods_of_one(job)), numbering)
        };
        json::items(&self.spec["replicatedJobs"]).iter().enumerate().map(of_job).collect()
    }

    fn progress(&self) -> Progress {
        let (jobs, statuses) =
            (json::items(&self.spec["replicatedJobs"]), json::items(&self.status["replicatedJobsStatus"]));
        let total = |items: &[Value], field: &str, default| -> i64 {
            items.iter().map(|item| i64::from(count(&item[field], default))).sum()
        };
        let reclaimable = jobs.iter().filter_map(|job| {
            let succeeded = count(&statuses.iter().find(|status| status["name"] == job["name"])?["succeeded"], 0);
            (1..=count(&job["replicas"], 1)).contains(&succeeded).then(|| ReclaimablePods {
                name: json::text(&job["name"]).to_lowercase(),
                count: succeeded.saturating_mul(pods_of_one(job)),
            })
        });
        Progress {
            suspended: self.spec["suspend"] == true,
            active: total(statuses, "active", 0) > 0,
            pods_ready: total(statuses, "ready", 0) + total(statuses, "succeeded", 0) == total(jobs, "replicas", 1),
            ending: ending(&self.status, "Completed"),
            reclaimable: Some(reclaimable.collect()),
        }
    }
}

fn pods_of_one(replicated_job: &Value) -> i32 {
    let spec = &replicated_job["template"]["spec"];
    count(&spec["parallelism"], 1).min(count(&spec["completions"], i32::MAX))
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn each_job_that_succeeds_gives_back_its_pods() {
        let workers =
            json!({"name": "workers", "replicas": 3, "template": {"spec": {"parallelism": 5, "completions": 2}}});
        let status = json!({"replicatedJobsStatus": [{"name": "workers", "succeeded": 2, "ready": 1, "active": 1}]});
        let set = JobSet { spec: json!({"replicatedJobs": [workers]}), status, ..JobSet::default() };
        assert_eq!(set.roles()[0].count, 6);
        assert_eq!(set.progress().reclaimable, Some(vec![ReclaimablePods { name: "workers".into(), count: 4 }]));
        assert!(set.progress().pods_ready);
    }
}
