//! A cluster that runs: its server, its systems and its clock, and all that acts on it.

mod apply;
mod arrivals;
mod crashes;
#[cfg(feature = "cli")]
mod dormant;
pub(crate) mod invariants;
#[cfg_attr(not(feature = "kueue"), path = "kueue/absent.rs")]
mod kueue;
#[cfg(feature = "net")]
pub(crate) mod net;
#[cfg(feature = "net")]
#[expect(clippy::disallowed_methods, reason = "real programs keep the wall's time")]
mod real;
mod remarks;
pub(crate) mod responses;
mod runner;
mod start;
mod systems;
mod warnings;
pub(crate) mod witness;

#[cfg(feature = "cli")]
pub(crate) use apply::dump_script;
use apply::{Applier, Intake};
use arrivals::Arrivals;
use kueue::KueueInput;
use remarks::nothing;
use runner::Pace;
pub use runner::{ApiBody, ApiService};
pub(crate) use runner::{Holder, Purpose, Reporter, Runner};
pub(crate) use start::run;
use systems::{Supplied, Systems};
use towtank_runtime::Resource;
use witness::Witness;

use crate::{
    api::Admin,
    input::{
        Cluster, MetricsChange,
        left_out::{AUTOSCALER, KARPENTER, KEDA, System},
    },
    output::Releases,
    text::printable,
};

/// It runs among the controllers, and is none that a user can choose.
pub(crate) const FIGURES_RECORDER: &str = "figures";
/// Likewise. It also reads why each job waits.
pub(crate) const WORDED_RECORDER: &str = "history";

pub(crate) struct Running {
    pub systems: Systems,
    pub runner: Runner,
    pub admin: Admin,
    /// Whether the whole run is under faults, so that a scenario's own timings mean nothing.
    pub has_faults: bool,
    pub is_shuffled: bool,
    pub intake: Intake,
    kueue: KueueInput,
    pub arrivals: Arrivals,
    pub witness: Witness,
}

impl Running {
    fn new(cluster: &Cluster, supplied: Supplied, systems: Systems, runner: Runner) -> Self {
        let handover = runner.is_fake().then(|| runner.dispatcher.clone() as _);
        let admin = Admin::new(runner.dispatcher.client(Holder::Harness), handover, runner.journal.clone());
        let (witness, intake, arrivals) = (Witness::new(&runner), Intake::default(), Arrivals::default());
        let kueue = KueueInput::new(cluster, supplied, &runner.journal);
        let (has_faults, is_shuffled) = (cluster.has_faults, cluster.is_shuffled);
        Self { systems, runner, admin, has_faults, is_shuffled, intake, kueue, arrivals, witness }
    }

    /// What writes a user's objects.
    pub fn applier(&self) -> Applier<'_> {
        let Self { admin, intake, kueue, systems, runner, arrivals, .. } = self;
        Applier { admin, intake, kueue, systems, runner, arrivals }
    }

    pub async fn inject_faults(&self, faults: &[towtank_cloud::Fault]) {
        faults.iter().for_each(|fault| self.systems.cloud.inject(fault.clone()));
        self.runner.settle().await;
    }

    pub fn add_pod_runs(&self, rules: &[towtank_cloud::PodRun]) {
        rules.iter().for_each(|rule| self.systems.pod_runs.add(rule.clone()));
    }

    pub async fn change_metrics(&self, change: &MetricsChange) {
        self.runner.settle().await;
        let (noun, name, text) = match change {
            MetricsChange::Usage(setting) => ("load of", &setting.workload, setting.to_string()),
            MetricsChange::Metric(setting) => ("metric", &setting.name, setting.to_string()),
            MetricsChange::Queue(setting) => ("queue", &setting.name, setting.to_string()),
        };
        self.runner.note(Resource::new("", noun, "").named("", name), text);
        change.make(&self.systems.load);
        self.runner.settle().await;
    }

    pub fn releases(&self) -> Releases {
        let ours = |system: System, version| (system.is_built && !self.systems.is_bare()).then_some(version);
        Releases {
            kubernetes: self.runner.is_fake().then_some("1.34"),
            kueue: self.systems.kueue.release().filter(|_| self.kueue.is_ours),
            autoscaler: ours(AUTOSCALER, "1.34.5"),
            karpenter: ours(KARPENTER, "1.13"),
            keda: ours(KEDA, "2.19"),
            stand_ins: self.systems.stand_ins.started().collect(),
        }
    }

    /// Those that say what has happened, unlike those that say what has not happened yet.
    #[cfg(feature = "cli")]
    pub fn take_journals_warnings(&self) -> Vec<String> {
        let taken = std::mem::take(&mut self.runner.journal.pages().warnings);
        warnings::lines(&taken).iter().map(|warning| printable(warning)).collect()
    }

    /// What makes the result less trustworthy, such as a field that is not modelled.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = warnings::lines(&self.runner.journal.pages().warnings);
        let unmatched = self.systems.cloud.unmatched_faults();
        warnings.extend(unmatched.iter().map(|fault| format!("the {fault} has concerned no machine")));
        warnings.extend(self.arrivals.warning());
        warnings
            .extend(self.systems.pod_runs.unapplied().iter().map(|rule| format!("the {rule} has applied to no pod")));
        warnings.extend(self.systems.load.unapplied());
        warnings.extend(self.intake.warnings(self.systems.has_users_controller()));
        warnings.iter_mut().for_each(|warning| *warning = printable(warning));
        warnings.sort();
        warnings.dedup();
        warnings
    }
}
