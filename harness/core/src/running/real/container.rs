//! A control plane in a container, started by testcontainers.

use std::path::Path;

use testcontainers::{ContainerAsync, GenericImage, ImageExt, core::Mount, runners::AsyncRunner};

use super::{
    Target,
    control_plane::SCRIPT,
    process::{self, Reaper},
};
use crate::{
    error::{Error, Result},
    running::net::io_runtime,
};

/// What `cargo xtask image` builds.
const DEFAULT_IMAGE: &str = "towtank-control-plane:latest";
const FOLDER_INSIDE: &str = "/towtank";

pub(super) struct Container {
    container: Option<ContainerAsync<GenericImage>>,
    /// For when towtank is killed.
    _reaper: Reaper,
}

pub(super) fn start(target: &Target, folder: &Path) -> Result<Container> {
    let image = target.option("image").unwrap_or(DEFAULT_IMAGE);
    let (repository, tag) = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, "latest"));
    let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let reaper =
        Reaper::new("", r#""$1" rm --force "$2"; rm -rf "$3""#, folder, &[&process::find("docker")?, &name, &folder])?;

    // On the host's network, so that the server and our hooks meet on loopback.
    let request = GenericImage::new(repository, tag)
        .with_entrypoint("sh")
        .with_cmd([SCRIPT, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "/etcd-data"])
        .with_container_name(name)
        .with_network("host")
        .with_mount(Mount::bind_mount(folder.to_string_lossy(), FOLDER_INSIDE))
        .with_working_dir(FOLDER_INSIDE);
    let container = io_runtime().map_err(Error::cluster)?.block_on(request.start()).map_err(|error| {
        Error::cluster(format!("cannot start a container of {image}: {error}"))
            .help("is Docker running? `cargo xtask image` builds the default image")
    })?;
    Ok(Container { container: Some(container), _reaper: reaper })
}

impl Drop for Container {
    fn drop(&mut self) {
        if let (Some(container), Ok(io)) = (self.container.take(), io_runtime()) {
            // The reaper tries again.
            let _ = io.block_on(container.rm());
        }
    }
}
