//! Numbers as they are written around the world.

use serde::Deserialize;

/// What may stand between groups of digits, besides the mark that is not the decimal one.
const SPACERS: [char; 6] = [' ', '\u{A0}', '\u{202F}', '\u{2009}', '\'', '’'];

/// What starts the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Mark {
    Point,
    Comma,
}

/// A cell as its number, and the word that follows.
pub(super) fn split_unit(cell: &str) -> (&str, &str) {
    let number = cell.trim_end_matches(char::is_alphabetic);
    (number.trim(), &cell[number.len()..])
}

/// The mark that this number shows its file to have.
pub(super) fn evident_mark(number: &str) -> Option<Mark> {
    match (read_with(number, Mark::Point), read_with(number, Mark::Comma)) {
        (Some(_), None) => Some(Mark::Point),
        (None, Some(_)) => Some(Mark::Comma),
        _ => None,
    }
}

/// Fails with what is wrong with it. `mark` decides only where both would do.
pub(super) fn read(number: &str, mark: Option<Mark>) -> Result<f64, String> {
    let value = match (read_with(number, Mark::Point), read_with(number, Mark::Comma), mark) {
        (None, None, _) => return Err("is not a number".to_owned()),
        (Some(value), None, _) | (Some(value), _, Some(Mark::Point)) => value,
        (None, Some(value), _) | (_, Some(value), Some(Mark::Comma)) => value,
        (Some(one), Some(other), None) if one == other => one,
        (Some(one), Some(other), None) => {
            return Err(format!("could be {one} or {other}: add `decimal: point` or `decimal: comma` to the step"));
        }
    };
    if value < 0.0 { Err("is negative".to_owned()) } else { Ok(value) }
}

fn read_with(number: &str, mark: Mark) -> Option<f64> {
    let (decimal, grouping) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let (sign, number) =
        number.strip_prefix(['-', '−']).map_or(("", number.trim_start_matches('+')), |rest| ("-", rest));
    let (number, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = number.split_once(decimal).unwrap_or((number, ""));
    let groups: Vec<&str> = whole.split(|next| next == grouping || SPACERS.contains(&next)).collect();
    let is_grouped_well = groups.len() == 1
        || (1..=3).contains(&groups[0].len()) && !whole.starts_with('0') && groups[1..].iter().all(|g| g.len() == 3);
    let whole = groups.concat();
    let are_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let value: f64 = format!("{sign}{whole}.{fraction}e{exponent}").parse().ok()?;
    (is_grouped_well && are_digits && value.is_finite()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_unless_it_could_be_two() {
        let clear = ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1'234.5", "1.2345e3", "+1234.50"];
        assert_eq!(clear.map(|number| read(number, None)), clear.map(|_| Ok(1234.5)));
        assert_eq!(read("0,125", None), Ok(0.125));
        assert_eq!([Mark::Point, Mark::Comma].map(|mark| read("1,234", Some(mark))), [Ok(1234.0), Ok(1.234)]);
        assert!(read("1,234", None).unwrap_err().starts_with("could be 1234 or 1.234"));
        for bad in ["", ".", "1,2,3", "1 2", "inf", "1e999", "0x10", "-1"] {
            assert!(read(bad, None).is_err(), "{bad}");
        }
    }
}
