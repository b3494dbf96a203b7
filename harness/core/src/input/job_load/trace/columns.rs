//! What the title of a column says: which field it holds, and in what unit.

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
    Start,
    End,
    TotalGpus,
    TotalCpu,
    TotalMemory,
    GpuFraction,
    GpuType,
    Gang,
    CheckpointEvery,
    /// How the job ended. Only a format has this and the following.
    #[serde(skip)]
    State,
    /// A JSON object of the whole job's other extended resources.
    #[serde(skip)]
    Resources,
    /// A JSON object of fields of a pod's spec.
    #[serde(skip)]
    Placement,
}

/// Each field's own name, and then others for it, without case or punctuation.
const TITLES: [(Field, &str); 19] = [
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
    (Field::Start, "start starttime started startedat"),
    (Field::End, "end endtime ended endedat finish finishtime finished finishedat completiontime completedat"),
    (Field::TotalGpus, "totalGpus totalgpu gpustotal gpusperjob"),
    (Field::TotalCpu, "totalCpu totalcpus totalcores cpustotal cpusperjob"),
    (Field::TotalMemory, "totalMemory totalmem memorytotal memoryperjob"),
    (Field::GpuFraction, "gpuFraction gpushare"),
    (Field::GpuType, "gpuType gpumodel gpuspec"),
    (Field::Gang, "gang"),
    (Field::CheckpointEvery, "checkpointEvery checkpointinterval"),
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
        TITLES.get(self as usize).and_then(|(_, titles)| titles.split(' ').next()).unwrap_or_default()
    }

    /// The same amount, for a whole job.
    pub fn total(self) -> Option<Self> {
        match self {
            Self::Gpus => Some(Self::TotalGpus),
            Self::Cpu => Some(Self::TotalCpu),
            Self::Memory => Some(Self::TotalMemory),
            _ => None,
        }
    }

    /// The size of a unit that the field may be given in, in seconds, bytes or cores.
    pub fn unit(self, word: &str) -> Option<f64> {
        let units: &[(&str, f64)] = match self {
            Self::Arrival | Self::Duration | Self::Start | Self::End | Self::CheckpointEvery => &SECONDS,
            Self::Memory | Self::TotalMemory => &BYTES,
            Self::Cpu | Self::TotalCpu => &[("m milli millicores", 0.001), ("core cores", 1.0)],
            Self::GpuFraction => &[("m milli", 0.001), ("percent pct", 0.01)],
            _ => &[],
        };
        let is_meant = |words: &str| words.split(' ').any(|known| known.eq_ignore_ascii_case(word));
        units.iter().find(|(words, _)| is_meant(words)).map(|(_, size)| *size)
    }
}

/// The field that a title stands for in any trace, among those that are `open`, and its unit.
pub(super) fn usual_meaning(title: &str, open: impl Fn(Field) -> bool) -> Option<(Field, Option<f64>)> {
    let (plain, open) = (squashed(title), TITLES.iter().filter(|(field, _)| open(*field)));
    open.flat_map(|(field, titles)| titles.split(' ').map(|known| (*field, known))).find_map(|(field, known)| {
        match plain.strip_prefix(&known.to_ascii_lowercase())? {
            "" | "utc" => Some((field, None)),
            rest => Some((field, Some(field.unit(rest.strip_prefix("in").unwrap_or(rest))?))),
        }
    })
}

/// For a title that is known to hold the field.
pub(super) fn unit_in(title: &str, field: Field) -> Option<f64> {
    let mut words = title.rsplit(|character: char| !character.is_alphanumeric());
    words.find(|word| !word.is_empty()).and_then(|last| field.unit(last))
}

pub(super) fn is_same_title(one: &str, other: &str) -> bool {
    squashed(one) == squashed(other)
}

fn squashed(title: &str) -> String {
    title.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
