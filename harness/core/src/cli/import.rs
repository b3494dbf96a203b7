//! `towtank import`.

use std::path::PathBuf;

use clap::Args;

use super::{
    output_file::{self, Sort},
    print, warn,
};
use crate::{
    error::Result,
    input::import::{Choices, cluster_file},
    text::Source,
};

#[derive(Args)]
pub(super) struct ImportArgs {
    /// JSON or YAML that describes node pools or nodes; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the cluster file; a file that `import` did not write is never replaced [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The cluster to take, if the files describe several
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The cluster's region, if the files do not name it
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
}

pub(super) fn import(ImportArgs { files, output, cluster_name, region }: &ImportArgs) -> Result {
    output.iter().try_for_each(|path| Sort::Import.check(path, files.iter().map(PathBuf::as_path)))?;
    let sources = files.iter().map(|file| Source::read(file)).collect::<Result<Vec<_>>>()?;
    let imported = cluster_file(&sources, Choices { cluster: cluster_name.as_deref(), region: region.as_deref() })?;
    imported.notes.iter().for_each(warn);
    match output {
        Some(path) => output_file::write(path, &imported.text),
        None => print(&imported.text),
    }
}
