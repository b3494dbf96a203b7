//! Which set-ups to try, when there are too many to try them all. It runs nothing itself.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::space::Choice;

/// How a set-up has fared.
pub(super) struct Standing<'a> {
    pub choice: &'a Choice,
    /// How far it is from holding: 0 if it holds, and infinite if it could not run.
    pub shortfall: f64,
    pub cost: f64,
}

/// All of them if they are within `tries`. Otherwise half as many: both far corners, and others by chance.
pub(super) fn first_round(sizes: &[usize], count: Option<usize>, tries: usize, seed: u64) -> Vec<Choice> {
    if count.is_some_and(|count| count <= tries) {
        let extend = |all: Vec<Choice>, size: &usize| {
            all.iter().flat_map(|start| (0..*size).map(move |value| [&start[..], &[value]].concat())).collect()
        };
        return sizes.iter().fold(vec![Vec::new()], extend);
    }
    let (mut rng, mut seen) = (Rng::with_seed(seed), BTreeSet::new());
    let corners = [sizes.iter().map(|size| size - 1).collect(), vec![0; sizes.len()]];
    let drawn = std::iter::repeat_with(|| sizes.iter().map(|size| rng.u64(..*size as u64) as usize).collect());
    corners
        .into_iter()
        .chain(drawn)
        .filter(|choice: &Choice| seen.insert(choice.clone()))
        .take(tries.div_ceil(2))
        .collect()
}

/// What lies around the cheapest that holds, and around the nearest miss that is cheaper still.
pub(super) fn next_round(sizes: &[usize], standings: &[Standing], most: usize) -> Vec<Choice> {
    let mut seen: BTreeSet<Choice> = standings.iter().map(|it| it.choice.clone()).collect();
    let mut ranked: Vec<&Standing> = standings.iter().collect();
    ranked.sort_by(|one, other| one.shortfall.total_cmp(&other.shortfall).then(one.cost.total_cmp(&other.cost)));
    let to_beat = ranked.first().filter(|best| best.shortfall == 0.0).map_or(f64::INFINITY, |best| best.cost);
    let cheaper_misses: Vec<&Standing> =
        ranked.iter().filter(|it| it.shortfall > 0.0 && it.cost < to_beat).copied().collect();
    let mut next = Vec::new();
    // Dull gaps get only the tries that are left over.
    for takes_dull_gaps in [false, true] {
        for starts in [&ranked, &cheaper_misses] {
            let mut untried = starts.iter().map(|start| {
                let around = neighbours(sizes, start, standings, takes_dull_gaps);
                around.into_iter().filter(|choice| seen.insert(choice.clone())).collect::<Vec<_>>()
            });
            next.extend(untried.find(|choices| !choices.is_empty()).unwrap_or_default());
        }
        if !next.is_empty() {
            break;
        }
    }
    next.truncate(most);
    next
}

/// Along each axis and either way, half the way to the next that was tried or to the end, so a long axis is bisected.
/// A gap is dull if its far end is on the same side of the bounds, and no better.
fn neighbours(sizes: &[usize], start: &Standing, standings: &[Standing], takes_dull_gaps: bool) -> Vec<Choice> {
    let is_dull = |end: &Standing| {
        (end.shortfall == 0.0) == (start.shortfall == 0.0) && (end.shortfall, end.cost) >= (start.shortfall, start.cost)
    };
    let mut found = Vec::new();
    for (axis, (size, own)) in sizes.iter().zip(start.choice).enumerate() {
        let in_line = standings
            .iter()
            .filter(|it| it.choice.iter().zip(start.choice).enumerate().all(|(at, (a, b))| at == axis || a == b));
        let below = in_line.clone().filter(|it| it.choice[axis] < *own).max_by_key(|it| it.choice[axis]);
        let above = in_line.filter(|it| it.choice[axis] > *own).min_by_key(|it| it.choice[axis]);
        let gaps = [
            (below, below.map_or(0, |it| it.choice[axis] + 1)..*own),
            (above, own + 1..above.map_or(*size, |it| it.choice[axis])),
        ];
        for (_, gap) in
            gaps.into_iter().filter(|(end, gap)| !gap.is_empty() && (takes_dull_gaps || !end.is_some_and(is_dull)))
        {
            let mut choice = start.choice.clone();
            choice[axis] = (gap.start + gap.end - 1) / 2;
            found.push(choice);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost of the cheapest that holds, among those that it tries.
    fn explore(sizes: &[usize], tries: usize, seed: u64, fare: impl Fn(&Choice) -> (f64, f64)) -> f64 {
        let mut tried = first_round(sizes, Some(sizes.iter().product()), tries, seed);
        loop {
            let standing = |choice| Standing { choice, shortfall: fare(choice).0, cost: fare(choice).1 };
            let standings: Vec<Standing> = tried.iter().map(standing).collect();
            let next = next_round(sizes, &standings, tries - tried.len());
            if next.is_empty() {
                assert_eq!(BTreeSet::from_iter(&tried).len(), tries.min(sizes.iter().product()));
                return standings
                    .iter()
                    .filter(|it| it.shortfall == 0.0)
                    .map(|it| it.cost)
                    .fold(f64::INFINITY, f64::min);
            }
            tried.extend(next);
        }
    }

    #[test]
    fn a_small_space_is_tried_whole() {
        assert_eq!(first_round(&[2, 1, 2], Some(4), 4, 0), [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]]);
    }

    #[test]
    fn the_edge_of_a_long_axis_is_found_exactly() {
        for seed in 0..20 {
            let fare = |choice: &Choice| ((617.0 - choice[0] as f64).max(0.0), choice[0] as f64);
            assert_eq!(explore(&[1_000], 40, seed, fare), 617.0);
        }
    }

    /// Two pools give room, the first more cheaply, and a quota must let it be used. The best costs 20 + 2 × 10.
    #[test]
    fn a_hundred_tries_among_thousands_come_near_the_cheapest() {
        let fare = |choice: &Choice| {
            let room = (choice[0] + choice[1]).min(choice[2] * 2);
            ((30.0 - room as f64).max(0.0), (choice[0] + choice[1] * 2) as f64)
        };
        let costs: Vec<f64> = (0..20).map(|seed| explore(&[21, 21, 21], 100, seed, fare)).collect();
        assert!(costs.iter().filter(|cost| **cost == 40.0).count() >= 12, "{costs:?}");
        assert!(costs.iter().sum::<f64>() / 20.0 < 42.0, "{costs:?}");
    }
}
