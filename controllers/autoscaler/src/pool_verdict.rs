//! What has become of a pool's last increase. Times are those of loops, counted from the start of the run.

use std::time::Duration;

use towtank_cloud::pool_reference;
use towtank_runtime::{
    GoDuration,
    duration::format,
    journal::{Blamed, Reason},
};

use crate::happening::Purpose;

pub(crate) fn blame_pool(name: &str) -> Blamed {
    let pool = pool_reference(name);
    Blamed { kind: (*pool.resource.kind).into(), key: pool.key }
}

/// The nodes of a pool that the autoscaler counts on.
#[derive(Debug, PartialEq)]
pub(crate) struct Upcoming {
    pub pool: String,
    pub provision_time: GoDuration,
    pub unregistered: Option<Awaited>,
    /// Those that have joined, and are not Ready.
    pub starting: Option<Awaited>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Awaited {
    /// The one that is given up first, and when.
    pub node: String,
    pub given_up: Duration,
    pub others: usize,
}

impl Upcoming {
    pub fn workings(&self) -> Vec<String> {
        let describe = |Awaited { node, given_up, others }: &Awaited, state: &str, rule: &str| {
            let others = if *others > 0 { format!(", like {others} more") } else { String::new() };
            format!(
                "{node} of pool {} {state}{others}; the autoscaler counts on it, and tries no other pool for the pod, \
                 until it gives up on it at {} ({rule})",
                self.pool,
                format(*given_up)
            )
        };
        let rule = format!("max-node-provision-time is {}", self.provision_time);
        let unregistered = self.unregistered.iter().map(|it| describe(it, "has not joined", &rule));
        let starting =
            self.starting.iter().map(|it| describe(it, "has joined but is not ready", "15m after it joined"));
        unregistered.chain(starting).collect()
    }
}

#[derive(Debug)]
pub(crate) enum PoolVerdict {
    Grew {
        at: Duration,
        from: u32,
        to: u32,
        purpose: Purpose,
        /// If several pools could help.
        expander: Option<&'static str>,
        /// The pools that could not grow at all.
        skipped: Vec<(String, Skipped)>,
    },
    BacksOff {
        at: Duration,
        until: Duration,
        message: String,
    },
}

#[derive(Debug)]
pub(crate) enum Skipped {
    Backoff { until: Duration, message: String },
    MaxLimitReached,
}

impl Reason for PoolVerdict {
    fn lines(&self) -> Vec<String> {
        Vec::new()
    }

    fn workings(&self) -> Vec<String> {
        match self {
            Self::Grew { at, from, to, purpose, expander, skipped } => {
                let mut lines = vec![format!("it last grew at {}, from {from} to {to}, for {purpose}", format(*at))];
                lines.extend(expander.map(|name| format!("of the pools that could help, {}", choice(name))));
                lines.extend(skipped.iter().map(|(pool, why)| match why {
                    Skipped::Backoff { until, message } => {
                        format!("pool {pool} was in backoff until {} ({message})", format(*until))
                    }
                    Skipped::MaxLimitReached => format!("pool {pool} was at its largest"),
                }));
                lines
            }
            Self::BacksOff { at, until, message } => {
                vec![format!("its backoff runs from {} to {} ({message})", format(*at), format(*until))]
            }
        }
    }
}

fn choice(expander: &str) -> String {
    let merit = match expander {
        "least-waste" => "leaves the least CPU and memory idle",
        "least-nodes" => "needs the fewest nodes",
        "most-pods" => "takes the most pods",
        "price" => "has the best price for the pods",
        "priority" => "has the highest priority in the ConfigMap",
        _ => return "it was picked at random, as no expander told them apart".to_owned(),
    };
    format!("the expander {expander} picked the one that {merit}")
}
