//! Each of KEDA's scalers.

use std::collections::BTreeSet;

use rstest::rstest;
use serde_json::{Map, Value, json};
use towtank::{Objects, Result, minutes};

use super::{condition, roomy};
use crate::support::play;

const TABLE: &str = include_str!("../../../../controllers/keda/src/scalers/table.txt");
const TRIGGERS: &str = include_str!("triggers.txt");

struct Case {
    kind: &'static str,
    threshold: u64,
    metric: &'static str,
    metadata: Map<String, Value>,
}

fn rows(text: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    text.lines().filter(|line| !line.starts_with('#')).map(|line| line.split('|').map(str::trim).collect())
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for row in rows(TRIGGERS) {
        let pairs = row[3].split_whitespace().map(|word| word.split_once('=').unwrap_or((word, "x")));
        let metadata: Map<String, Value> = pairs.map(|(key, value)| (key.to_owned(), json!(value))).collect();
        for kind in row[0].split_whitespace() {
            cases.push(Case { kind, threshold: row[1].parse().unwrap(), metric: row[2], metadata: metadata.clone() });
        }
    }
    cases
}

fn object(kind: &str, name: &str, spec: Value) -> String {
    let version = if kind == "Deployment" { "apps/v1" } else { "keda.sh/v1alpha1" };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
}

#[test]
fn each_scaler_asks_for_three_replicas_at_three_times_its_threshold() -> Result {
    let known: BTreeSet<_> = rows(TABLE).flat_map(|row| row[0].split_whitespace()).collect();
    assert_eq!(cases().iter().map(|case| case.kind).collect::<BTreeSet<_>>(), known);
    towtank::run(roomy(""), async |tank| {
        for Case { kind, threshold, metadata, .. } in cases() {
            let labels = json!({"app": kind});
            let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
            let deployment = json!({"selector": {"matchLabels": labels}, "template": pod});
            let trigger = json!({"type": kind, "metadata": metadata});
            let scaled = json!({"scaleTargetRef": {"name": kind}, "maxReplicaCount": 5, "triggers": [trigger]});
            tank.set_queue(&format!("{{name: {kind}, length: {}, partitions: 9}}", 3 * threshold)).await?;
            tank.apply(&object("Deployment", kind, deployment)).await?;
            tank.apply(&object("ScaledObject", kind, scaled)).await?;
        }
        tank.advance(minutes(1)).await;
        let hpas = tank.get(&Objects::of("hpa")).await?;
        for Case { kind, threshold, metric, .. } in cases() {
            let hpa = hpas.iter().find(|hpa| hpa["spec"]["scaleTargetRef"]["name"] == kind).expect(kind);
            let external = &hpa["spec"]["metrics"][0]["external"];
            // A Value multiplies the replicas at each sync.
            let (field, replicas) = if kind == "splunk-observability" { ("value", 5) } else { ("averageValue", 3) };
            assert_eq!(external["metric"]["name"], format!("s0-{metric}"), "{kind}");
            assert_eq!(external["target"][field], threshold.to_string(), "{kind}");
            assert_eq!(hpa["status"]["desiredReplicas"], replicas, "{kind}");
        }
        Ok(())
    })
}

#[test]
fn each_scaler_refuses_a_trigger_that_lacks_any_one_key() -> Result {
    towtank::run(roomy(""), async |tank| {
        let job = json!({"template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}});
        for Case { kind, metadata, .. } in cases() {
            for key in metadata.keys() {
                let mut rest = metadata.clone();
                rest.remove(key);
                let spec = json!({"jobTargetRef": job, "triggers": [{"type": kind, "metadata": rest}]});
                tank.apply(&object("ScaledJob", "a", spec)).await?;
                assert_eq!(condition(tank, "sj", "Ready").await, "False ScaledJobCheckFailed", "{kind} without {key}");
                tank.expect(&Objects::of("ScaledJob").exist().because(key.as_str())).await?;
                tank.delete(&Objects::of("ScaledJob")).await?;
            }
        }
        Ok(())
    })
}

#[rstest]
#[case("thresholds")]
#[case("partitions")]
#[case("in-flight")]
#[case("in-cluster")]
fn scalers_give_the_counts_of_keda(#[case] name: &str) -> Result {
    play(&format!("keda/{name}"), async |_| Ok(()))
}
