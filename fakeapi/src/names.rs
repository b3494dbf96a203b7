//! The grammar of names, and which rule a kind follows.

pub use towtank_machinery::names::*;

use crate::resource::NameRule;

impl NameRule {
    pub fn check(self, name: &str) -> Vec<String> {
        match self {
            Self::Subdomain => subdomain(name),
            Self::Label => dns_label(name),
            Self::LetterLabel => letter_label(name),
            Self::PathSegment => path_segment(name),
        }
    }
}
