//! What a scaler makes of a queue: which messages count, the cap that partitions set, and when it is active.
//!
//! Upstream: `GetMetricsAndActivity` of each file in `pkg/scalers`, and `getTotalLag` in `kafka_scaler.go`.

use std::collections::BTreeSet;

use towtank_metrics::{MOST_PARTITIONS, QueueState};

use super::parameters::Parameters;

/// The most messages that a peek at an Azure Storage queue shows.
const PEEKED: f64 = 32.0;

pub struct Gauge {
    pub activation: Activation,
    pub in_flight: InFlight,
    pub partitioning: Option<Partitioning>,
    /// What is measured in place of a queue's length.
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug)]
pub enum Activation {
    Above(f64),
    From(f64),
    Always,
}

#[derive(Clone, Copy)]
pub enum InFlight {
    Ignored,
    Counted,
    /// Counted only once more messages wait than a peek shows.
    BeyondPeek,
}

#[derive(Clone, Copy)]
pub enum Rate {
    Published,
    Delivered,
    Ratio,
    TimeToEmpty,
}

/// How several queues make one value.
#[derive(Clone, Copy)]
pub enum Operation {
    Sum,
    Max,
    Average,
}

pub struct Partitioning {
    /// The partitions that count, or empty for all.
    only: BTreeSet<u32>,
    is_capped: bool,
    /// Whether the replicas must divide the partitions.
    is_even: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Measurement {
    /// What the HPA is told.
    pub value: f64,
    /// The value before any cap.
    pub found: f64,
    pub is_active: bool,
    /// A queue's messages that are in flight, and whether the value counts them.
    pub in_flight: Option<(f64, bool)>,
    /// How many there are, where they bear on the value.
    pub partitions: Option<u32>,
}

impl Gauge {
    pub fn above(activation: f64) -> Self {
        Self { activation: Activation::Above(activation), in_flight: InFlight::Ignored, partitioning: None, rate: None }
    }

    pub fn measure(&self, value: f64) -> Measurement {
        let is_active = match self.activation {
            Activation::Above(limit) => value > limit,
            Activation::From(limit) => value >= limit,
            Activation::Always => true,
        };
        Measurement { value, found: value, is_active, ..Measurement::default() }
    }

    pub fn measure_queue(&self, queue: &QueueState) -> Measurement {
        let messages = match self.in_flight {
            InFlight::Ignored => queue.waiting,
            InFlight::BeyondPeek if queue.waiting < PEEKED => queue.waiting,
            _ => queue.waiting + queue.in_flight,
        };
        let (Some(rate), Activation::Above(activation)) = (self.rate, self.activation) else {
            let in_flight = (queue.in_flight > 0.0).then_some((queue.in_flight, messages > queue.waiting));
            return Measurement { in_flight, ..self.measure(messages) };
        };
        let (published, delivered) = (queue.arriving, queue.leaving);
        let (value, wakes) = match rate {
            Rate::Published => (published, messages > activation),
            Rate::Delivered => (delivered, false),
            Rate::Ratio if published == 0.0 => (0.0, false),
            Rate::Ratio | Rate::TimeToEmpty if delivered == 0.0 => (activation, true),
            Rate::Ratio => (published / delivered, false),
            Rate::TimeToEmpty => ((published - delivered + messages) / delivered, false),
        };
        Measurement { value, found: value, is_active: wakes || value > activation, ..Measurement::default() }
    }

