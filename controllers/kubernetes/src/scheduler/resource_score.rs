//! The scores for how full a node would be.
//!
//! Upstream: `resourceAllocationScorer` and its scorers, in `pkg/scheduler/framework/plugins/noderesources`.

use towtank_fit::NodeState;
use towtank_objects::Pod;
use towtank_runtime::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};

/// `NodeResourcesFit`'s.
#[derive(Debug)]
pub struct ScoringStrategy {
    pub curve: Curve,
    /// With their weights.
    pub resources: Vec<(String, i64)>,
}

#[derive(Debug)]
pub enum Curve {
    LeastAllocated,
    MostAllocated,
    /// `RequestedToCapacityRatio`: scores at rising percentages of use, and at least one.
    Shape(Vec<(i64, i64)>),
}

impl ScoringStrategy {
    /// `assumed` is the pod's CPU and memory as scores count them.
    pub fn score(&self, node: &NodeState, pod: &Pod, assumed: [i64; 2]) -> i64 {
        let (mut total, mut weights) = (0, 0);
        for (name, weight) in &self.resources {
            let Some((used, size)) = usage(node, pod, name) else { continue };
            let used = match name.as_str() {
                CPU => node.scoring_requested()[0].saturating_add(assumed[0]),
                MEMORY => node.scoring_requested()[1].saturating_add(assumed[1]),
                _ => used,
            };
            let percent = |amount: i64| amount.clamp(0, size).saturating_mul(100) / size;
            let score = match &self.curve {
                Curve::LeastAllocated => percent(size.saturating_sub(used)),
                Curve::MostAllocated => percent(used),
                Curve::Shape(points) => match interpolate(points, percent(used)) {
                    // As upstream, a resource that scores nothing does not pull the mean down.
                    0 => continue,
                    score => score,
                },
            };
            (total, weights) = (total + score * weight, weights + weight);
        }
        let rounding = if matches!(self.curve, Curve::Shape(_)) { weights / 2 } else { 0 };
        (total + rounding).checked_div(weights).unwrap_or(0)
    }
}

fn interpolate(points: &[(i64, i64)], at: i64) -> i64 {
    match points.partition_point(|(utilization, _)| *utilization < at) {
        0 => points[0].1,
        after if after == points.len() => points[after - 1].1,
        after => {
            let ((from, low), (to, high)) = (points[after - 1], points[after]);
            low + (high - low) * (at - from) / (to - from)
        }
    }
}

/// `NodeResourcesBalancedAllocation`: higher where the resources would be used in equal shares.
pub fn balanced_allocation(node: &NodeState, pod: &Pod, resources: &[String]) -> i64 {
    if resources.iter().all(|name| name == PODS || pod.requests().get(name) == 0) {
        return 0;
    }
    let used = resources.iter().filter_map(|name| usage(node, pod, name));
    let mut shares = used.map(|(used, size)| (used as f64 / size as f64).min(1.0));
    let all = shares.clone();
    let deviation = match (shares.next(), shares.next(), shares.count()) {
        (Some(first), Some(second), 0) => ((first - second) / 2.0).abs(),
        (Some(_), Some(_), more) => {
            let count = (more + 2) as f64;
            let mean = all.clone().sum::<f64>() / count;
            (all.map(|share| (share - mean) * (share - mean)).sum::<f64>() / count).sqrt()
        }
        _ => 0.0,
    };
    ((1.0 - deviation) * 100.0) as i64
}

/// What would be requested with the pod there, and what is allocatable. A device counts only for a pod that asks for it.
fn usage(node: &NodeState, pod: &Pod, resource: &str) -> Option<(i64, i64)> {
    let (wanted, size) = (pod.requests().get(resource), node.allocatable().get(resource));
    let counts = matches!(resource, CPU | MEMORY | EPHEMERAL_STORAGE) || (wanted > 0 && resource != PODS);
    (counts && size > 0).then(|| (node.requested().get(resource).saturating_add(wanted), size))
}
