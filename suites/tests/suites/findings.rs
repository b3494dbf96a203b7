//! Each finding fires on its fixture. That none fires on a healthy scenario is asserted in `support::play`.

use std::fs;

use rstest::rstest;
use towtank::{Result, Scenario};

use crate::support::fixture;

#[rstest]
#[case("missing-namespace-selector", "spec:", "ClusterQueue research has no namespaceSelector")]
#[case("uncovered-resource", "coveredResources", "does not cover cpu, so it never admits Job default/train")]
#[case("unsupplied-flavor", "nodeLabels", "no node has or can have agentpool=gpus")]
#[case("unreachable-quota", "nominalQuota: 16", "a quota of 16 nvidia.com/gpu in all, and its pools reach 8")]
#[case("unanswered-gate", "parameters:", "not queued-provisioning.gke.io")]
#[case("preemption-loop", "preemption:", "Job default/urgent preempted Job default/train")]
#[case("idle-node", "template:", "Node gpu-0 is 5% used and can never go")]
#[case(
    "fragmentation",
    "all four on one node",
    "4 nvidia.com/gpu on one node: 6 are free in all, and no node has more than 3"
)]
#[case("too-few-nodes", "four pods at once", "Job default/gang got 2 nodes of pool gpu and needs 4")]
fn a_finding_points_at_its_line(#[case] check: &str, #[case] on_the_line: &str, #[case] message: &str) -> Result {
    let file = fixture(&format!("findings/{check}.yaml"));
    let scenario = Scenario::from_file(&file)?;
    let findings = towtank::run(scenario.cluster().target("fake")?, async |tank| {
        tank.play(&scenario).await?;
        let before = (tank.timeline(), tank.outcome().await?);
        let findings = tank.findings().await?;
        assert_eq!((tank.timeline(), tank.outcome().await?), before);
        Ok(findings)
    })?;
    let [finding] = &findings[..] else { panic!("not one finding: {findings:#?}") };
    assert_eq!(finding.check(), check);
    assert!(finding.to_string().contains(message), "{finding}");

    let json = serde_json::to_value(finding).unwrap();
    assert_eq!(json["file"], file.display().to_string());
    let text = fs::read_to_string(&file).unwrap();
    let line = text.lines().nth(json["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert!(line.contains(on_the_line), "{finding} points at {line:?}");
    Ok(())
}
