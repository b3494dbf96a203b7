//! A Go program's flags, of which we know only some.

use std::{collections::BTreeMap, ffi::OsString, str::FromStr};

use crate::error::{Error, Result};

/// Each flag that has not been taken yet, with every value that it was given.
pub(super) struct Arguments(BTreeMap<String, Vec<String>>);

impl Arguments {
    /// Reads `--name=value`, `--name value` and `--name`, which is true.
    pub fn parse(words: impl Iterator<Item = OsString>) -> Result<Self> {
        let text = |word: OsString| word.into_string().map_err(|word| Error::input(format!("{word:?} is not UTF-8")));
        let words: Vec<String> = words.map(text).collect::<Result<_>>()?;
        // envtest's old templates leave empty words.
        let mut words = words.into_iter().filter(|word| !word.is_empty()).peekable();
        let mut flags = BTreeMap::<_, Vec<_>>::new();
        while let Some(word) = words.next() {
            let flag = word.strip_prefix('-').ok_or_else(|| Error::input(format!("`{word}` is not a flag")))?;
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or_else(|| "true".into())),
            };
            flags.entry(name.trim_start_matches('-').replace('_', "-")).or_default().push(value);
        }
        Ok(Self(flags))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The last value counts.
    pub fn take<T: FromStr<Err: std::fmt::Display>>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.remove(name).and_then(|mut values| values.pop()).filter(|value| !value.is_empty());
        value.map(|value| value.parse().map_err(|why| invalid(name, &value, why))).transpose()
    }

    /// All values count, and each may list several.
    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        let values = self.0.remove(name).unwrap_or_default();
        values.iter().flat_map(|value| value.split(',')).filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    pub fn into_rest(self) -> impl Iterator<Item = (String, Vec<String>)> {
        self.0.into_iter()
    }
}

pub(super) fn invalid(name: &str, value: &str, why: impl std::fmt::Display) -> Error {
    Error::input(format!("invalid argument {value:?} for --{name}: {why}"))
}

pub(super) fn required(name: &str) -> Error {
    Error::input(format!("--{name} is required")).help("this program is for controller-runtime's envtest to start")
}
