//! Makes one cluster of all that was found, in which each pool loads and says nothing that its provider would.

use std::collections::BTreeSet;

use towtank_cloud::{Launch, Provider, catalogued, first_machine};
use towtank_objects::INSTANCE_TYPE_LABEL;
use towtank_runtime::{CPU, names};

use super::{Choices, Found, Settings, nodes, pool::Pool, write};
use crate::{
    error::{Error, Result},
    input::Cluster,
};

/// A pool's name may have 55 characters, and a number may have to follow.
const LONGEST_STEM: usize = 50;

pub(super) struct Tidied {
    pub provider: Provider,
    pub settings: Settings,
    pub pools: Vec<Pool>,
}

/// `files` names the input in errors.
pub(super) fn cluster(mut found: Found, choices: Choices<'_>, files: &str) -> Result<Tidied> {
    choose_cluster(&mut found, choices.cluster, files)?;
    let mut pools = merge(found.pools, nodes::gather(found.nodes));
    let mut settings = Settings::default();
    for Settings { region, flags, notes, .. } in found.clusters {
        settings.region = settings.region.or(region);
        settings.flags = if settings.flags.is_empty() { flags } else { settings.flags };
        settings.notes.extend(notes);
    }
    let provider = provider_of(&pools)?;
    let by_zone = |pool: &Pool| (provider.profile().region_of)(pool.zones.first()?).map(str::to_owned);
    let told = settings.region.take().or_else(|| pools.iter().find_map(|pool| pool.region.clone().or(by_zone(pool))));
    settings.region = choices.region.map(str::to_owned).or(told);
    if settings.region.as_ref().is_some_and(|region| !names::label_value(region).is_empty()) {
        return Err(Error::input(format!("the region of {files} is not a valid name")).help("give one with --region"));
    }
    let mut taken = pools.iter().map(|pool| pool.name.clone()).collect();
    let mut given = BTreeSet::new();
    for pool in &mut pools {
        pool.provider = provider;
        mend_name(pool, &mut taken, &mut given);
        complete(pool, settings.region.as_deref());
        if let Err(cause) = trim(pool, &settings) {
            pool.is_left_out = true;
            pool.notes.push(pool.size_at.saying(format!("the pool is left out: {cause}")));
        }
        pool.notes.extend(pool.stale_count.take());
        pool.notes.sort_by_key(|note| note.line);
    }
    if pools.iter().all(|pool| pool.is_left_out) {
        let notes = settings.notes.iter().chain(pools.iter().flat_map(|pool| &pool.notes)).map(write::line);
        return Err(Error::input(format!("there is no node pool to import in {files}")).notes(notes));
    }
    Ok(Tidied { provider, settings, pools })
}

fn choose_cluster(found: &mut Found, wanted: Option<&str>, files: &str) -> Result {
    let named = found.pools.iter().map(|pool| &pool.cluster).chain(found.clusters.iter().map(|it| &it.cluster));
    let names: BTreeSet<String> = named.flatten().map(|name| name.to_lowercase()).collect();
    let listed = write::line(Vec::from_iter(names.iter().map(String::as_str)).join(", "));
    match wanted.map(str::to_lowercase) {
        None if names.len() > 1 => {
            Err(Error::input(format!("there are several clusters in {files}: {listed}"))
                .help("choose with --cluster-name"))
        }
        None => Ok(()),
        Some(wanted) if !names.contains(&wanted) => {
            let help =
                if names.is_empty() { "no cluster is named there".into() } else { format!("there are: {listed}") };
            Err(Error::input(format!("there is no cluster {wanted:?} in {files}")).help(help))
        }
        Some(wanted) => {
            let fits = |name: &Option<String>| name.as_ref().is_none_or(|name| name.to_lowercase() == wanted);
            found.pools.retain(|pool| fits(&pool.cluster));
            found.clusters.retain(|settings| fits(&settings.cluster));
            for pool in found.pools.iter_mut().filter(|pool| pool.cluster.is_none() && names.len() > 1) {
                pool.notes.push(pool.name_at.saying("its cluster is not told, so it may be another's"));
            }
            Ok(())
        }
    }
}

/// A pool's first description stands, and its nodes tell only how many it has.
fn merge(described: Vec<Pool>, observed: Vec<Pool>) -> Vec<Pool> {
    let mut pools: Vec<Pool> = Vec::new();
    for pool in described {
        match pools.iter_mut().find(|first| first.name == pool.name && first.provider == pool.provider) {
            Some(first) if write::pool(first) == write::pool(&pool) => {}
            Some(first) if first.size == pool.size => {
                first.notes.push(pool.name_at.saying("not carried over, as a pool of this name came before"));
            }
            _ => pools.push(pool),
        }
    }
    let (known, others): (Vec<Pool>, Vec<Pool>) =
        observed.into_iter().partition(|nodes| pools.iter().any(|pool| pool.name == nodes.name));
    for pool in &mut pools {
        let own: Vec<&Pool> = known.iter().filter(|nodes| nodes.name == pool.name).collect();
        let Some(first) = own.first() else { continue };
        (pool.count, pool.stale_count) = (own.iter().map(|nodes| nodes.count).sum(), None);
        pool.size = pool.size.take().or(first.size.clone());
        pool.region = pool.region.take().or(first.region.clone());
    }
    pools.extend(others);
    pools
}

