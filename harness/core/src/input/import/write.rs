//! Prints the cluster file. All of the user's text passes through `scalar` or `line`.

use towtank_cloud::Provider;
use towtank_runtime::json::Value;

use super::{Imported, Settings, pool::Pool, tidy::Tidied};
use crate::text::printable;

/// How the file starts, by which it is known again.
pub(crate) const HEADING: &str = "# Written by `towtank import`";
const LONGEST_LINE: usize = 1_000;
/// YAML 1.1 reads these as something other than text.
const WORDS: [&str; 12] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];

pub(super) fn file(files: &str, Tidied { provider, settings, pools }: &Tidied) -> Imported {
    let mut notes: Vec<String> = settings.notes.iter().map(line).collect();
    let mut text = format!("{HEADING} from {}.\n", line(files));
    text.extend(notes.iter().map(|note| format!("# {note}\n")));
    text += &cloud(*provider, settings);
    if *provider == Provider::Aks && (!settings.flags.is_empty() || pools.iter().any(|it| it.limits.is_some())) {
        text += "autoscaler:\n  preset: aks\n";
        text.extend(settings.flags.iter().map(|(flag, value)| format!("  {flag}: {value}\n")));
    }
    text += "nodePools:\n";
    for it in pools {
        text.extend(it.notes.iter().map(|note| format!("  # {}\n", line(note))));
        notes.extend(it.notes.iter().map(|note| format!("pool {}: {}", it.name, line(note))));
        let start = if it.is_left_out { "  # " } else { "  " };
        text.extend(pool(it).lines().map(|row| format!("{start}{row}\n")));
    }
    Imported { text, notes }
}

pub(super) fn cloud(provider: Provider, settings: &Settings) -> String {
    let region = settings.region.iter().map(|region| format!("  region: {}\n", scalar(region)));
    format!("cloud:\n  provider: {}\n{}", format!("{provider:?}").to_lowercase(), String::from_iter(region))
}

/// As an item of a list.
pub(super) fn pool(pool: &Pool) -> String {
    let number = |number: Option<u32>| number.map(|number| number.to_string());
    let flow = |items: &[String]| {
        (!items.is_empty()).then(|| format!("[{}]", Vec::from_iter(items.iter().map(|it| scalar(it))).join(", ")))
    };
    let (least, most) = pool.limits.unzip();
    let fields = [
        ("instanceType", pool.size.as_deref().map(scalar)),
        ("tpuTopology", pool.tpu_topology.as_deref().map(scalar)),
        ("capacityType", pool.is_spot.then(|| "spot".into())),
        ("queuedProvisioning", pool.is_queued.then(|| "true".into())),
        ("count", number(pool.count.filter(|_| pool.count != least))),
        ("minCount", number(least)),
        ("maxCount", number(most)),
        ("zones", flow(&pool.zones)),
        ("maxPods", number(pool.max_pods)),
        ("diskSizeGb", number(pool.disk_gb)),
        ("without", flow(&pool.without)),
    ];
    let mut text = format!("- name: {}\n", scalar(&pool.name));
    text.extend(fields.into_iter().filter_map(|(key, value)| Some(format!("  {key}: {}\n", value?))));
    let entry = |(key, value): (&String, &String)| format!("{}: {}", scalar(key), scalar(value));
    let taints = pool.taints.iter().map(|taint| {
        let sign = if taint.value.is_empty() { "" } else { "=" };
        format!("- {}", scalar(&format!("{}{sign}{}:{}", taint.key, taint.value, taint.effect)))
    });
    let blocks: [(&str, Vec<String>); 4] = [
        ("allocatable", pool.allocatable.iter().map(|(name, amount)| entry((name, &amount.to_string()))).collect()),
        ("labels", pool.labels.iter().map(entry).collect()),
        ("lateLabels", pool.late_labels.iter().map(entry).collect()),
        ("taints", taints.collect()),
    ];
    for (key, rows) in blocks.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        text += &format!("  {key}:\n    {}\n", rows.join("\n    "));
    }
    text
}

/// Text that reads back as text, in quotes unless it is plainly a word or an amount with its unit.
pub(super) fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.ends_with(|it: char| it.is_ascii_alphanumeric())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./=:".contains(it))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
    match is_word || ["m", "s", "h", "Ki", "Mi", "Gi"].contains(&unit) {
        true => text.to_owned(),
        false => Value::from(line(text).as_str()).to_string(),
    }
}

/// Text that no reader of YAML takes for more than one line.
pub(crate) fn line(text: impl ToString) -> String {
    let text: String = text.to_string().chars().take(LONGEST_LINE).collect();
    printable(&text).replace(['\u{2028}', '\u{2029}', '\u{FEFF}', '\u{FFFE}', '\u{FFFF}'], " ")
}
