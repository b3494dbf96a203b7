//! `towtank import`. Each input here has the cluster file that it must give in `expected/`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use rstest::rstest;

use crate::support::{Finished, finish, folder_with, towtank};

/// It stands wherever an input may hold a secret.
const SECRET: &str = "hunter2";

fn here() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/import")
}

fn import(folder: &Path, arguments: &[&str]) -> Finished {
    finish(towtank().current_dir(folder).arg("import").args(arguments))
}

fn import_text(text: &str, flags: &[&str]) -> Finished {
    import(folder_with(&[("in", text)]).path(), &[&["in"][..], flags].concat())
}

fn completes_the_job(cluster: &str) -> bool {
    let folder = folder_with(&[("cluster.yaml", cluster)]);
    let mut command = towtank();
    let run =
        finish(command.current_dir(&folder).args(["run", "--cluster", "cluster.yaml"]).arg(here().join("job.yaml")));
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    run.stdout.lines().any(|line| line.contains("train") && line.contains("Complete") && line.contains("1/1"))
}

#[rstest]
fn each_format_gives_a_cluster_that_runs_a_gpu_job(
    #[values(
        "az-pools.json",
        "az-cluster.json",
        "eksctl.yaml",
        "aws-groups.json",
        "gcloud-pools.json",
        "gcloud-pools.yaml",
        "terraform-state.json",
        "terraform-plan.json",
        "terraform.tfstate",
        "nodes.yaml"
    )]
    file: &str,
) {
    let Finished { code, stdout, stderr } = import(&here(), &[file]);
    assert_eq!(code, Some(0), "{stderr}");
    assert_eq!(stdout, fs::read_to_string(here().join(format!("expected/{file}.txt"))).unwrap());
    assert!(!stdout.contains(SECRET) && !stderr.contains(SECRET));
    let comments = stdout.lines().filter_map(|line| line.trim().strip_prefix("# ")).filter(|it| it.starts_with(file));
    assert_eq!(comments.filter(|comment| stderr.contains(comment)).count(), stderr.lines().count(), "{stderr}");
    assert!(completes_the_job(&stdout));
}

#[test]
fn nodes_give_a_described_pool_its_count() {
    let imported = import(&here(), &["gcloud-pools.json", "nodes.yaml"]).stdout;
    assert_eq!(imported.matches("name: t4").count(), 1);
    assert!(imported.contains("count: 3\n    minCount: 0\n    maxCount: 6\n"), "{imported}");
}

#[test]
fn a_node_of_an_unknown_size_brings_its_own_room() {
    let node = "kind: Node
metadata:
  labels: {karpenter.sh/nodepool: fast, node.kubernetes.io/instance-type: q1.huge, example.com/zone: dmz, team: ml}
status: {allocatable: {cpu: 8, memory: 16Gi, nvidia.com/gpu: 1}}";
    let Finished { stdout, stderr, .. } = import_text(node, &[]);
    assert!(stderr.contains("the catalogue lacks q1.huge"), "{stderr}");
    assert!(stdout.contains("example.com/zone: dmz") && !stdout.contains("nodepool: fast"), "{stdout}");
    assert!(completes_the_job(&stdout));
}

