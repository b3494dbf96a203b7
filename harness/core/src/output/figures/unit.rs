//! What a figure is counted in.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Count,
    Seconds,
    Ratio,
    /// 1 is 100%.
    Share,
    Hours,
    Money,
}

impl Unit {
    /// Rounded for a table.
    pub fn show(self, value: f64) -> String {
        match self {
            // A mean over seeds need not be whole.
            Self::Count if value.fract() == 0.0 => format!("{value:.0}"),
            Self::Count | Self::Hours => format!("{value:.1}"),
            Self::Seconds if value < 0.0 => format!("-{}", brief(-value)),
            Self::Seconds => brief(value),
            Self::Ratio | Self::Money => format!("{value:.2}"),
            Self::Share => format!("{:.1}%", value * 100.0),
        }
    }

    /// With all the digits that can decide a claim.
    pub fn show_exactly(self, value: f64) -> String {
        let digits = |value: f64| format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').to_owned();
        match self {
            Self::Seconds => {
                towtank_runtime::duration::format(std::time::Duration::from_millis((value * 1e3).round() as u64))
            }
            Self::Share => format!("{}%", digits(value * 100.0)),
            _ => digits(value),
        }
    }
}

/// Its two largest units: `45s`, `12m30s`, `3h5m`, `2d4h`.
fn brief(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{}s", (seconds * 1e3).round() / 1e3);
    }
    let whole = seconds as u64;
    let (large, large_unit, small, small_unit) = match whole {
        ..3_600 => (whole / 60, 'm', whole % 60, 's'),
        3_600..86_400 => (whole / 3_600, 'h', whole / 60 % 60, 'm'),
        _ => (whole / 86_400, 'd', whole / 3_600 % 24, 'h'),
    };
    if small == 0 { format!("{large}{large_unit}") } else { format!("{large}{large_unit}{small}{small_unit}") }
}
