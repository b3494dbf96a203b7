//! What the title of a column says: which field it holds, and in what unit.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Field {
    Arrival,
    Duration,
    Name,
    Namespace,
    Queue,
    Priority,
    Pods,
    Gpus,
    Cpu,
    Memory,
}

/// Each field's own name, and then others for it, without case or punctuation.
const TITLES: [(Field, &str); 10] = [
    (Field::Arrival, "arrival arrivaltime submit submitted submittime submittedat submissiontime created createdat"),
    (Field::Duration, "duration runtime elapsed"),
    (Field::Name, "name job jobname jobid id"),
    (Field::Namespace, "namespace"),
    (Field::Queue, "queue queuename localqueue"),
    (Field::Priority, "priority priorityclass"),
    (Field::Pods, "pods replicas workers parallelism"),
    (Field::Gpus, "gpus gpu numgpus gpusperpod"),
    (Field::Cpu, "cpu cpus cores"),
    (Field::Memory, "memory mem"),
];

const SECONDS: [(&str, f64); 5] = [
    ("ms millis milliseconds", 0.001),
    ("s sec secs second seconds", 1.0),
    ("m min mins minute minutes", 60.0),
    ("h hr hrs hour hours", 3_600.0),
    ("d day days", 86_400.0),
];

const BYTES: [(&str, f64); 9] = [
    ("b bytes", 1.0),
    ("k kb", 1e3),
    ("m mb", 1e6),
    ("g gb", 1e9),
    ("t tb", 1e12),
    ("ki kib", 1_024.0),
    ("mi mib", 1_048_576.0),
    ("gi gib", 1_073_741_824.0),
    ("ti tib", 1_099_511_627_776.0),
];

impl Field {
    pub fn name(self) -> &'static str {
        TITLES[self as usize].1.split(' ').next().unwrap_or_default()
    }

    /// The size of a unit that the field may be given in, in seconds, bytes or cores.
    pub fn unit(self, word: &str) -> Option<f64> {
        let units: &[(&str, f64)] = match self {
            Self::Arrival | Self::Duration => &SECONDS,
            Self::Memory => &BYTES,
            Self::Cpu => &[("m milli millicores", 0.001), ("core cores", 1.0)],
            _ => &[],
        };
        let is_meant = |words: &str| words.split(' ').any(|known| known.eq_ignore_ascii_case(word));
        units.iter().find(|(words, _)| is_meant(words)).map(|(_, size)| *size)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub field: Field,
    pub title: String,
    pub unit: Option<f64>,
}

impl Column {
    /// `chosen` has the titles that the user gave for fields, which then have no other.
    pub fn titled(title: &str, chosen: &BTreeMap<Field, String>) -> Option<Self> {
        let (column, plain) = (|field, unit| Self { field, title: title.to_owned(), unit }, squashed(title));
        if let Some((field, _)) = chosen.iter().find(|(_, wanted)| is_same_title(wanted, title)) {
            let mut words = title.rsplit(|character: char| !character.is_alphanumeric());
            return Some(column(*field, words.find(|word| !word.is_empty()).and_then(|last| field.unit(last))));
        }
        let open = TITLES.iter().filter(|(field, _)| !chosen.contains_key(field));
        open.flat_map(|(field, titles)| titles.split(' ').map(|known| (*field, known))).find_map(|(field, known)| {
            match plain.strip_prefix(known)? {
                "" | "utc" => Some(column(field, None)),
                rest => Some(column(field, Some(field.unit(rest.strip_prefix("in").unwrap_or(rest))?))),
            }
        })
    }
}

pub(super) fn is_same_title(one: &str, other: &str) -> bool {
    squashed(one) == squashed(other)
}

fn squashed(title: &str) -> String {
    title.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
