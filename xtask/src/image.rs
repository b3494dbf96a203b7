//! Builds the image of the `container` target from programs on this machine, so that no registry is needed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, find_program};

const PROGRAMS: [&str; 6] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "sh", "sleep"];

pub fn run(tag: &str) -> Result<()> {
    let context = tempfile::tempdir()?;
    let root = context.path().join("root");
    for name in PROGRAMS {
        let program = find_program(name)?;
        copy(&program, &root.join("bin").join(name))?;
        for library in libraries_of(&program)? {
            copy(&library, &root.join(library.strip_prefix("/")?))?;
        }
    }
    fs::write(context.path().join("Dockerfile"), "FROM scratch\nCOPY root /\nENV PATH=/bin\n")?;
    let built = Command::new("docker").args(["build", "--tag", tag]).arg(context.path()).status();
    match built.map_err(|error| format!("cannot run docker: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("docker build failed with {status}").into()),
    }
}

/// A static program has none, and `ldd` then fails.
fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = Command::new("ldd")
        .arg(program)
        .output()
        .map_err(|error| format!("cannot run ldd; the image is built on Linux: {error}"))?;
    Ok(String::from_utf8_lossy(&listing.stdout)
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
        .collect())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().into_iter().try_for_each(fs::create_dir_all)?;
    fs::copy(from, to)?;
    Ok(())
}
