//! The first few of many things, so that an answer stays short.

use std::fmt;

pub const MOST_NAMED: usize = 3;

/// It prints as `a, b, c and 4 more`.
#[derive(Clone, Debug, PartialEq)]
pub struct Few<T> {
    pub named: Vec<T>,
    more: usize,
}

impl<T> Few<T> {
    /// Only those that are kept are given a name.
    pub fn of<I>(all: impl IntoIterator<Item = I>, name: impl Fn(I) -> T) -> Self {
        let mut few = Self::default();
        all.into_iter().for_each(|item| few.add(|| name(item)));
        few
    }

    pub fn add(&mut self, name: impl FnOnce() -> T) {
        if self.named.len() < MOST_NAMED {
            self.named.push(name());
        } else {
            self.more += 1;
        }
    }

    pub fn len(&self) -> usize {
        self.named.len() + self.more
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    /// The word that agrees with their number.
    pub fn word(&self, one: &'static str, several: &'static str) -> &'static str {
        if self.len() == 1 { one } else { several }
    }
}

impl<T> Default for Few<T> {
    fn default() -> Self {
        Self { named: Vec::new(), more: 0 }
    }
}

impl<T: fmt::Display> fmt::Display for Few<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let more = (self.more > 0).then(|| format!("{} more", self.more));
        let parts: Vec<_> = self.named.iter().map(T::to_string).chain(more).collect();
        match parts.split_last() {
            Some((last, [])) => f.write_str(last),
            Some((last, others)) => write!(f, "{} and {last}", others.join(", ")),
            None => Ok(()),
        }
    }
}

/// Things by what they have in common, in the order in which each group was met.
pub struct Groups<K, T>(pub Vec<(K, Few<T>)>);

impl<K: PartialEq + Clone, T> Groups<K, T> {
    pub fn add(&mut self, key: &K, name: impl FnOnce() -> T) {
        // Alike things tend to come together.
        let index = self.0.iter().rposition(|(known, _)| known == key).unwrap_or_else(|| {
            self.0.push((key.clone(), Few::default()));
            self.0.len() - 1
        });
        self.0[index].1.add(name);
    }
}
