//! Takes the real nodes out of the scheduler's `0/3 nodes are available: ...`.

use super::foreign::REAL_NODE;

pub(super) const MARK: &str = " nodes are available: ";
const PREEMPTION: &str = "preemption: ";

/// How many real nodes there are.
#[derive(Clone, Copy, Default)]
pub(super) struct RealNodes {
    pub schedulable: usize,
    pub cordoned: usize,
}

/// Gives nothing for any other text.
pub(super) fn recount(message: &str, real: RealNodes) -> Option<String> {
    let (total, rest) = message.strip_prefix("0/")?.split_once(MARK)?;
    let total = total.parse::<usize>().ok()?.checked_sub(real.schedulable + real.cordoned)?;
    if total == 0 {
        return Some("no nodes available to schedule pods".to_owned());
    }
    let (reasons, rest) = rest.split_once(". ").unwrap_or((rest.strip_suffix('.').unwrap_or(rest), ""));
    let reasons = without_real_nodes(reasons, real).unwrap_or_else(|| reasons.to_owned());
    let recounted = rest
        .split_once(PREEMPTION)
        .and_then(|(before, preemption)| Some(format!("{before}{PREEMPTION}{}", recount(preemption, real)?)));
    Some(format!("0/{total}{MARK}{reasons}. {}", recounted.as_deref().unwrap_or(rest)).trim_end().to_owned())
}

/// Gives nothing where one reason stands for all nodes, without a count.
fn without_real_nodes(reasons: &str, real: RealNodes) -> Option<String> {
    let counted = reasons.split(", ").map(|entry| {
        let (count, reason) = entry.split_once(' ')?;
        Some((count.parse::<usize>().ok()?, reason))
    });
    let mut counted: Vec<(usize, &str)> = counted.collect::<Option<_>>()?;
    // In the order of the scheduler's filters: the first that a node fails gives its reason. Early patch releases name
    // the taint.
    let our_taint = format!("node(s) had untolerated taint {{{REAL_NODE}: }}");
    let causes = [
        "Preemption is not helpful for scheduling",
        "node(s) didn't satisfy plugin(s) [NodeAffinity]",
        "node(s) were unschedulable",
        &our_taint,
        "node(s) had untolerated taint(s)",
        "node(s) didn't match Pod's node affinity/selector",
    ];
    for (nodes, is_cordoned) in [(real.cordoned, true), (real.schedulable, false)] {
        let mut possible = causes.iter().filter(|cause| is_cordoned || !cause.ends_with("unschedulable"));
        let found = possible.find_map(|cause| counted.iter().position(|(count, it)| it == cause && *count >= nodes));
        found.into_iter().for_each(|index| counted[index].0 -= nodes);
    }
    let mut entries: Vec<String> =
        counted.iter().filter(|(count, _)| *count > 0).map(|(count, reason)| format!("{count} {reason}")).collect();
    entries.sort();
    Some(entries.join(", "))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::with_preemption(
        "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s). no new claims to deallocate, \
         preemption: 0/2 nodes are available: 1 No preemption victims found for incoming pod, 1 Preemption is not helpful \
         for scheduling.",
        "0/1 nodes are available: 1 Insufficient cpu. no new claims to deallocate, preemption: 0/1 nodes are available: \
         1 No preemption victims found for incoming pod."
    )]
    #[case::sorted_anew(
        "0/4 nodes are available: 2 Insufficient cpu, 2 node(s) had untolerated taint(s).",
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu."
    )]
    #[case::named_taint(
        "0/2 nodes are available: 1 node(s) had untolerated taint {a.b/c: d}, 1 node(s) had untolerated taint \
         {towtank/real-node: }.",
        "0/1 nodes are available: 1 node(s) had untolerated taint {a.b/c: d}."
    )]
    #[case::fenced(
        "0/2 nodes are available: 1 Too many pods, 1 node(s) didn't match Pod's node affinity/selector.",
        "0/1 nodes are available: 1 Too many pods."
    )]
    #[case::uncounted(
        "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found",
        "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found"
    )]
    #[case::none_left(
        "0/1 nodes are available: 1 node(s) had untolerated taint(s).",
        "no nodes available to schedule pods"
    )]
    fn a_real_node_is_not_counted(#[case] said: &str, #[case] shown: &str) {
        assert_eq!(recount(said, RealNodes { schedulable: 1, cordoned: 0 }).unwrap(), shown);
    }

    #[test]
    fn a_cordoned_one_fails_an_earlier_filter() {
        let said = "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 node(s) were unschedulable.";
        let shown = recount(said, RealNodes { schedulable: 1, cordoned: 1 });
        assert_eq!(shown.unwrap(), "0/1 nodes are available: 1 node(s) were unschedulable.");
    }
}
