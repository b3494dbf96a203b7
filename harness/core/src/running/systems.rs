//! Puts the imitated systems together.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    thread,
};

use towtank_runtime::{Extensions, Manager, json::Value};

use super::{
    Pace,
    invariants::{self, Violations},
    kueue::{self, Kueue},
};
use crate::{
    error::{Error, Result},
    input::{Cluster, Controllers, Manifest, kueue::StandIns, left_out},
};

/// The systems of one cluster, with the handles through which a scenario reaches those that have one.
pub(crate) struct Systems {
    pub manager: Manager,
    pub cloud: towtank_cloud::Cloud,
    pub pod_runs: towtank_cloud::PodRuns,
    pub assumed: towtank_cloud::Assumed,
    pub load: towtank_metrics::MetricStore,
    pub violations: Violations,
    pub kueue: Kueue,
    pub stand_ins: StandIns,
    pub(super) choice: RefCell<Controllers>,
    pub(super) chosen: RefCell<Vec<&'static str>>,
    has_users_controller: Cell<bool>,
    #[cfg(feature = "cli")]
    pub(super) dormant: super::dormant::Dormant,
}

/// What a real target has of its own, so that ours must not run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Supplied {
    pub kubernetes: bool,
    pub hpa: bool,
    pub kueue: bool,
}

const HPA: &str = "hpa";

/// Starts to derive the systems' CRDs, and gives what waits for them.
///
/// They take as long as all else that comes before them, so they get a thread of their own.
pub(crate) fn derive_crds(supplied: Supplied, cluster: &Cluster) -> impl FnOnce() -> Vec<Value> + use<> {
    let kueues = kueue::crds(cluster, supplied);
    let derive = move || {
        let systems = [
            #[cfg(feature = "autoscaler")]
            towtank_autoscaler::crds(),
            kueues(),
            #[cfg(feature = "karpenter")]
            towtank_karpenter::crds(),
            #[cfg(feature = "keda")]
            towtank_keda::crds(),
        ];
        systems.concat()
    };
    let deriving = thread::spawn(derive);
    move || deriving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Systems {
    /// Nothing runs yet: the API server must get the extensions first.
    pub fn install(
        manager: Manager,
        cluster: &Cluster,
        supplied: Supplied,
        is_served: bool,
        credentials: towtank_kubernetes::Credentials,
        #[cfg_attr(not(feature = "keda"), expect(unused_variables))] pace: &Arc<Pace>,
    ) -> Result<(Self, Extensions)> {
        let file = &cluster.file;
        let mut extensions = Extensions::default();
        let scheduling = cluster.scheduling()?;
        scheduling.warnings.iter().for_each(|warning| manager.journal().warn(None, warning));
        towtank_kubernetes::install(&manager, scheduling, credentials, towtank_fakeapi::device_matches);
        let kubernetes = manager.names();
        let runs = towtank_cloud::PodRuns::new(file.pod_runs.clone());
        let assumed = towtank_cloud::Assumed::default();
        let cloud = towtank_cloud::install(&manager, &file.cloud, &file.node_pools, &runs, &assumed);
        extensions.admission.push(towtank_cloud::provider_admission(&cloud));
        #[cfg(feature = "autoscaler")]
        towtank_autoscaler::install(&manager, &file.autoscaler, &cloud, towtank_fakeapi::device_matches);
        let (kueue, stand_ins) = kueue::install(&manager, cluster, supplied, is_served, &mut extensions);
        extensions.admission.extend(left_out::hooks(&cluster.controllers).filter(|_| !supplied.kueue));
        #[cfg(feature = "karpenter")]
        towtank_karpenter::install(&manager, &file.karpenter, &cloud);
        let load = towtank_metrics::MetricStore::new(&manager);
        extensions.extend(towtank_metrics::install(&manager, &load));
        towtank_kubernetes::hpa::install(&manager, &load);
        #[cfg(feature = "keda")]
        extensions.extend(towtank_keda::install(&manager, &file.keda, &load, kedas_network(pace)));
        let violations = Violations::default();
        if cluster.is_shuffled {
            invariants::install(&manager, violations.clone());
        }
        let mut chosen = choose(&cluster.controllers, &manager.names())?;
        chosen.retain(|name| match *name {
            HPA => !supplied.hpa,
            _ if kubernetes.contains(name) => !supplied.kubernetes,
            _ => !(supplied.kueue && name.starts_with("kueue")),
        });
        let systems = Self {
            manager,
            cloud,
            pod_runs: runs,
            assumed,
            load,
            violations,
            kueue,
            stand_ins,
            choice: cluster.controllers.clone().into(),
            chosen: chosen.into(),
            has_users_controller: Cell::new(false),
            #[cfg(feature = "cli")]
            dormant: Default::default(),
        };
        Ok((systems, extensions))
    }

    pub fn is_bare(&self) -> bool {
        *self.choice.borrow() == Controllers::None
    }

    /// Stops and starts controllers until just these run.
    #[cfg(feature = "cli")]
    pub fn choose_anew(&self, api: &towtank_fakeapi::ApiServer, controllers: Controllers) -> Result {
        let parts = kueue::parts(&controllers);
        let names = Vec::from_iter(self.manager.names().into_iter().filter(|name| *name != super::FIGURES_RECORDER));
        self.chosen.replace(choose(&controllers, &names)?);
        self.manager.stop(|name| names.contains(&name) && !controllers.include(name));
        let earlier = self.choice.replace(controllers);
        api.install(self.needed_of(Extensions::default())).map_err(Error::cluster)?;
        self.manager.note_added_kinds();
        if kueue::parts(&earlier) != parts {
            self.restart_kueue(api, &self.kueue_config())?;
        }
        self.start();
        Ok(())
    }

    /// Refuses the object of a system that is to run, and that this build leaves out.
    pub fn check_is_built(&self, manifest: &Manifest) -> Result {
        left_out::check_manifest(manifest, &self.choice.borrow())
    }

    pub fn has_users_controller(&self) -> bool {
        self.has_users_controller.get()
    }

    /// Stops the controllers until the next start. The caches go on.
    pub fn hold(&self) {
        self.manager.stop(|name| self.chosen.borrow().contains(&name));
    }

    pub fn start(&self) {
        self.manager.start(|name| self.chosen.borrow().contains(&name));
    }

    /// For a controller that was added after the start.
    pub fn start_added(&self, name: &'static str) {
        self.chosen.borrow_mut().push(name);
        self.has_users_controller.set(true);
        self.manager.start(|known| known == name);
    }

    pub fn running(&self) -> Vec<&'static str> {
        self.chosen.borrow().clone()
    }
}

