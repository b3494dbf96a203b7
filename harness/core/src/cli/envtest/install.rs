//! Writes the programs into a folder.

use std::{
    env::{self, consts::EXE_SUFFIX},
    fs, io,
    path::Path,
};

use super::{API_SERVER, ETCD, MARK};
use crate::error::{Error, Result};

/// Prints the folder's absolute path, which is what `KUBEBUILDER_ASSETS` needs.
pub(crate) fn install(folder: &Path) -> Result {
    let failed = |error: io::Error| Error::input(format!("cannot write to {}: {error}", folder.display()));
    let folder = std::path::absolute(folder).map_err(failed)?;
    let programs = [API_SERVER, ETCD].map(|name| folder.join(format!("{name}{EXE_SUFFIX}")));
    if let Some(foreign) = programs.iter().find(|path| path.symlink_metadata().is_ok() && !is_ours(path)) {
        let error = Error::input(format!("{} exists, and is not a program that towtank wrote", foreign.display()));
        return Err(error.help("choose another folder"));
    }
    write(&folder, &programs).map_err(failed)?;
    crate::cli::print(&format!("{}\n", folder.display()))
}

fn is_ours(path: &Path) -> bool {
    path.is_file() && fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, MARK.as_bytes()).is_some())
}

/// Each appears whole, and one that is running goes on undisturbed.
fn write(folder: &Path, programs: &[impl AsRef<Path>; 2]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let staged = [API_SERVER, ETCD].map(|name| staging.path().join(name));
    fs::copy(env::current_exe()?, &staged[0])?;
    fs::hard_link(&staged[0], &staged[1]).or_else(|_| fs::copy(&staged[0], &staged[1]).map(drop))?;
    staged.iter().zip(programs).try_for_each(|(from, to)| fs::rename(from, to))?;
    #[cfg(unix)]
    link_kubectl(folder)?;
    Ok(())
}

/// envtest looks for it beside the others, and only if a suite runs it.
#[cfg(unix)]
fn link_kubectl(folder: &Path) -> io::Result<()> {
    let (link, search) = (folder.join("kubectl"), env::var_os("PATH").unwrap_or_default());
    match env::split_paths(&search).map(|folder| folder.join("kubectl")).find(|path| path.is_file()) {
        Some(found) if link.symlink_metadata().is_err() => {
            match std::os::unix::fs::symlink(std::path::absolute(found)?, link) {
                // Another `towtank envtest` was quicker.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                outcome => outcome,
            }
        }
        _ => Ok(()),
    }
}
