//! The grammar of a CronJob's schedule, with the complaints of upstream's parser.

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// The lowest and highest value of each field, and the names for its values.
const FIELDS: [(u32, u32, &[&str]); 5] = [(0, 59, &[]), (0, 23, &[]), (1, 31, &[]), (1, 12, &MONTHS), (0, 6, &DAYS)];

pub fn check(schedule: &str) -> Result<(), String> {
    let has_zone = schedule.starts_with("TZ=") || schedule.starts_with("CRON_TZ=");
    let schedule = if has_zone { schedule.split_once(' ').unwrap_or_default().1.trim() } else { schedule };
    if let Some(interval) = schedule.strip_prefix("@every ") {
        let parsed = towtank_machinery::duration::parse(interval);
        return parsed
            .map(drop)
            .map_err(|_| format!("failed to parse duration {schedule}: time: invalid duration {interval:?}"));
    }
    if let Some(descriptor) = schedule.strip_prefix('@') {
        let known =
            matches!(descriptor, "yearly" | "annually" | "monthly" | "weekly" | "daily" | "midnight" | "hourly");
        return if known { Ok(()) } else { Err(format!("unrecognized descriptor: {schedule}")) };
    }
    let fields: Vec<&str> = schedule.split_whitespace().collect();
    if fields.len() != FIELDS.len() {
        return Err(format!("expected exactly 5 fields, found {}: [{}]", fields.len(), fields.join(" ")));
    }
    let mut ranges =
        fields.iter().zip(FIELDS).flat_map(|(field, bounds)| field.split(',').map(move |range| (range, bounds)));
    ranges.try_for_each(|(text, bounds)| if text.is_empty() { Ok(()) } else { range(text, bounds) })
}

fn range(text: &str, (lowest, highest, names): (u32, u32, &[&str])) -> Result<(), String> {
    let number = |text: &str| {
        let syntax = |_| format!("failed to parse int from {text}: strconv.Atoi: parsing {text:?}: invalid syntax");
        text.parse::<u32>().map_err(syntax)
    };
    let value = |text: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(text));
        named.map_or_else(|| number(text), |index| Ok(lowest + index as u32))
    };
    let (span, step) = text.split_once('/').unwrap_or((text, "1"));
    let (start, end) = match *span.split('-').collect::<Vec<_>>() {
        ["*" | "?", ..] => (lowest, highest),
        [only] => (value(only)?, if text.contains('/') { highest } else { value(only)? }),
        [start, end] => (value(start)?, value(end)?),
        _ => return Err(format!("too many hyphens: {text}")),
    };
    if step.contains('/') {
        return Err(format!("too many slashes: {text}"));
    }
    match number(step)? {
        _ if start < lowest => Err(format!("beginning of range ({start}) below minimum ({lowest}): {text}")),
        _ if end > highest => Err(format!("end of range ({end}) above maximum ({highest}): {text}")),
        _ if start > end => Err(format!("beginning of range ({start}) beyond end of range ({end}): {text}")),
        0 => Err(format!("step of range should be a positive number: {text}")),
        _ => Ok(()),
    }
}
