//! Puts the imitated systems together.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    thread,
};

use towtank_fakeapi::ApiServer;
use towtank_jobs::StandIns;
use towtank_kueue::{Metrics, Parts, release::Release};
use towtank_runtime::{Extensions, Manager, json::Value};

use super::invariants::{self, Violations};
use crate::{
    error::{Error, Result},
    input::{Cluster, Controllers},
};

/// The systems of one cluster, with the handles through which a scenario reaches those that have one.
pub(crate) struct Systems {
    pub manager: Manager,
    pub cloud: towtank_cloud::Cloud,
    pub pod_runs: towtank_cloud::PodRuns,
    pub assumed: towtank_cloud::Assumed,
    pub load: towtank_metrics::MetricStore,
    pub violations: Violations,
    /// Why no manifest can configure Kueue.
    pub kueue_is_fixed: Option<&'static str>,
    /// What the server has mounted for Kueue's present configuration.
    kueue: RefCell<Extensions>,
    kueue_config: RefCell<towtank_kueue::Config>,
    /// Only a served cluster has them.
    pub kueue_metrics: Option<Metrics>,
    pub stand_ins: StandIns,
    choice: RefCell<Controllers>,
    chosen: RefCell<Vec<&'static str>>,
    has_users_controller: Cell<bool>,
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
pub(crate) fn derive_crds(supplied: Supplied, release: Release) -> impl FnOnce() -> Vec<Value> {
    let derive = move || {
        let kueue = if supplied.kueue {
            towtank_jobs::crds()
        } else {
            [towtank_kueue::crds(release), towtank_jobs::crds()].concat()
        };
        [towtank_autoscaler::crds(), kueue, towtank_karpenter::crds(), towtank_keda::crds()].concat()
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
        http: Arc<dyn towtank_keda::Http>,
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
        towtank_autoscaler::install(&manager, &file.autoscaler, &cloud, towtank_fakeapi::device_matches);
        let kueue_metrics = is_served.then(Metrics::default);
        let kueue = install_kueue(&manager, &file.kueue, &cluster.controllers, kueue_metrics.as_ref());
        if !supplied.kueue {
            extensions.extend(kueue.clone());
        }
        let stand_ins = towtank_jobs::install(&manager, &file.operators);
        towtank_karpenter::install(&manager, &file.karpenter, &cloud);
        let load = towtank_metrics::MetricStore::new(&manager);
        extensions.extend(towtank_metrics::install(&manager, &load));
        towtank_kubernetes::hpa::install(&manager, &load);
        extensions.extend(towtank_keda::install(&manager, &file.keda, &load, http));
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
        let kueue_is_fixed = match cluster.controllers {
            _ if !cluster.written["kueue"].is_null() => Some("the cluster file has its own"),
            _ if supplied.kueue => Some("upstream's Kueue runs"),
            Controllers::None => Some("no controller runs"),
            _ => None,
        };
        let systems = Self {
            manager,
            cloud,
            pod_runs: runs,
            assumed,
            load,
            violations,
            kueue_is_fixed,
            kueue: kueue.into(),
            kueue_metrics,
            kueue_config: file.kueue.clone().into(),
            stand_ins,
            choice: cluster.controllers.clone().into(),
            chosen: chosen.into(),
            has_users_controller: Cell::new(false),
        };
        Ok((systems, extensions))
    }

    /// Which controllers and webhooks Kueue has depends on its configuration, so it is installed anew.
    pub fn restart_kueue(&self, api: &ApiServer, config: &towtank_kueue::Config) -> Result {
        let is_kueues = |name: &str| towtank_kueue::CONTROLLERS.contains(&name);
        self.manager.remove(is_kueues);
        let choice = self.choice.borrow();
        let extensions = install_kueue(&self.manager, config, &choice, self.kueue_metrics.as_ref());
        api.uninstall(&self.kueue.replace(extensions.clone()));
        api.install(extensions).map_err(Error::cluster)?;
        self.kueue_config.replace(config.clone());

        let mut chosen = self.chosen.borrow_mut();
        chosen.retain(|name| !is_kueues(name));
        chosen.extend(self.manager.names().into_iter().filter(|name| is_kueues(name) && choice.include(name)));
        self.manager.start(|name| is_kueues(name) && chosen.contains(&name));
        Ok(())
    }

    /// What Kueue last started with.
    pub fn kueue_config(&self) -> towtank_kueue::Config {
        self.kueue_config.borrow().clone()
    }

    pub fn is_bare(&self) -> bool {
        *self.choice.borrow() == Controllers::None
    }

    /// Stops and starts controllers until just these run.
    #[cfg(feature = "cli")]
    pub fn choose_anew(&self, api: &ApiServer, controllers: Controllers) -> Result {
        let parts = kueue_parts(&controllers);
        self.chosen.replace(choose(&controllers, &self.manager.names())?);
        self.manager.stop(|name| !controllers.include(name));
        if kueue_parts(&self.choice.replace(controllers)) != parts {
            self.restart_kueue(api, &self.kueue_config())?;
        }
        self.start();
        Ok(())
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

fn kueue_parts(controllers: &Controllers) -> Parts {
    Parts::chosen(|part| controllers.include(part))
}

fn install_kueue(
    manager: &Manager,
    config: &towtank_kueue::Config,
    controllers: &Controllers,
    metrics: Option<&Metrics>,
) -> Extensions {
    towtank_kueue::install(
        manager,
        config,
        &towtank_jobs::integrations(),
        kueue_parts(controllers),
        metrics,
        towtank_fakeapi::device_matches,
    )
}

fn choose(controllers: &Controllers, installed: &[&'static str]) -> Result<Vec<&'static str>> {
    if let Controllers::Listed(entries) = controllers {
        // Another Configuration can add controllers to Kueue.
        let mut known = [installed, &towtank_kueue::CONTROLLERS, &Parts::NAMES].concat();
        known.sort_unstable();
        known.dedup();
        entries.iter().try_for_each(|entry| named(entry.strip_prefix('-').unwrap_or(entry), &known).map(drop))?;
    }
    Ok(installed.iter().copied().filter(|name| controllers.include(name)).collect())
}

/// The controller of that name, or all the parts of the system of that name.
pub(crate) fn named(name: &str, all: &[&'static str]) -> Result<Vec<&'static str>> {
    let found: Vec<&'static str> = all.iter().copied().filter(|known| Controllers::means(name, known)).collect();
    if found.is_empty() {
        let error = Error::input(format!("there is no controller `{name}`"));
        return Err(error.help(format!("the controllers are: {}", all.join(", "))).suggest(name, all.iter().copied()));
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
