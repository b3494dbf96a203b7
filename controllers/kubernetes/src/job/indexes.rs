//! Sets of completion indexes, written as `1-3,5`.

use std::{fmt, ops::RangeInclusive};

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub struct Indexes(Vec<RangeInclusive<i32>>);

impl Indexes {
    /// What is malformed, or not below `completions`, is left out.
    pub fn parse(text: &str, completions: i32) -> Self {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse::<i32>().ok()?.min(completions - 1))
        };
        Self::merged(text.split(',').filter_map(range).filter(|range| !range.is_empty()).collect())
    }

    pub fn with(self, more: impl Iterator<Item = i32>) -> Self {
        Self::merged(self.0.into_iter().chain(more.map(|index| index..=index)).collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::merged([&self.0[..], &other.0[..]].concat())
    }

    pub fn count(&self) -> i32 {
        self.0.iter().map(|range| range.end() - range.start() + 1).sum()
    }

    pub fn shared_with(&self, other: &Self) -> i32 {
        self.count() - (self.union(other).count() - other.count())
    }

    pub fn contains(&self, index: i32) -> bool {
        self.0.get(self.0.partition_point(|range| *range.end() < index)).is_some_and(|range| range.contains(&index))
    }

    /// The indexes below `completions` that it lacks, the lowest first.
    pub fn missing(&self, completions: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end() + 1));
        let ends = self.0.iter().map(|range| *range.start()).chain([completions]);
        starts.zip(ends).flat_map(|(start, end)| start..end)
    }

    fn merged(mut ranges: Vec<RangeInclusive<i32>>) -> Self {
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end() + 1;
            if touches {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            touches
        });
        Self(ranges)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = self.0.iter().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) if first + 1 == *last => format!("{first},{last}"),
            (first, last) => format!("{first}-{last}"),
        });
        f.write_str(&written.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_in_a_row_make_a_range() {
        let pair = Indexes::parse("1,2,x,9-20", 6);
        assert_eq!(pair.to_string(), "1,2");
        let more = pair.with([5, 3, 2].into_iter());
        assert_eq!((more.to_string(), more.count()), ("1-3,5".into(), 4));
        assert_eq!(more.missing(7).collect::<Vec<_>>(), [0, 4, 6]);
        assert_eq!(more.shared_with(&Indexes::parse("3-5", 6)), 2);
    }
}