    /// `partitions` is told whether an unknown count would matter. A lag is spread evenly over them.
    pub fn cap(&self, whole: Measurement, threshold: f64, partitions: impl FnOnce(bool) -> Option<u32>) -> Measurement {
        let Some(Partitioning { only, is_capped, is_even }) = &self.partitioning else { return whole };
        let (mut lag, limited) = (whole.value, u32::try_from(only.len()).ok().filter(|count| *count > 0));
        let count = match (partitions(limited.is_none() && lag > threshold), limited) {
            (Some(all), Some(_)) => {
                let count = only.range(..all).count() as u32;
                lag = (lag * f64::from(count) / f64::from(all)).ceil();
                count
            }
            (Some(count), None) | (None, Some(count)) => count,
            (None, None) => return whole,
        };
        let mut value = lag;
        if *is_even {
            let enough = (1..=count).find(|share| count.is_multiple_of(*share) && f64::from(*share) * threshold >= lag);
            value = f64::from(enough.unwrap_or(count)) * threshold;
        }
        // Upstream divides whole numbers, so a lag just past the cap asks for one replica more.
        if *is_capped && (value / threshold).floor() > f64::from(count) {
            value = f64::from(count) * threshold;
        }
        Measurement { value, partitions: Some(count), ..self.measure(lag) }
    }
}

impl Operation {
    pub fn of(parameters: &Parameters<'_>, default: &str) -> Result<Self, String> {
        match parameters.text("operation").unwrap_or(default) {
            "sum" => Ok(Self::Sum),
            "max" => Ok(Self::Max),
            "avg" => Ok(Self::Average),
            other => Err(format!("parameter \"operation\" value {other:?} must be one of [sum max avg]")),
        }
    }

    pub fn combine(self, values: &[f64]) -> f64 {
        let sum = values.iter().fold(0.0, |sum, value| sum + value);
        match self {
            Self::Sum => sum,
            Self::Max => values.iter().copied().fold(0.0, f64::max),
            Self::Average => (sum / values.len().max(1) as f64).floor(),
        }
    }
}

impl Partitioning {
    pub fn capped() -> Self {
        Self { only: BTreeSet::new(), is_capped: true, is_even: false }
    }

    /// `None` if partitions make no difference.
    pub fn of_kafka(parameters: &Parameters<'_>) -> Result<Option<Self>, String> {
        let mut only = BTreeSet::new();
        let limitation = parameters.text("partitionLimitation").filter(|_| parameters.anywhere("topic").is_some());
        for part in limitation.into_iter().flat_map(|list| list.split(',')) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (Ok(first), Ok(last)) = (first.trim().parse::<u32>(), last.trim().parse::<u32>()) else {
                return Err(format!("error parsing in partitionLimitation: {part:?} is not a number or a range"));
            };
            only.extend(first..=last.min(MOST_PARTITIONS));
        }
        if parameters.flag("excludePersistentLag", false)? {
            parameters.not_modelled("excludePersistentLag");
        }
        let is_capped = !parameters.flag("allowIdleConsumers", false)?;
        let is_even = parameters.flag("ensureEvenDistributionOfPartitions", false)?;
        Ok((is_capped || is_even || !only.is_empty()).then_some(Self { only, is_capped, is_even }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_cap_share_and_round_a_lag() {
        let told = |lag: f64, only: &[u32], is_even: bool| {
            let partitioning = Some(Partitioning { only: only.iter().copied().collect(), is_capped: true, is_even });
            let gauge = Gauge { partitioning, ..Gauge::above(0.0) };
            let measured = gauge.cap(gauge.measure(lag), 10.0, |_| Some(6));
            (measured.value, measured.is_active)
        };
        assert_eq!([69.0, 70.0].map(|lag| told(lag, &[], false).0), [69.0, 60.0]);
        assert_eq!([30.0, 600.0].map(|lag| told(lag, &[0, 1, 9], false).0), [10.0, 20.0]);
        assert_eq!([0.0, 31.0].map(|lag| told(lag, &[], true)), [(10.0, false), (60.0, true)]);
    }

    #[test]
    fn each_gauge_reads_its_own_value_from_one_queue() {
        let queue = QueueState { waiting: 20.0, in_flight: 4.0, arriving: 6.0, leaving: 2.0 };
        let read = |in_flight, rate| Gauge { in_flight, rate, ..Gauge::above(0.0) }.measure_queue(&queue).value;
        let lengths = [InFlight::Ignored, InFlight::Counted, InFlight::BeyondPeek].map(|which| read(which, None));
        assert_eq!(lengths, [20.0, 24.0, 20.0]);
        let rates = [Rate::Published, Rate::Delivered, Rate::Ratio, Rate::TimeToEmpty];
        assert_eq!(rates.map(|rate| read(InFlight::Counted, Some(rate))), [6.0, 2.0, 3.0, 14.0]);
    }
}
