//! A pod's whole life as a function of its age.

use std::time::Duration;

use towtank_objects::{Pod, PodPhase};
use towtank_runtime::View;

use super::{
    HOOK_ANNOTATION, PodRun,
    command::{self, AtLeast, Ending},
    probes::Warmup,
};
use crate::Span;

/// What a container exits with when it is stopped from outside.
pub(crate) const KILLED: i32 = 137;
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5 * 60);
/// A container that has run this long is restarted as if for the first time.
const FORGIVEN_AFTER: Duration = Duration::from_secs(10 * 60);

/// All times in this module count from when the kubelet took the pod on.
pub(crate) struct Life {
    pub start_delay: Duration,
    pub stop_delay: Duration,
    /// Nothing while a volume lacks something.
    mounted: Option<Duration>,
    init: Vec<Course>,
    main: Vec<Course>,
    restarts_failures: bool,
}

/// How one container runs.
#[derive(Clone, Copy)]
struct Course {
    /// Nothing while a variable lacks something.
    not_before: Option<Duration>,
    warmup: Warmup,
    /// Nothing if it runs until it is stopped.
    ending: Option<Ending>,
    /// Its first run makes no progress before this, or none at all.
    works_from: Option<Duration>,
    /// How much of its first run earlier pods have done.
    kept: Duration,
}

