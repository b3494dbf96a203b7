//! "Did you mean" for misspelt names.

/// The candidate that `written` most likely stands for, if any is close.
pub fn closest<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let tolerated = (written.len() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&written, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerated)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_offered() {
        assert_eq!(closest("paralelism", ["completions", "parallelism"]), Some("parallelism"));
        assert_eq!(closest("nodepools", ["nodePools"]), Some("nodePools"));
        assert_eq!(closest("banana", ["completions", "parallelism"]), None);
    }
}
