//! Dates as they are written around the world.

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    tz::Offset,
};
use serde::Deserialize;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::enum_variant_names, reason = "these are the words of the file")]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::DayFirst, Self::MonthFirst, Self::YearFirst];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Moment {
    /// As if in UTC, where no zone is given.
    pub time: Timestamp,
    pub has_zone: bool,
}

/// `order` decides only for a date of numbers that does not start with a year of four digits.
pub(super) fn read(text: &str, order: DateOrder) -> Option<Moment> {
    // ISO 8601 would take 12271022 for a day in the year 1227.
    if text.bytes().all(|byte| byte.is_ascii_digit()) && !text.starts_with("20") && !text.starts_with("199") {
        return None;
    }
    if let Ok(time) = text.parse() {
        return Some(Moment { time, has_zone: true });
    }
    let (local, offset) = text.parse().ok().map(|local| (local, None)).or_else(|| read_loosely(text, order))?;
    Some(Moment { time: offset.unwrap_or(Offset::UTC).to_timestamp(local).ok()?, has_zone: offset.is_some() })
}

fn read_loosely(text: &str, order: DateOrder) -> Option<(DateTime, Option<Offset>)> {
    if is_compact(text) {
        return Some((format!("{}T{}", &text[..8], &text[8..]).parse().ok()?, None));
    }
    let text = text.to_lowercase();
    let Some(colon) = text.find(':') else { return Some((date(&text, order)?.into(), None)) };
    let before = text[..colon].trim_end_matches(|next: char| next.is_ascii_digit());
    let clock = &text[before.len()..];
    let (clock, after) = clock.split_at(clock.find(|next| !"0123456789:.,".contains(next)).unwrap_or(clock.len()));

    let (mut day, mut half, mut offset) = (before.to_owned(), None, None);
    for word in after.split_whitespace() {
        match word.replace('.', "").as_str() {
            "am" => half = Some(0),
            "pm" => half = Some(12),
            "z" | "utc" | "gmt" => offset = offset.or(Some(Offset::UTC)),
            zone if zone.contains('+') || zone.trim_start_matches(char::is_alphabetic).starts_with('-') => {
                offset = Some(zone_offset(zone.trim_start_matches("utc").trim_start_matches("gmt"))?);
            }
            // Go writes a zone's name after its offset.
            name if offset.is_some() && name.chars().all(char::is_alphabetic) => {}
            _ => day = format!("{day} {word}"),
        }
    }
    let (hour, rest) = clock.trim_end_matches(',').split_once(':')?;
    let hour = match (hour.parse::<u8>().ok()?, half) {
        (hour, None) => hour,
        (hour @ 1..=12, Some(half)) => hour % 12 + half,
        _ => return None,
    };
    let time: Time = format!("{hour:02}:{rest}").parse().ok()?;
    Some((date(&day, order)?.to_datetime(time), offset))
}

/// `20260302140500`. As a Unix time of any unit it would be far from this century.
fn is_compact(text: &str) -> bool {
    matches!(text.len(), 12 | 14) && text.starts_with("20") && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The orders that a date could be in, if nobody says.
pub(super) fn usual_orders(text: &str) -> &'static [DateOrder] {
    let day = text.split([' ', 'T']).next().unwrap_or_default();
    // Nobody writes the month first with points, and only with hyphens is a short year often first.
    if day.contains('.') {
        &[DateOrder::DayFirst]
    } else if day.contains('-') {
        &DateOrder::ALL
    } else {
        &[DateOrder::DayFirst, DateOrder::MonthFirst]
    }
}

/// `+2`, `+0200` or `-03:30`.
fn zone_offset(zone: &str) -> Option<Offset> {
    let (sign, digits) =
        zone.strip_prefix('-').map(|rest| (-1, rest)).or(zone.strip_prefix('+').map(|rest| (1, rest)))?;
    let digits = digits.replace(':', "");
    let number = i32::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
    Offset::from_seconds(sign * minutes * 60).ok()
}

fn date(text: &str, order: DateOrder) -> Option<Date> {
    let mut named_month = None;
    for word in text.split(|next: char| !next.is_alphabetic()).filter(|word| !word.is_empty()) {
        let starts = |name: &&str| word.len() >= 3 && name.starts_with(word);
        let is_filler = ["t", "at", "of", "st", "nd", "rd", "th", "年", "月", "日"].contains(&word);
        if !is_filler && !WEEKDAYS.iter().any(starts) {
            named_month = Some(MONTHS.iter().position(starts)? as i8 + 1);
        }
    }
    let numbers: Vec<&str> = text.split(|next: char| !next.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    let (year, month, day) = match (&numbers[..], named_month) {
        (&[year, day], Some(month)) if year.len() == 4 => (year, month, day),
        (&[day, year], Some(month)) => (year, month, day),
        (&[year, month, day], None) if year.len() == 4 => (year, month.parse().ok()?, day),
        (&[year, month, day], None) if order == DateOrder::YearFirst => (year, month.parse().ok()?, day),
        (&[day, month, year], None) if order == DateOrder::DayFirst => (year, month.parse().ok()?, day),
        (&[month, day, year], None) => (year, month.parse().ok()?, day),
        _ => return None,
    };
    let century = match year.len() {
        2 => 2000,
        4 => 0,
        _ => return None,
    };
    Date::new(century + year.parse::<i16>().ok()?, month, day.parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_has_many_spellings() {
        let spellings = [
            "2026-03-02T14:05:00Z",
            "2026-03-02 14:05",
            "2026-03-02 16:05:00 +0200 EET",
            "2026-03-02 14:05:00.000 UTC",
            "2026/3/2 14:05",
            "20260302T140500Z",
            "03.02.2026 14:05:00",
            "20260302140500",
            "202603021405",
            "3/2/2026 2:05 PM",
            "3/2/26, 2:05pm",
            "2-Mar-26 14:05",
            "March 2nd, 2026 at 2:05 p.m.",
            "Mon, 02 Mar 2026 09:05:00 -0500",
            "Mon Mar  2 14:05:00 UTC 2026",
        ];
        for text in spellings {
            let time = read(text, DateOrder::MonthFirst).map(|moment| moment.time.to_string());
            assert_eq!(time.as_deref(), Some(spellings[0]), "{text}");
        }
        for text in ["2026-02-30 10:00", "2026-03-02 25:00", "2026-03-02 14:05 CET", "3/2/2026 14:05 PM", "14:05", "5"]
        {
            assert_eq!(read(text, DateOrder::MonthFirst), None, "{text}");
        }
    }
}