#[test]
fn standard_input_is_read_as_powershell_saves_it() {
    let text = fs::read_to_string(here().join("aws-groups.json")).unwrap().replace('\n', "\r\n");
    let folder = folder_with(&[]);
    let path = folder.path().join("saved");
    fs::write(&path, Vec::from_iter(format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    let imported = finish(towtank().args(["import", "-"]).stdin(File::open(path).unwrap()));
    assert_eq!(imported.stdout.replace("<stdin>", "aws-groups.json"), import(&here(), &["aws-groups.json"]).stdout);
    assert!(imported.stdout.contains("name: gpu"));
}

#[test]
fn only_an_earlier_import_is_replaced() {
    let pool = r#"{"name": "a", "vmSize": "Standard_D4s_v3"}"#;
    let folder = folder_with(&[("in.json", pool), ("mine.yaml", "nodePools: []\n")]);
    let codes =
        ["new.yaml", "new.yaml", "mine.yaml", "in.json"].map(|to| import(folder.path(), &["in.json", "-o", to]).code);
    assert_eq!(codes, [0, 0, 2, 2].map(Some));
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(read("new.yaml").contains("- name: a\n"));
    assert_eq!([read("mine.yaml"), read("in.json")], ["nodePools: []\n", pool]);
}

#[test]
fn flags_choose_the_cluster_and_the_region() {
    let pool =
        |it| format!(r#"{{"name": "{it}", "id": "/managedClusters/{it}", "vmSize": "Standard_D4s_v3", "zones": [2]}}"#);
    let both = pool("one") + &pool("two");
    assert!(import_text(&both, &[]).stderr.contains("several clusters in in: one, two"));
    let chosen = import_text(&both, &["--cluster-name", "two", "--region", "uksouth"]).stdout;
    assert!(chosen.contains("name: two") && chosen.contains("[uksouth-2]") && !chosen.contains("one\n"), "{chosen}");
}

#[test]
fn the_users_text_stays_text() {
    let pools = r#"[
        {"name": "a\nkeda: 1", "vmSize": "Standard_D4s_v3", "x\rkeda: 1\u2028y: \u001b[2J": 1, "nodeLabels": {"on": "0755"}},
        {"name": "a-keda--1", "vmSize": "big\nkeda: 1"}
    ]"#;
    let Finished { code, stdout, stderr } = import_text(pools, &[]);
    assert_eq!(code, Some(0), "{stderr}");
    assert!(!(stdout.clone() + &stderr).contains(['\r', '\u{2028}', '\u{1b}']));
    assert!(stdout.lines().all(|line| !line.starts_with("keda")), "{stdout}");
    assert!(stdout.contains("  - name: a-keda--1-2\n") && stdout.contains(r#""on": "0755""#), "{stdout}");
    assert!(!completes_the_job(&stdout));
}

#[rstest]
#[case("", "in is empty")]
#[case("[]", "there is no node pool to import in in")]
#[case("{\"key\": \"hunter2\", \"cut\": [", "in:1:")]
#[case("\nnodePools: [{name: a}]", "in:2: this is not a node pool or a node")]
#[case("{\"nodegroups\": [\"a\"]}", "in:1: this only names node groups")]
#[case("vmSize: Standard_D4s_v3", "in:1: name: a name is needed")]
#[case("name: a\nvmSize: Standard_D4s_3", "in:2: vmSize: the pool is left out")]
#[case("name: a\nvmSize: x\ncount: -1", "in:3: count: expected a whole number")]
#[case("name: a\nvmSize: x\nnodeLabels: [a, b]", "in:3: nodeLabels: expected a map")]
#[case("name: a\nvmSize: x\nnodeLabels: {a: hunter2!}", "in:3: nodeLabels.a: this is not a valid label value")]
#[case("name: a\nvmSize: x\nnodeTaints:\n- a=b", "in:4: nodeTaints[0]: a taint's effect is")]
#[case("nodegroupName: a\nscalingConfig: {minSize: 3, maxSize: 2}", "in:2: scalingConfig.minSize: the least number")]
#[case("agentPoolProfiles: []\nautoScalerProfile: {expander: best}", "in:2: autoScalerProfile.expander: this is not")]
#[case("nodegroupName: a\n---\nname: b\nvmSize: x", "in:3: name: this pool is Azure's, and an earlier one is AWS's")]
fn bad_input_is_named_with_its_line(#[case] text: &str, #[case] expected: &str) {
    let Finished { code, stdout, stderr } = import_text(text, &[]);
    assert_eq!((code, stdout.as_str()), (Some(2), ""));
    assert!(stderr.contains(expected) && !stderr.contains(SECRET), "{stderr}");
}

#[rstest]
#[case::queued(
    "{name: a, config: {machineType: g2-standard-4}, locations: [us-east4-a], queuedProvisioning: {enabled: true},
      autoscaling: {enabled: true, totalMaxNodeCount: 4}}",
    "\n    queuedProvisioning: true\n"
)]
#[case::slice(
    "{name: a, config: {machineType: ct5p-hightpu-4t}, locations: [us-east5-a], initialNodeCount: 2,
      placementPolicy: {tpuTopology: 2x2x2}}",
    "\n    instanceType: ct5p-hightpu-4t\n    tpuTopology: \"2x2x2\"\n"
)]
#[case::untagged(
    "{kind: ClusterConfig, nodeGroups: [{name: a, minSize: 0, maxSize: 2, labels: {team: ml}}]}",
    "\n    lateLabels:\n      team: ml\n"
)]
fn queues_slices_and_late_labels_carry_over(#[case] text: &str, #[case] expected: &str) {
    let Finished { stdout, stderr, .. } = import_text(text, &[]);
    assert!(stdout.contains(expected), "{stdout}{stderr}");
}
