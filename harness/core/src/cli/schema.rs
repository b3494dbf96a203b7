//! `towtank schema`.

use clap::ValueEnum;

use super::print;
use crate::{error::Result, input::scenario::schema};

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum File {
    Scenario,
    Cluster,
    Search,
}

pub(super) fn print_schema(file: File) -> Result {
    let schema = match file {
        File::Scenario => schema::of_scenario(),
        File::Cluster => schema::of_cluster(),
        File::Search => crate::input::search::schema(),
    };
    print(&format!("{schema:#}\n"))
}
