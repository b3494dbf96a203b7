//! Every fate and time that `explain` gives comes true in a plain run of the same input.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use towtank::{hours, seconds};

use super::{
    generated::{World, pick},
    promises,
    witness::{Record, State, find, has_ended, items, runs, text},
};
use crate::support::{finish, folder_with, towtank};

const WITHIN: Duration = hours(1);
/// How long a "never" is put to the test.
pub const HORIZON: Duration = hours(6);

/// One world, and one moment in it.
pub struct Case {
    pub world: World,
    pub now: Duration,
    pub record: Record,
    /// How often each sort of statement has been checked.
    pub checked: BTreeMap<String, usize>,
    pub faults: Vec<String>,
}

/// `TOWTANK_SEEDS=0..300` takes more of them.
#[test]
fn forecasts_come_true() {
    let checked = match std::env::var("TOWTANK_SEEDS") {
        Ok(seeds) => {
            let (first, end) = seeds.split_once("..").unwrap();
            check_seeds(first.parse().unwrap()..end.parse().unwrap())
        }
        // Between them they have every sort of statement below.
        Err(_) => check_seeds([11, 0, 1, 2]),
    };
    println!("{checked:#?}");
    for sort in ["starts", "never", "removed", "remedy"] {
        assert!(checked.keys().any(|checked| checked.contains(sort)), "no seed has tested `{sort}`");
    }
}

fn check_seeds(seeds: impl IntoIterator<Item = u64>) -> BTreeMap<String, usize> {
    let (mut checked, mut faults) = (BTreeMap::new(), Vec::new());
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let world = World::of(seed, rng);
        let second = pick(
            rng,
            &[
                0,
                world.last_second() / 2,
                world.last_second(),
                world.last_second() + 30,
                world.last_second() + 130,
                1000,
            ],
        );
        let record = Record::of(&world.scenario(), HORIZON);
        let mut case = Case { world, now: seconds(second), record, checked, faults: Vec::new() };
        let has_no_remedy_yet = !case.checked.keys().any(|sort| sort.starts_with("remedy"));
        case.check_all(rng, has_no_remedy_yet || seed % 4 == 3);
        if !case.faults.is_empty() {
            faults.push(format!("seed {seed}, --at {second}s:\n{}\n{}", case.faults.join("\n"), case.world.scenario()));
        }
        checked = case.checked;
    }
    assert!(faults.is_empty(), "{}\n{checked:?}", faults.join("\n"));
    checked
}

