//! When a container's probes have passed, if each succeeds as soon as it is run. After `pkg/kubelet/prober/worker.go`.

use std::time::Duration;

use towtank_objects::{Container, Probe};

const DEFAULT_PERIOD: u64 = 10;

/// Both count from the start of a run of the container.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Warmup {
    pub started: Duration,
    pub ready: Duration,
}

impl Warmup {
    pub fn of(container: &Container) -> Self {
        // The startup probe's first tick comes before there is a container.
        let started = container.startup_probe.map_or(0, |probe| passes(probe, period(probe)));
        // The readiness probe is run out of turn once the container has started, and ticks on from there.
        let ready = container.readiness_probe.map_or(started, |probe| passes(probe, started));
        Self { started: Duration::from_secs(started), ready: Duration::from_secs(ready) }
    }
}

fn period(probe: Probe) -> u64 {
    u64::try_from(probe.period_seconds).ok().filter(|period| *period > 0).unwrap_or(DEFAULT_PERIOD)
}

/// Ticks within the initial delay are skipped.
fn passes(probe: Probe, first_tick: u64) -> u64 {
    let [delay, successes] = [probe.initial_delay_seconds, probe.success_threshold].map(|it| it.max(0).unsigned_abs());
    let skipped = u64::from(delay).saturating_sub(first_tick).div_ceil(period(probe));
    first_tick + (skipped + u64::from(successes.saturating_sub(1))) * period(probe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_passes_on_a_tick_after_its_delay() {
        let probe = |[initial_delay_seconds, period_seconds, success_threshold]: [i32; 3]| {
            Some(Probe { initial_delay_seconds, period_seconds, success_threshold })
        };
        let cases = [
            (None, None, (0, 0)),
            (None, probe([0, 10, 1]), (0, 0)),
            (None, probe([5, 10, 1]), (0, 10)),
            (None, probe([30, 5, 3]), (0, 40)),
            (probe([0, 10, 1]), None, (10, 10)),
            (probe([45, 10, 1]), probe([20, 10, 1]), (50, 50)),
            (probe([0, 3, 1]), probe([20, 10, 2]), (3, 33)),
        ];
        for (startup_probe, readiness_probe, expected) in cases {
            let warmup = Warmup::of(&Container { startup_probe, readiness_probe, ..Container::default() });
            assert_eq!((warmup.started.as_secs(), warmup.ready.as_secs()), expected);
        }
    }
}
