//! Where a cluster runs: the fake, or a real control plane.

use std::{collections::BTreeMap, path::PathBuf};

use crate::error::{Error, Result};

/// Each target, with the options that it takes.
const TARGETS: [(&str, &[&str]); 5] = [
    ("fake", &[]),
    ("local", &["preload"]),
    ("container", &["image", "preload"]),
    ("kind", &["image", "name", "keep", "reuse", "callback", "listen"]),
    ("kubeconfig", &["path", "context", "allow-workloads", "callback", "listen"]),
];
const SWITCHES: [&str; 3] = ["keep", "reuse", "allow-workloads"];

/// Written `NAME` or `NAME:OPTION=VALUE,SWITCH`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub name: &'static str,
    options: BTreeMap<&'static str, String>,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let (written, options) = text.split_once(':').unwrap_or((text, ""));
        let Some((name, known)) = TARGETS.into_iter().find(|(name, _)| *name == written) else {
            let names = TARGETS.map(|(name, _)| name);
            let error = Error::input(format!("there is no target `{written}`"));
            return Err(error.help(format!("the targets are: {}", names.join(", "))).suggest(written, names));
        };
        let mut target = Self { name, options: BTreeMap::new() };
        for option in options.split(',').filter(|option| !option.is_empty()) {
            let (written, value) = option.split_once('=').unwrap_or((option, ""));
            let Some(key) = known.iter().find(|key| **key == written) else {
                let error = Error::input(format!("the target `{name}` has no option `{written}`"));
                return Err(error.help(format!("its options are: [{}]", known.join(", "))));
            };
            if SWITCHES.contains(key) != value.is_empty() {
                let usage = if value.is_empty() { "needs a value" } else { "takes no value" };
                return Err(Error::input(format!("the option `{key}` {usage}")));
            }
            target.options.insert(key, value.to_owned());
        }
        match name {
            "kubeconfig" if target.option("path").is_none() || target.option("context").is_none() => {
                let error = Error::input(
                    "the target `kubeconfig` needs a file and a context, as it never takes the current one",
                );
                Err(error.help("write kubeconfig:path=FILE,context=NAME"))
            }
            "kind" if target.option("reuse").is_some() && target.option("name").is_none() => {
                Err(Error::input("`reuse` needs the cluster's name").help("write kind:reuse,name=NAME"))
            }
            _ => Ok(target),
        }
    }

    pub fn is_fake(&self) -> bool {
        self.name == "fake"
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }
}

/// Where the real Kueue comes from, when it is tested in place of ours.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Upstream {
    Running,
    Manifest(String),
    Chart { reference: String, version: Option<String> },
    Program(PathBuf),
}

impl Upstream {
    pub fn parse(text: &str) -> Result<Self> {
        let (system, source) = text.split_once(':').unwrap_or((text, ""));
        match (system, source.split_once('=')) {
            ("kueue", None) if source.is_empty() => Ok(Self::Running),
            ("kueue", Some(("manifest", place))) => Ok(Self::Manifest(place.to_owned())),
            ("kueue", Some(("program", path))) => Ok(Self::Program(path.into())),
            ("kueue", Some(("chart", chart))) => {
                let (reference, version) =
                    chart.split_once(",version=").map_or((chart, None), |(chart, version)| (chart, Some(version)));
                Ok(Self::Chart { reference: reference.to_owned(), version: version.map(str::to_owned) })
            }
            _ => Err(Error::input(format!("`{text}` names no upstream"))
                .help("write kueue, kueue:manifest=FILE_OR_URL, kueue:chart=CHART[,version=V] or kueue:program=FILE")),
        }
    }
}

/// The setting from code or flags, or else from the environment.
pub(crate) fn setting<T: Clone>(given: Option<&T>, variable: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let from_environment = || std::env::var(variable).ok().filter(|text| !text.is_empty());
    let read = |text: String| parse(&text).map_err(|error| error.notes([format!("{variable} is {text:?}")]));
    given.cloned().map(Ok).or_else(|| from_environment().map(read)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_follow_the_name() {
        let target = Target::parse("kind:image=kindest/node:v1.34.0,keep").unwrap();
        assert_eq!(
            (target.name, target.option("image"), target.option("keep")),
            ("kind", Some("kindest/node:v1.34.0"), Some(""))
        );
    }

    #[test]
    fn a_cluster_is_never_guessed() {
        for text in ["kubeconfig", "kubeconfig:path=config", "kind:reuse", "kind:keep=false", "kinf", "local:image=x"] {
            assert!(Target::parse(text).is_err(), "{text}");
        }
    }
}
