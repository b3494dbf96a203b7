//! What the cloud would make of a pool, for those who write cluster files.

use towtank_runtime::ResourceList;

use crate::{Config, GKE, Launch, NodePool, catalogue::Catalogue, outfit, profile::PoolSettings};

/// The pool's first machine. Nothing if the catalogue lacks its size.
pub fn first_machine(pool: &NodePool, config: &Config) -> Option<Launch> {
    let catalogue = Catalogue::new(config);
    let profile = pool.profile(config, None, &catalogue);
    outfit::prototypes(pool, profile, &pool.size(profile, &catalogue)?, config).into_iter().next()
}

/// A built-in size's name as the catalogue spells it. Azure takes one in any case.
pub fn catalogued(name: &str) -> Option<String> {
    let catalogue = Catalogue::new(&Config::default());
    catalogue.names().into_iter().find(|known| known.eq_ignore_ascii_case(name)).map(str::to_owned)
}

/// The allocatable of one of Google's custom machine types, which is reckoned like that of a standard one.
pub fn custom_gke_room(cores: u32, mib: u32, disk_gib: Option<u32>, max_pods: Option<u32>) -> Option<ResourceList> {
    let standard = GKE.sizes.lines().find(|row| row.starts_with("n1-standard-4,"))?;
    let row = standard.replacen(",4,15360,", &format!(",{cores},{mib},"), 1);
    Some((GKE.read_pool_size)(&row, PoolSettings { disk_gib, max_pods })?.allocatable)
}
