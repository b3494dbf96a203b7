//! Patches of a choice.

use rstest::rstest;
use towtank::{Cluster, Objects, Result};

use crate::support::{Finished, finish, folder_with, towtank};

const START: &str = "steps:
  - apply:
      - {apiVersion: v1, kind: Pod, metadata: {generateName: web-, labels: {app: web}}, spec: &s {containers: [{name: a, image: x}, {name: b, image: x}]}}
      - {apiVersion: v1, kind: Pod, metadata: {generateName: web-, labels: {app: web}}, spec: *s}
      - {apiVersion: v1, kind: Pod, metadata: {name: other}, spec: *s}
";

fn run(steps: &str) -> Finished {
    let folder = folder_with(&[("s.yaml", &format!("{START}{steps}"))]);
    finish(towtank().current_dir(folder.path()).args(["run", "s.yaml"]))
}

#[rstest]
#[case("patch: {kind: pods, name: web-*, metadata: {labels: {a: b}}}", "{metadata: {labels: {a: b}}}", 2)]
#[case("patch: [{kind: Pod, metadata: {labels: {a: b}}}]", "{metadata: {labels: {a: b}}}", 3)]
#[case("patch: {apiVersion: v1, kind: Pod, metadata: {name: w*, labels: {a: b}}}", "{metadata: {labels: {a: b}}}", 2)]
#[case("patchStatus: {apiVersion: v1, kind: Pod, selector: app=web, status: {reason: R}}", "{status: {reason: R}}", 2)]
#[case(
    "strategicPatch: {kind: Pod, name: other, namespace: default, spec: {containers: [{name: b, image: z}]}}",
    "{spec: {containers: [{image: x}, {image: z}]}}",
    1
)]
#[case(
    "strategicPatchStatus: {kind: Pod, name: web-*, status: {conditions: [{type: Warm, status: 'True'}]}}",
    "{status: {conditions: [{type: Warm}]}}",
    2
)]
fn each_chosen_object_is_patched_and_no_other(#[case] step: &str, #[case] part: &str, #[case] count: usize) {
    let ran = run(&format!("  - {step}\n  - expect: {{kind: Pod, matches: {part}, count: {count}}}"));
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
}

#[rstest]
#[case("{kind: Pod, name: db-*, spec: {}}", "there is no Pod db-* to patch")]
#[case("{kind: Pod, nmae: other, spec: {}}", "did you mean `name`?")]
#[case("{kind: Pod, selector: '', spec: {}}", "`selector` is empty")]
#[case("{kind: Pod, name: other}", "this patch changes nothing")]
#[case("{kind: Pod, metadata: {name: other}, spec: {}}", "a choice has its `name` beside `kind`")]
#[case("{apiVersion: v1, kind: Pod, spec: {}}", "has no `metadata.name`")]
#[case("{kind: Pod, name: other, spec: {nodeNmae: a}}", "unknown field `spec.nodeNmae`")]
fn a_patch_that_cannot_be_meant_names_its_line(#[case] patch: &str, #[case] cause: &str) {
    let ran = run(&format!("  - patch: {patch}"));
    let said = ran.stdout + &ran.stderr;
    assert!(ran.code != Some(0) && said.contains(cause) && said.contains("s.yaml:6:"), "{said}");
}

#[test]
fn rust_takes_the_same_choice() -> Result {
    let cluster = Cluster::from_yaml("nodePools: [{name: a, count: 2}, {name: b, count: 1}]")?;
    towtank::run(cluster.target("fake")?, async |tank| {
        tank.patch("{kind: Node, selector: agentpool=a, metadata: {labels: {role: batch}}}").await?;
        tank.expect(&Objects::of("Node").labelled("role=batch").count(2)).await
    })
}
