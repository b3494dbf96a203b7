//! A set of instance types, as one bit for each position in the catalogue.

#[derive(Clone, Debug, PartialEq)]
pub struct TypeSet(Vec<u64>);

impl TypeSet {
    pub fn none(catalogue_size: usize) -> Self {
        Self(vec![0; catalogue_size.div_ceil(64)])
    }

    pub fn emptied(&self) -> Self {
        Self(vec![0; self.0.len()])
    }

    pub fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    pub fn remove(&mut self, index: usize) {
        self.0[index / 64] &= !(1 << (index % 64));
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] & (1 << (index % 64)) != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(position, &word)| {
            let nonzero = |word: u64| (word != 0).then_some(word);
            let without_lowest_bits = std::iter::successors(nonzero(word), move |rest| nonzero(rest & (rest - 1)));
            without_lowest_bits.map(move |rest| position * 64 + rest.trailing_zeros() as usize)
        })
    }

    pub fn filtered(&self, keep: impl Fn(usize) -> bool) -> Self {
        let mut kept = self.emptied();
        self.iter().filter(|index| keep(*index)).for_each(|index| kept.insert(index));
        kept
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub fn unite(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(word, other)| word & other != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_on_either_side_of_a_word_boundary_are_kept_apart() {
        let mut set = TypeSet::none(130);
        [0, 63, 64, 129].into_iter().for_each(|index| set.insert(index));
        let odd = set.filtered(|index| index % 2 == 1);
        assert_eq!(odd.iter().collect::<Vec<_>>(), [63, 129]);
        assert_eq!(set.len(), 4);
    }
}