impl Case {
    fn towtank(&self, command: &[&str]) -> Value {
        let folder = folder_with(&[("world.yaml", &self.world.scenario())]);
        let ran = finish(towtank().current_dir(folder.path()).args(command).args(["world.yaml", "-o", "json"]));
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}\n{}", ran.stderr, self.world.scenario()))
    }

    fn explain(&self, subject: &str, more: &[&str]) -> Vec<Value> {
        let [at, within] = [self.now, WITHIN].map(|time| format!("{}s", time.as_secs()));
        items(&self.towtank(&[&["explain", subject, "--at", &at, "--within", &within], more].concat())["objects"])
            .to_vec()
    }

    pub fn judge(&mut self, sort: &str, is_true: bool, statement: impl FnOnce() -> String) {
        *self.checked.entry(sort.to_owned()).or_default() += 1;
        self.faults.extend((!is_true).then(|| format!("{sort}: {}", statement())));
    }

    fn check_all(&mut self, rng: &mut Rng, tries_changes: bool) {
        let mut waiting = Vec::new();
        for (kind, names) in [("Job", "*"), ("Deployment", "*"), ("Pod", "w*"), ("Node", "*")] {
            let is_meant = |name: &str| kind != "Pod" || !name.contains('-');
            if !self.record.at(self.now).keys().any(|(its, name)| its == kind && is_meant(name)) {
                continue;
            }
            for account in self.explain(&format!("{kind}/{names}"), &["--no-trials"]) {
                let name = text(&account["subject"]).rsplit([' ', '/']).next().unwrap().to_owned();
                promises::check_causes(self, &name, &account);
                if is_meant(&name) {
                    self.check_fate(kind, &name, &account);
                    waiting.extend((account["waits"] == true).then_some((kind, name)));
                }
            }
        }
        promises::check_findings(self);
        if let Some((kind, name)) = rng.choice(waiting).filter(|_| tries_changes) {
            let account = self.explain(&format!("{kind}/{name}"), &[]).remove(0);
            items(&account["sooner"]["remedies"]).iter().for_each(|it| self.check_remedy(kind, &name, it));
        }
    }

    fn check_fate(&mut self, kind: &str, name: &str, account: &Value) {
        let (record, now, outlook) = (&self.record, self.now, &account["outlook"]);
        let is_over = |state: &State| find(state, kind, name).is_none_or(|it| kind != "Node" && has_ended(it));
        let end = record.first(now, is_over);
        let start = record.first(now, |state| runs(state, name)).filter(|start| end.is_none_or(|end| *start < end));
        let (fate, at) = (outlook["fate"].as_str().unwrap_or("does not wait"), time(&outlook["atSeconds"]));
        let is_true = match fate {
            "starts" => start == at,
            "ends" | "removed" => start.is_none() && end == at,
            "never" => start.is_none() && end.is_none(),
            "notYet" => start.or(end).is_none_or(|time| time > now + WITHIN),
            "does not wait" => start.or(end) == Some(now),
            _ => false,
        };
        self.judge(&format!("{kind} {fate}"), is_true, || {
            format!("{name} at {at:?}: it starts at {start:?}, ends at {end:?}")
        });
    }

    /// Makes the changes as a user would, from what the JSON says of them.
    fn check_remedy(&mut self, kind: &str, name: &str, remedy: &Value) {
        let (mut world, now) = (self.world.clone(), self.now.as_secs());
        for change in items(&remedy["changes"]) {
            if change["when"] == "now" {
                let index = world.steps.partition_point(|(second, _)| *second <= now);
                world.steps.insert(index, (now, json!({"patch": change["patch"]})));
            }
            let pools = world.cluster["nodePools"].as_array_mut().unwrap().iter_mut();
            pools
                .filter(|pool| pool["name"] == change["nodePool"]["name"])
                .for_each(|it| merge(it, &change["nodePool"]));
            for patch in items(&change["manifests"]) {
                for applied in world.steps.iter_mut().filter_map(|(_, step)| step.get_mut("apply")) {
                    let mut manifests = applied.as_array().cloned().unwrap_or(vec![applied.clone()]);
                    let is_meant = |it: &&mut Value| {
                        it["kind"] == patch["kind"] && it["metadata"]["name"] == patch["metadata"]["name"]
                    };
                    let Some(meant) = manifests.iter_mut().find(is_meant) else { continue };
                    merge(meant, patch);
                    manifests.extend(change.get("newManifest").cloned());
                    *applied = manifests.into();
                }
            }
        }
        let said = time(&remedy["startsAtSeconds"]).unwrap();
        let start = Record::of(&world.scenario(), said.max(self.now) + seconds(1)).start(kind, name, self.now);
        let otherwise = self.record.start(kind, name, self.now);
        let sort = format!("remedy {}", text(&items(&remedy["changes"]).last().unwrap()["when"]));
        let is_true = start == Some(said) && otherwise.is_none_or(|otherwise| said < otherwise);
        self.judge(&sort, is_true, || format!("{name} starts at {start:?}, and without it at {otherwise:?}: {remedy}"));
    }
}

fn time(seconds: &Value) -> Option<Duration> {
    seconds.as_f64().map(|seconds| Duration::from_millis((seconds * 1000.0).round() as u64))
}

fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        None => *target = patch.clone(),
    }
}
