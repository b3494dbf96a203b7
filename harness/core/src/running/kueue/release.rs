//! Takes Kueue's release from the manifests that install Kueue, unless the cluster file chooses one.

use std::cell::{Cell, RefCell};

use towtank_kueue::release::Release;
use towtank_runtime::{
    journal::Journal,
    json::{Value, items, text},
};

use crate::{
    input::{Cluster, Controllers, Manifest},
    running::{Supplied, apply::Applier},
};

/// What the input has said of Kueue so far.
pub(crate) struct KueueInput {
    /// Whether our Kueue is installed.
    pub is_ours: bool,
    is_chosen: bool,
    /// Whether the release is the very one that the input names.
    pub(super) is_exact: Cell<bool>,
    /// The Configuration in force.
    pub(super) written: RefCell<Value>,
}

impl KueueInput {
    pub fn new(cluster: &Cluster, supplied: Supplied, journal: &Journal) -> Self {
        let (is_ours, chosen) =
            (!supplied.kueue && cluster.controllers != Controllers::None, &cluster.file.versions.kueue);
        let is_exact =
            chosen.as_ref().is_some_and(|version| is_ours && stands_in(cluster.file.kueue.release, version, journal));
        Self {
            is_ours,
            is_chosen: chosen.is_some(),
            is_exact: is_exact.into(),
            written: cluster.written["kueue"].clone().into(),
        }
    }
}

/// Says whether the release is that very version, and warns if not.
fn stands_in(release: Release, version: &str, journal: &Journal) -> bool {
    let is_exact = version.trim_start_matches('v') == release.version();
    if !is_exact {
        journal.warn(None, format!("Kueue {version} is not modelled, so {release} stands in for it"));
    }
    is_exact
}

impl Manifest {
    /// The tag of Kueue's image, if this is its Deployment.
    fn kueue_image_tag(&self) -> Option<&str> {
        let containers = items(&self.object["spec"]["template"]["spec"]["containers"]).iter();
        containers.filter(|_| self.kind() == "Deployment").find_map(|container| {
            text(&container["image"]).split('@').next()?.rsplit('/').next()?.strip_prefix("kueue:")
        })
    }

    /// Helm labels all that Kueue's chart makes.
    fn kueue_chart_version(&self) -> Option<&str> {
        let version = self.object["metadata"]["labels"]["helm.sh/chart"].as_str()?.strip_prefix("kueue-")?;
        // As opposed to the chart `kueue-populator`.
        version.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit()).then_some(version)
    }
}

impl Applier<'_> {
    /// The release that the manifests name, and the one that does. A tag such as `main` gives way to the chart's version.
    pub(super) fn named_release<'a>(&self, manifests: &'a [Manifest]) -> Option<(Release, &'a Manifest)> {
        if self.kueue.is_chosen || !self.kueue.is_ours {
            return None;
        }
        let versions = manifests.iter().flat_map(|manifest| {
            let said = [(true, manifest.kueue_image_tag()), (false, manifest.kueue_chart_version())];
            said.into_iter().filter_map(move |(is_image, version)| Some((manifest, is_image, version?)))
        });
        // What is written goes over what is dumped.
        let (manifest, _, version) = versions.max_by_key(|(manifest, is_image, version)| {
            (!manifest.is_dumped(), Release::nearest(version).is_ok(), *is_image, manifest.kind() == "Deployment")
        })?;
        let journal = &self.runner.journal;
        match Release::nearest(version) {
            Ok(release) => {
                self.kueue.is_exact.set(stands_in(release, version, journal));
                Some((release, manifest))
            }
            Err(cause) => {
                journal.warn(None, format!("{manifest} does not choose Kueue's release: {cause}"));
                None
            }
        }
    }
}
