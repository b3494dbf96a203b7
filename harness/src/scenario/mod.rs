//! Scenario files: a cluster, and the steps to take on it.

mod query;
#[cfg(feature = "cli")]
pub(crate) mod schema;
mod step;

use std::{fmt, path::Path, time::Duration};

use serde::{Deserialize, de::IgnoredAny};
use step::Step;

use crate::{
    Cluster, Report, Result, Tank,
    embedded::{self, Purpose},
    input::{Document, Manifest, Source},
};

/// How long plain manifests run, at most, if nobody says.
const LONGEST_UNTIMED_RUN: Duration = crate::hours(24);

/// A cluster and the steps to take on it, with all the files they name read and checked.
#[derive(Clone)]
pub struct Scenario {
    pub(crate) cluster: Cluster,
    steps: Vec<Step>,
    pub(crate) ending: Ending,
}

/// What follows the last step.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    AtOnce,
    After(Duration),
    WhenIdle,
}

/// The keys of a scenario file. The cluster and the steps are read from the document, which knows their lines.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "some keys are only checked here")]
struct Keys {
    description: Option<String>,
    #[schemars(with = "Option<String>")]
    cluster: Option<IgnoredAny>,
    /// What generated names, UIDs and tie-breaks come from.
    #[serde(default)]
    seed: u64,
    #[schemars(with = "Vec<String>")]
    steps: Vec<IgnoredAny>,
    /// Why no real target can run it.
    fake_only: Option<String>,
}

impl Scenario {
    /// Reads a scenario file. Paths in it start from its folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_document(&Document::only_one_of(&Source::read(path.as_ref())?)?)
    }

    /// Reads the text of a scenario file. Paths in it start from the working directory.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Self::from_document(&Document::only_one_of(&Source::inline("scenario", text))?)
    }

    pub(crate) fn from_document(document: &Document) -> Result<Self> {
        let keys: Keys = document.read()?;
        let cluster = match document.get("cluster").filter(|cluster| !cluster.node.is_null()) {
            None => Cluster::new(),
            Some(cluster) => match cluster.as_path() {
                Some(path) => Cluster::from_file(path).map_err(|error| error.at(cluster.place("")))?,
                None => Cluster::from_document(&cluster)?,
            },
        };
        let steps =
            document.get("steps").iter().flat_map(Document::one_or_many).map(Step::read).collect::<Result<_>>()?;
        Ok(Self {
            cluster: Cluster { fake_only: keys.fake_only, ..cluster.seed(keys.seed) },
            steps,
            ending: Ending::AtOnce,
        })
    }

    /// Applies the manifests, and runs until nothing more is due.
    pub(crate) fn of_manifests(manifests: Vec<Manifest>) -> Self {
        Self {
            cluster: Cluster::new(),
            steps: Step::applying(manifests).into_iter().collect(),
            ending: Ending::WhenIdle,
        }
    }

    /// Its cluster, with its seed, to hand to [`run`](crate::run) along with a body that calls [`Tank::play`].
    pub fn cluster(&self) -> Cluster {
        self.cluster.clone()
    }

    /// Runs it on a fresh cluster.
    ///
    /// # Errors
    ///
    /// That of the first step that fails, with [the run up to then](crate::Error::report).
    pub fn run(&self) -> Result<Report> {
        embedded::run(&self.cluster, &self.purpose(), async |tank| self.run_on(tank).await)
    }

    pub(crate) fn purpose(&self) -> Purpose {
        Purpose::Scenario { reads_events: self.steps.iter().any(Step::reads_events) }
    }

    pub(crate) async fn run_on(&self, tank: &Tank) -> Result<Report> {
        if let Err(error) = tank.play(self).await {
            return Err(error.with_report(tank.report().await?));
        }
        let stopped = self.end(tank).await;
        let concluded = if self.cluster.is_shuffled { Some(tank.conclude().await) } else { None };
        let mut report = tank.report().await?;
        report.stopped = concluded.as_ref().map(|_| "run on to check that it comes to rest".to_owned()).or(stopped);
        match concluded {
            Some(Err(error)) => return Err(error.with_report(report)),
            Some(Ok(outcome)) => report.outcome = outcome,
            None => {}
        }
        Ok(report)
    }

    /// Adds the steps of a load. It takes the load's ending, its seed if it sets one, and its cluster if this has none.
    #[cfg(feature = "cli")]
    pub(crate) fn put_under(&mut self, load: &Self) {
        let cluster = if self.cluster.written.is_null() { load.cluster() } else { self.cluster() };
        let seed = if load.cluster.seed == 0 { self.cluster.seed } else { load.cluster.seed };
        let fake_only = self.cluster.fake_only.clone().or_else(|| load.cluster.fake_only.clone());
        (self.cluster, self.ending) = (Cluster { seed, fake_only, ..cluster }, load.ending);
        self.steps.extend(load.steps.iter().cloned());
    }

    /// Says why the clock stopped, unless the steps say it.
    pub(crate) async fn end(&self, tank: &Tank) -> Option<String> {
        let why = match self.ending {
            Ending::AtOnce => return None,
            Ending::After(duration) => {
                tank.advance(duration).await;
                "the time asked for has passed"
            }
            Ending::WhenIdle => {
                tank.run_until_idle(LONGEST_UNTIMED_RUN).await;
                let left = LONGEST_UNTIMED_RUN.saturating_sub(tank.elapsed());
                match tank.clock().next_due() {
                    None => "nothing more is due",
                    // Such as the clean-up of a ProvisioningRequest, a week later.
                    Some(due) if towtank_runtime::elapsed(tank.clock().now(), due) > LONGEST_UNTIMED_RUN => {
                        "nothing more is due within 24 hours"
                    }
                    Some(_) => {
                        tank.advance(left).await;
                        "24 hours have passed, and more is due"
                    }
                }
            }
        };
        Some(why.to_owned())
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}

impl Tank {
    /// Takes the steps of a scenario, on this cluster.
    pub async fn play(&self, scenario: &Scenario) -> Result {
        for step in &scenario.steps {
            step.take(self).await?;
        }
        Ok(())
    }
}