/// Where a pod can be held up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Mount,
    /// The init containers come first.
    Container(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Run {
    pub from: Duration,
    pub until: Duration,
    pub exit_code: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Waiting,
    /// Its turn has come, but it cannot be created.
    Held {
        since: Duration,
    },
    Running {
        since: Duration,
        started: bool,
        ready: bool,
    },
    BackingOff,
    Ended(Run),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ContainerMoment {
    pub state: State,
    pub restarts: u32,
    /// The run before the present state.
    pub last: Option<Run>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Moment {
    pub phase: PodPhase,
    pub mounted: bool,
    pub initialized: bool,
    pub init: Vec<ContainerMoment>,
    pub main: Vec<ContainerMoment>,
    /// When it will be otherwise.
    pub next: Option<Duration>,
}

const WAITING: ContainerMoment = ContainerMoment { state: State::Waiting, restarts: 0, last: None };

impl Life {
    pub fn new(pod: &Pod, run: &PodRun, rng: &mut fastrand::Rng) -> Self {
        let mut draw = |span: Option<Span>| span.map(|span| span.draw(rng));
        let (start_delay, run_for, stop_delay) = (draw(run.start_delay), draw(run.run_for), draw(run.stop_delay));
        let exit_code = run.exit_code.map(i32::from);
        let policy = pod.spec.restart_policy.as_str();
        // A pod that is meant to stay only ends where it is told to crash.
        let may_end = matches!(policy, "Never" | "OnFailure") || exit_code.is_some_and(|code| code != 0);
        let is_hook = pod.annotation(HOOK_ANNOTATION).is_some();
        let main = pod.spec.containers.iter().map(|container| {
            let written = match command::ending(container) {
                Err(AtLeast(after)) if is_hook => Some(Ending { after, exit_code: 0 }),
                ending => ending.ok(),
            };
            let after = run_for.or(written.map(|ending| ending.after)).or(exit_code.map(|_| Duration::ZERO))?;
            let exit_code = exit_code.or(written.map(|ending| ending.exit_code)).unwrap_or_default();
            may_end.then_some(Ending { after, exit_code })
        });
        // An init container is meant to end, so only its sleeps hold the pod up.
        let init = pod.spec.init_containers.iter().map(|container| {
            let ending = command::ending(container).unwrap_or_else(|AtLeast(after)| Ending { after, exit_code: 0 });
            (!container.is_sidecar()).then_some(ending)
        });
        let course = |(ending, container)| Course {
            not_before: Some(Duration::ZERO),
            warmup: Warmup::of(container),
            ending,
            works_from: Some(Duration::ZERO),
            kept: Duration::ZERO,
        };
        Self {
            start_delay: start_delay.unwrap_or_default(),
            stop_delay: stop_delay.unwrap_or_default(),
            mounted: Some(Duration::ZERO),
            init: init.zip(&pod.spec.init_containers).map(course).collect(),
            main: main.zip(&pod.spec.containers).map(course).collect(),
            restarts_failures: policy != "Never",
        }
    }

    pub fn has_end(&self) -> bool {
        self.main.iter().all(|course| course.ending.is_some())
    }

    /// The pod's work is that of its longest containers. One that only ever crashes does none.
    pub fn pace(&mut self, works_from: Option<Duration>, kept: Duration) {
        let restarts = self.restarts_failures;
        let work = |course: &Course| course.ending.filter(|it| it.exit_code == 0 || !restarts).map(|it| it.after);
        let Some(longest) = self.main.iter().filter_map(work).max() else { return };
        for course in self.main.iter_mut().filter(|course| work(course) == Some(longest)) {
            (course.works_from, course.kept) = (works_from, kept);
        }
    }

    /// Sets the age from which the stage can be passed; without one, it cannot.
    pub fn open(&mut self, stage: Stage, from: Option<Duration>) {
        match stage {
            Stage::Mount => self.mounted = from,
            Stage::Container(index) => {
                self.init.iter_mut().chain(&mut self.main).skip(index).take(1).for_each(|it| it.not_before = from);
            }
        }
    }

    pub fn is_open(&self, stage: Stage, age: Duration) -> bool {
        let from = match stage {
            Stage::Mount => self.mounted,
            Stage::Container(index) => self.init.iter().chain(&self.main).nth(index).and_then(|it| it.not_before),
        };
        from.is_some_and(|from| from <= age)
    }

    /// When the pod came to a stage that has no time to open yet, if it has.
    pub fn held_since(&self, stage: Stage, age: Duration) -> Option<Duration> {
        match stage {
            _ if self.is_open(stage, Duration::MAX) => None,
            Stage::Mount => Some(Duration::ZERO),
            Stage::Container(index) => match self.at(age).containers().nth(index)?.state {
                State::Held { since } => Some(since),
                _ => None,
            },
        }
    }

    pub fn at(&self, age: Duration) -> Moment {
        let (init, main) = (vec![WAITING; self.init.len()], vec![WAITING; self.main.len()]);
        let (mounted, initialized) = (self.is_open(Stage::Mount, age), self.init.is_empty());
        let mut moment = Moment { phase: PodPhase::Pending, mounted, initialized, init, main, next: None };
        let Some(mounted_at) = self.mounted.filter(|_| mounted) else { return Moment { next: self.mounted, ..moment } };
        let mut start = mounted_at.saturating_add(self.start_delay);
        if age < start {
            return Moment { next: Some(start), ..moment };
        }
        for (index, course) in self.init.iter().enumerate() {
            let (container, next) = self.container_at(course, start, age);
            moment.init[index] = container;
            moment.next = moment.next.into_iter().chain(next).min();
            match container.state {
                State::Ended(run) if run.exit_code == 0 => start = run.until,
                State::Ended(run) => return moment.stopped(run.until, 0),
                State::Running { since, started: true, .. } if course.ending.is_none() => {
                    start = since.saturating_add(course.warmup.started);
                }
                _ => return moment,
            }
        }
        (moment.phase, moment.initialized) = (PodPhase::Running, true);
        for (index, course) in self.main.iter().enumerate() {
            let (container, next) = self.container_at(course, start, age);
            moment.main[index] = container;
            moment.next = moment.next.into_iter().chain(next).min();
            if matches!(container.state, State::Held { .. }) {
                moment.phase = PodPhase::Pending;
            }
        }
        let ends: Option<Vec<Duration>> = moment.main.iter().map(|it| it.ended().map(|run| run.until)).collect();
        match ends.and_then(|ends| ends.into_iter().max()) {
            Some(end) => moment.stopped(end, 0),
            None => moment,
        }
    }

    fn container_at(&self, course: &Course, turn: Duration, age: Duration) -> (ContainerMoment, Option<Duration>) {
        let Some(start) = course.not_before.filter(|from| *from <= age).map(|from| from.max(turn)) else {
            return (ContainerMoment { state: State::Held { since: turn }, ..WAITING }, course.not_before);
        };
        let running = |since: Duration| {
            let [started, ready] = [course.warmup.started, course.warmup.ready].map(|it| since.saturating_add(it));
            let state = State::Running { since, started: started <= age, ready: ready <= age };
            (state, [started, ready].into_iter().find(|turn| age < *turn))
        };
        let (Some(Ending { after, exit_code }), Some(works_from)) = (course.ending, course.works_from) else {
            let (state, next) = running(start);
            return (ContainerMoment { state, ..WAITING }, next);
        };
        let run_from = |from: Duration| Run { from, until: from.saturating_add(after), exit_code };
        let until = start.max(works_from).saturating_add(after.saturating_sub(course.kept));
        let (mut run, mut restarts, mut last) = (Run { from: start, until, exit_code }, 0, None);
        loop {
            if age < run.until {
                let (state, next) = running(run.from);
                return (ContainerMoment { state, restarts, last }, next.into_iter().chain([run.until]).min());
            }
            if exit_code == 0 || !self.restarts_failures {
                return (ContainerMoment { state: State::Ended(run), restarts, last }, None);
            }
            let wait = Self::backoff(restarts, after);
            let restart = run.until.saturating_add(wait);
            if age < restart {
                return (ContainerMoment { state: State::BackingOff, restarts, last: Some(run) }, Some(restart));
            }
            // Once the wait has stopped growing, all rounds but the last can be skipped.
            let round = after.saturating_add(wait);
            let steady = wait == Self::backoff(restarts.saturating_add(1), after);
            let skipped = if steady { ((age - restart).as_nanos() / round.as_nanos().max(1)) as u32 } else { 0 };
            last = Some(run_from(run.from + round * skipped));
            (run, restarts) = (run_from(restart + round * skipped), restarts.saturating_add(skipped + 1));
        }
    }

    /// The first restart comes at once.
    fn backoff(restarts: u32, ran: Duration) -> Duration {
        match restarts.checked_sub(1) {
            Some(doublings) if ran < FORGIVEN_AFTER => (FIRST_BACKOFF * (1 << doublings.min(5))).min(LONGEST_BACKOFF),
            _ => Duration::ZERO,
        }
    }
}

impl ContainerMoment {
    pub fn ended(&self) -> Option<Run> {
        match self.state {
            State::Ended(run) => Some(run),
            _ => None,
        }
    }

    pub fn has_started(&self) -> bool {
        matches!(self.state, State::Running { started: true, .. })
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Running { ready: true, .. })
    }
}

impl Moment {
    pub fn containers(&self) -> impl Iterator<Item = &ContainerMoment> {
        self.init.iter().chain(&self.main)
    }

    /// Whether a container runs whose probes have yet to pass.
    pub fn is_warming_up(&self) -> bool {
        self.containers().any(|container| matches!(container.state, State::Running { ready: false, .. }))
    }

    /// The pod's end: whatever still runs exits with this code.
    pub fn stopped(mut self, until: Duration, exit_code: i32) -> Self {
        for container in self.init.iter_mut().chain(&mut self.main) {
            container.state = match (container.state, container.last) {
                (State::Running { since, .. }, _) => State::Ended(Run { from: since, until, exit_code }),
                (State::BackingOff, Some(last)) => State::Ended(last),
                (state, _) => state,
            };
        }
        let succeeded = self.main.iter().all(|container| container.ended().is_some_and(|run| run.exit_code == 0));
        Self { phase: if succeeded { PodPhase::Succeeded } else { PodPhase::Failed }, next: None, ..self }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// The exit code of a container that has failed, now or before its last restart.
    pub fn failure(&self) -> Option<i32> {
        let runs = self.containers().filter_map(|container| container.ended().or(container.last));
        runs.map(|run| run.exit_code).find(|code| *code != 0)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use towtank_runtime::json::{Value, json};

    use super::*;

    fn life(spec: Value, run: Value) -> Life {
        let pod = Pod::deserialize(&json!({"spec": spec})).unwrap();
        Life::new(&pod, &PodRun::deserialize(&run).unwrap(), &mut fastrand::Rng::with_seed(0))
    }

    fn shell(script: &str) -> Value {
        json!({"command": ["sh", "-c", script]})
    }

    /// Each change, as seconds, phase and the first container's restarts.
    fn story(life: &Life, changes: usize) -> Vec<(u64, PodPhase, u32)> {
        let ages = std::iter::successors(Some(Duration::ZERO), |age| life.at(*age).next);
        ages.take(changes).map(|age| (age.as_secs(), life.at(age).phase, life.at(age).main[0].restarts)).collect()
    }

    #[test]
    fn init_containers_run_in_turn_and_sidecars_hold_nothing_up() {
        let spec = json!({
            "restartPolicy": "Never",
            "initContainers": [shell("sleep 5"), {"restartPolicy": "Always"}, {}, shell("sleep 2")],
            "containers": [shell("sleep 10"), shell("sleep 20")],
        });
        use PodPhase::*;
        let expected =
            [(0, Pending, 0), (3, Pending, 0), (8, Pending, 0), (10, Running, 0), (20, Running, 0), (30, Succeeded, 0)];
        assert_eq!(story(&life(spec, json!({"startDelay": "3s"})), 9), expected);
    }

    #[test]
    fn a_failed_init_container_fails_a_pod_that_never_restarts() {
        let spec = json!({"restartPolicy": "Never", "initContainers": [shell("sleep 5; exit 2")], "containers": [{}]});
        let end = life(spec, json!({})).at(Duration::from_secs(5));
        assert_eq!((end.phase, end.failure(), end.main[0].state), (PodPhase::Failed, Some(2), State::Waiting));
    }

    #[test]
    fn restarts_back_off_up_to_five_minutes() {
        let life = life(json!({"restartPolicy": "OnFailure", "containers": [shell("exit 1")]}), json!({}));
        let restarts: Vec<(u64, u32)> = story(&life, 9).into_iter().map(|(at, _, restarts)| (at, restarts)).collect();
        assert_eq!(restarts, [(0, 1), (10, 2), (30, 3), (70, 4), (150, 5), (310, 6), (610, 7), (910, 8), (1_210, 9)]);
        assert_eq!(life.at(Duration::from_secs(310 + 300 * 1_000)).main[0].restarts, 1_006);
    }

    #[test]
    fn a_pod_that_always_restarts_ends_only_where_it_is_told_to_crash() {
        let spec = json!({"restartPolicy": "Always", "containers": [shell("sleep 5; exit 1")]});
        assert_eq!(story(&life(spec.clone(), json!({"runFor": "1s"})), 9), [(0, PodPhase::Running, 0)]);
        assert_eq!(story(&life(spec, json!({"exitCode": 137})), 2)[1], (5, PodPhase::Running, 1));
    }
}
