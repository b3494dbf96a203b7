//! The environment variable that adds what envtest lacks.

use std::env::{self, VarError};

use crate::{
    error::{Error, Result},
    input::Cluster,
};

const VARIABLE: &str = "TOWTANK_ENVTEST";

/// The variable lists controllers as `serve --controllers` does, and one entry may be a cluster file.
pub(super) fn cluster() -> Result<Cluster> {
    let value = match env::var(VARIABLE) {
        Err(error @ VarError::NotUnicode(_)) => return Err(Error::input(format!("{VARIABLE}: {error}"))),
        value => value.unwrap_or_default(),
    };
    let is_file = |entry: &&str| entry.contains(['.', '/', '\\']);
    let (files, controllers): (Vec<_>, Vec<_>) =
        value.split(',').map(str::trim).filter(|entry| !entry.is_empty()).partition(is_file);
    let cluster = match files[..] {
        [] => Cluster::from_yaml(crate::cli::serve::DEFAULT_CLUSTER)?,
        [file] => Cluster::from_file(file)?,
        _ => return Err(Error::input(format!("{VARIABLE} names more than one cluster file: {}", files.join(", ")))),
    };
    Ok(match controllers[..] {
        [] if !files.is_empty() => cluster,
        [] | ["none"] => cluster.controllers_off(),
        _ => cluster.controllers(controllers),
    })
}
