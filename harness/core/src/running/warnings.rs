//! The journal's warnings as lines.

use std::collections::{BTreeMap, BTreeSet};

use towtank_runtime::journal::Warning;

use crate::text::first_and_others;

/// Up to this many objects get a line each for the same warning. A load can have thousands.
const FEW_SUBJECTS: usize = 4;

pub(super) fn lines<'a>(warnings: impl IntoIterator<Item = &'a Warning>) -> Vec<String> {
    let (mut lines, mut subjects) = (Vec::new(), BTreeMap::<&str, BTreeSet<String>>::new());
    for Warning { subject, text } in warnings {
        let Some(subject) = subject else {
            lines.push(text.clone());
            continue;
        };
        subjects.entry(text).or_default().insert(match &subject.owner {
            // The pods of one owner share their template, and so its warnings.
            Some((kind, name)) if subject.resource.kind == "Pod" => format!("pods of {kind} {name}"),
            _ => subject.to_string(),
        });
    }
    for (text, subjects) in subjects {
        if subjects.len() > FEW_SUBJECTS {
            lines.push(format!("{}: {text}", first_and_others(&subjects)));
        } else {
            lines.extend(subjects.iter().map(|subject| format!("{subject}: {text}")));
        }
    }
    lines
}
