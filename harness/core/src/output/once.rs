//! Saying once what holds for many objects.

use std::collections::BTreeSet;

use super::{Account, Explanation};

const NAMED: usize = 3;

/// `a`, `a and b`, `a, b, c and 4 more`
pub(crate) fn few_of(names: &[String]) -> String {
    match names.split_last() {
        Some(_) if names.len() > NAMED + 1 => format!("{} and {} more", names[..NAMED].join(", "), names.len() - NAMED),
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl Explanation {
    pub(super) fn with_advice_once(&self) -> Vec<Account> {
        let (mut accounts, mut given) = (self.objects.clone(), BTreeSet::new());
        for Account { causes, outlook, .. } in &mut accounts {
            for cause in causes.iter_mut().chain(outlook.iter_mut().flat_map(|outlook| &mut outlook.causes)) {
                cause.details.retain(|detail| !self.advice.contains(detail) || given.insert(detail.clone()));
            }
        }
        accounts
    }
}
