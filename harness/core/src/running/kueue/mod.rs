//! Runs Kueue and the stand-in operators. Without the feature, `absent.rs` takes this module's place.

mod admissions;
mod config;
mod job_checks;
mod quota;
mod release;

use std::cell::RefCell;

pub(crate) use admissions::Admissions;
pub(crate) use release::KueueInput;
use towtank_fakeapi::{ApiServer, device_matches};
use towtank_jobs::StandIns;
use towtank_kueue::{CONTROLLERS, Config, Metrics, Parts, Readers};
use towtank_runtime::{Extensions, Manager, json::Value};

use super::{Supplied, Systems};
use crate::{
    error::{Error, Result},
    input::{Cluster, Controllers},
};

pub(crate) struct Kueue {
    /// Why no manifest can configure it.
    is_fixed: Option<&'static str>,
    /// What the server has mounted for its present configuration.
    mounted: RefCell<Extensions>,
    config: RefCell<Config>,
    /// Only a served cluster has them.
    pub metrics: Option<Metrics>,
    readers: Readers,
}

/// Gives what derives its CRDs, and those of the job kinds.
pub(super) fn crds(cluster: &Cluster, supplied: Supplied) -> impl FnOnce() -> Vec<Value> + use<> {
    let release = (!supplied.kueue).then_some(cluster.file.kueue.release);
    move || [release.map(towtank_kueue::crds).unwrap_or_default(), towtank_jobs::crds()].concat()
}

/// All that it has under any Configuration.
pub(super) fn controllers() -> Vec<&'static str> {
    CONTROLLERS.into_iter().chain(Parts::NAMES).collect()
}

pub(super) fn parts(controllers: &Controllers) -> Parts {
    Parts::chosen(|part| controllers.include(part))
}

pub(super) fn install(
    manager: &Manager,
    cluster: &Cluster,
    supplied: Supplied,
    is_served: bool,
    extensions: &mut Extensions,
) -> (Kueue, StandIns) {
    let (config, metrics) = (&cluster.file.kueue, is_served.then(Metrics::default));
    let readers = Readers::default();
    let mounted = add_controllers(manager, config, &cluster.controllers, metrics.as_ref(), &readers);
    if !supplied.kueue {
        extensions.extend(mounted.clone());
    }
    let is_fixed = match cluster.controllers {
        _ if !cluster.written["kueue"].is_null() => Some("the cluster file has its own"),
        _ if supplied.kueue => Some("upstream's Kueue runs"),
        Controllers::None => Some("no controller runs"),
        _ => None,
    };
    let kueue = Kueue { is_fixed, mounted: mounted.into(), config: config.clone().into(), metrics, readers };
    (kueue, towtank_jobs::install(manager, &cluster.file.operators))
}

fn add_controllers(
    manager: &Manager,
    config: &Config,
    choice: &Controllers,
    metrics: Option<&Metrics>,
    readers: &Readers,
) -> Extensions {
    let integrations = towtank_jobs::integrations();
    towtank_kueue::install(manager, config, &integrations, parts(choice), metrics, device_matches, readers)
}

impl Kueue {
    pub fn release(&self) -> Option<&'static str> {
        Some(self.config.borrow().release.version())
    }

    /// While nobody reads why Workloads wait, it puts off writing that.
    pub fn set_unread(&self, is_unread: bool) {
        if is_unread { self.readers.leave() } else { self.readers.come_back() }
    }
}

impl Systems {
    /// Which controllers and webhooks Kueue has depends on its configuration, so it is installed anew.
    pub fn restart_kueue(&self, api: &ApiServer, config: &Config) -> Result {
        let is_kueues = |name: &str| CONTROLLERS.contains(&name);
        self.manager.remove(is_kueues);
        let choice = self.choice.borrow();
        let extensions =
            add_controllers(&self.manager, config, &choice, self.kueue.metrics.as_ref(), &self.kueue.readers);
        api.uninstall(&self.kueue.mounted.replace(extensions.clone()));
        api.install(extensions).map_err(Error::cluster)?;
        self.kueue.config.replace(config.clone());

        let mut chosen = self.chosen.borrow_mut();
        chosen.retain(|name| !is_kueues(name));
        chosen.extend(self.manager.names().into_iter().filter(|name| is_kueues(name) && choice.include(name)));
        self.manager.start(|name| is_kueues(name) && chosen.contains(&name));
        Ok(())
    }

    /// What Kueue last started with.
    pub fn kueue_config(&self) -> Config {
        self.kueue.config.borrow().clone()
    }
}
