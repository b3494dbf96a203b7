//! Timestamps as the API writes them. Objects are full of these, and jiff's general parser and printer are large.

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::json::Text;

const LAYOUT: [u8; 20] = *b"0000-00-00T00:00:00Z";
/// Where each pair of digits starts.
const PAIRS: [usize; 7] = [0, 2, 5, 8, 11, 14, 17];

pub fn parse(text: &str) -> Result<Timestamp, jiff::Error> {
    parse_usual(text).map_or_else(|| text.parse(), Ok)
}

fn parse_usual(text: &str) -> Option<Timestamp> {
    let bytes: &[u8; 20] = text.as_bytes().try_into().ok()?;
    let fits = |(byte, model): (&u8, u8)| if model == b'0' { byte.is_ascii_digit() } else { *byte == model };
    bytes.iter().zip(LAYOUT).all(fits).then_some(())?;
    let [century, year, month, day, hour, minute, second] =
        PAIRS.map(|at| ((bytes[at] - b'0') * 10 + (bytes[at + 1] - b'0')).cast_signed());
    let year = i16::from(century) * 100 + i16::from(year);
    Offset::UTC.to_timestamp(DateTime::new(year, month, day, hour, minute, second, 0).ok()?).ok()
}

/// What `to_string` gives.
pub fn format(time: Timestamp) -> Text {
    let civil = Offset::UTC.to_datetime(time);
    if civil.year() < 0 || civil.subsec_nanosecond() != 0 {
        return time.to_string().into();
    }
    let (century, year) = ((civil.year() / 100) as i8, (civil.year() % 100) as i8);
    let pairs = [century, year, civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
    let mut bytes = LAYOUT;
    for (at, pair) in PAIRS.into_iter().zip(pairs.map(i8::cast_unsigned)) {
        bytes[at] += pair / 10;
        bytes[at + 1] += pair % 10;
    }
    Text::new_inline(str::from_utf8(&bytes).unwrap_or_default())
}

/// For `#[serde(with)]` on an `Option<Timestamp>`.
pub mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
        time.map(format).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
        Option::<Text>::deserialize(deserializer)?.map(|text| parse(&text).map_err(Error::custom)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_jiff() {
        let (first, last) = (Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
        for (step, second) in (first..last).step_by(300_000_007).enumerate() {
            let time = Timestamp::new(second, if step % 9 == 0 { 5_000 } else { 0 }).unwrap();
            assert_eq!((format(time), parse(&time.to_string()).unwrap()), (time.to_string().into(), time));
        }
        let odd = ["2025-02-29T00:00:00Z", "2016-12-31T23:59:60Z", "9999-12-31T23:59:59Z", "2025-01-01T24:00:00Z"];
        for text in odd.into_iter().chain(["2025-01-01t00:00:00z", "2025-01-0aT00:00:00Z", "2025-01-01T00:00:éZ", ""])
        {
            assert_eq!(parse(text).ok(), text.parse().ok(), "{text}");
        }
    }
}
