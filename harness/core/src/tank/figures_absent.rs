//! `figures.rs` for a build without the `kueue` feature, in which no claim on a figure can be read.

use super::Tank;
use crate::{
    error::Result,
    input::{figure::FigureClaim, left_out::KUEUE},
    output::figures::Figures,
};

impl Tank {
    pub(super) async fn keep_figures(&self) {}

    pub(super) async fn figures_if_kept(&self) -> Option<Figures> {
        None
    }

    pub(super) async fn expect_figure(&self, _: &FigureClaim, _: &mut Option<Figures>) -> Result {
        Err(KUEUE.needed_by("a claim on a figure"))
    }
}