impl Drop for Systems {
    fn drop(&mut self) {
        self.manager.shut_down();
    }
}

#[cfg(feature = "keda")]
#[cfg_attr(not(feature = "net"), expect(unused_variables))]
fn kedas_network(pace: &Arc<Pace>) -> Arc<dyn towtank_keda::Http> {
    cfg_select! {
        feature = "net" => Arc::new(super::net::HttpClient::holding(pace.clone())),
        _ => Arc::new(towtank_keda::Offline),
    }
}

fn choose(controllers: &Controllers, installed: &[&'static str]) -> Result<Vec<&'static str>> {
    if let Controllers::Listed(entries) = controllers {
        // Another Configuration can add controllers to Kueue.
        let known = [installed, &kueue::controllers()].concat();
        for entry in entries {
            match entry.strip_prefix('-') {
                Some(unwanted) if left_out::check_controller(unwanted).is_err() => {}
                unwanted => drop(named(unwanted.unwrap_or(entry), &known)?),
            }
        }
    }
    Ok(installed.iter().copied().filter(|name| controllers.include(name)).collect())
}

/// The controller of that name, or all the parts of the system of that name.
pub(crate) fn named(name: &str, all: &[&'static str]) -> Result<Vec<&'static str>> {
    let found: Vec<&'static str> = all.iter().copied().filter(|known| Controllers::means(name, known)).collect();
    if found.is_empty() {
        left_out::check_controller(name)?;
        let error = Error::input(format!("there is no controller `{name}`"));
        let all = Vec::from_iter(std::collections::BTreeSet::from_iter(all.iter().copied()));
        return Err(error.help(format!("the controllers are: {}", all.join(", "))).suggest(name, all));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_chooses_controllers_and_systems() {
        let all = ["scheduler", "job", "kueue", "kueue-jobs"];
        let chosen = |list: &str| choose(&Controllers::Listed(list.split(',').map(Into::into).collect()), &all);
        assert_eq!(chosen("kueue").unwrap(), ["kueue", "kueue-jobs"]);
        assert_eq!(chosen("*,-scheduler").unwrap(), ["job", "kueue", "kueue-jobs"]);
        assert_eq!(chosen("-kueue").unwrap(), ["scheduler", "job"]);
        assert!(chosen("sheduler").unwrap_err().to_string().ends_with("did you mean `scheduler`?"));
    }
}