fn provider_of(pools: &[Pool]) -> Result<Provider> {
    let mut of_clouds = pools.iter().filter(|pool| pool.provider != Provider::Plain);
    let Some(first) = of_clouds.next().map(|pool| pool.provider) else { return Ok(Provider::Plain) };
    let Some(other) = of_clouds.find(|pool| pool.provider != first) else { return Ok(first) };
    let [ours, theirs] = [first, other.provider].map(|provider| provider.profile().vendor);
    let cause = other.name_at.saying(format!("this pool is {theirs}'s, and an earlier one is {ours}'s"));
    Err(Error::input(cause).help("import one cluster at a time"))
}

/// `taken` starts with all names as written, so a mended one never displaces a sound one.
fn mend_name(pool: &mut Pool, taken: &mut BTreeSet<String>, given: &mut BTreeSet<String>) {
    let written = pool.name.clone();
    let mut stem = written.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    if stem == written && stem.len() <= 55 && stem.trim_matches('-') == stem && given.insert(stem.clone()) {
        return;
    }
    stem.truncate(LONGEST_STEM);
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("pool");
    let numbered = (2..=taken.len() + 2).map(|number| format!("{stem}-{number}"));
    pool.name = [stem.to_owned()].into_iter().chain(numbered).find(|name| !taken.contains(name)).unwrap_or_default();
    taken.insert(pool.name.clone());
    let why = if given.contains(&written) { "another pool has its name" } else { "a pool cannot have its name" };
    pool.notes.push(pool.name_at.saying(format!("{written:?} is named {} here, as {why}", pool.name)));
    // Selectors still go by the real name.
    let keys: &[&str] = match pool.provider {
        _ if pool.is_observed || !names::label_value(&written).is_empty() => &[],
        Provider::Eks => &[pool.provider.profile().pool_label, "alpha.eksctl.io/nodegroup-name"],
        _ => &[pool.provider.profile().pool_label],
    };
    let keys: Vec<&str> = keys.iter().copied().filter(|key| !pool.without.iter().any(|it| it == key)).collect();
    keys.into_iter().for_each(|key| pool.set_label(key, &written));
}

fn complete(pool: &mut Pool, region: Option<&str>) {
    // Azure gives a zone by its number.
    let is_number = |zone: &String| pool.provider == Provider::Aks && zone.parse::<u8>().is_ok();
    if pool.zones.iter().any(is_number) {
        let default = pool.provider.profile().default_region;
        if region.is_none() {
            pool.notes
                .push(pool.name_at.saying(format!("its zones are put in {default}; name the region with --region")));
        }
        pool.zones = pool.zones.iter().map(|zone| format!("{}-{zone}", region.unwrap_or(default))).collect();
    }
    pool.zones.sort();
    pool.zones.dedup();
    if let Some((count, (_, most))) = pool.count.zip(pool.limits).filter(|(count, (_, most))| count > most) {
        pool.count = Some(most);
        pool.notes.push(pool.name_at.saying(format!("it has {count} nodes, but starts with its most, {most}")));
    }
    let Some(size) = pool.size.clone() else { return };
    match catalogued(&size) {
        Some(known) => pool.size = Some(known),
        None if pool.allocatable.contains_key(CPU) => {
            (pool.size, pool.disk_gb) = (None, None);
            pool.set_label(INSTANCE_TYPE_LABEL, &size);
            pool.notes.push(pool.size_at.saying(format!("the catalogue lacks {size}, so it is unpriced; set `price`")));
        }
        None => {}
    }
}

/// Drops what the provider gives anyway. Fails with the reason why the pool would not load.
fn trim(pool: &mut Pool, settings: &Settings) -> Result<(), String> {
    if pool.size.is_none() && !pool.allocatable.contains_key(CPU) {
        return Err("its size is not told; set `instanceType`".into());
    }
    let mut bare = pool.clone();
    (bare.labels, bare.late_labels, bare.taints, bare.without) = Default::default();
    if pool.size.is_some() {
        let size = machine(&Pool { allocatable: Default::default(), ..bare.clone() }, settings)?.instance_type;
        pool.allocatable.retain(|name, amount| size.allocatable.get(name) != Some(&*amount));
    }
    let given = machine(&bare, settings)?;
    for labels in [&mut pool.labels, &mut pool.late_labels] {
        labels.retain(|key, value| !given.labels.iter().any(|(its_key, its)| its_key == key && its == value));
    }
    let mut keys: Vec<&str> = given.labels.keys().collect();
    keys.extend(given.taints.iter().map(|taint| taint.key.as_str()));
    pool.without.retain(|key| keys.contains(&key.as_str()));
    let lacking =
        given.taints.iter().filter(|taint| pool.is_observed && pool.taints.iter().all(|it| it.key != taint.key));
    pool.without.extend(lacking.map(|taint| taint.key.clone()));
    pool.taints.retain(|taint| !given.taints.contains(taint));
    machine(pool, settings).map(drop)
}

fn machine(pool: &Pool, settings: &Settings) -> Result<Launch, String> {
    let text = format!("{}nodePools:\n{}", write::cloud(pool.provider, settings), write::pool(pool));
    let cause = |error: Error| {
        error.message().trim_start_matches("nodePools[0].").trim_start_matches("instanceType: ").to_owned()
    };
    let file = Cluster::from_yaml(&text).map_err(cause)?.file;
    file.node_pools.first().and_then(|it| first_machine(it, &file.cloud)).ok_or_else(|| "it has no size".into())
}
