//! towtank against what the real programs did. `TOWTANK_CASE` picks the cases whose name contains it.

use std::{env, fs, panic};

use rstest::rstest;
use towtank_suites::recorded::{Case, LoadError, case_files};

use crate::support::fixture;

/// Replays every `shards`th case of an area, and lists all that disagree.
fn replay(area: &str, shard: usize, shards: usize) {
    let filter = env::var("TOWTANK_CASE").unwrap_or_default();
    let files = case_files(&fixture("recorded").join(area)).unwrap();
    let (mut replayed, mut failures) = (0, Vec::new());
    for file in files.iter().skip(shard).step_by(shards) {
        let name = format!("{area}/{}", file.file_stem().unwrap().display());
        if !name.contains(&filter) {
            continue;
        }
        replayed += 1;
        let replay = || Case::load(file).unwrap().replay_embedded();
        let differences = panic::catch_unwind(replay).unwrap_or_else(|_| vec!["it panicked".into()]);
        if !differences.is_empty() {
            failures.push(format!("{name}\n    {}", differences[..differences.len().min(3)].join("\n    ")));
        }
    }
    assert!(failures.is_empty(), "{} of {replayed} cases disagree:\n{}", failures.len(), failures.join("\n"));
    println!("{replayed} cases of {area} agree");
}

#[rstest]
fn api(#[values(0, 1)] shard: usize) {
    replay("api", shard, 2);
}

#[rstest]
fn core(#[values(0, 1)] shard: usize) {
    replay("core", shard, 2);
}

#[rstest]
fn kueue(#[values(0, 1)] shard: usize) {
    replay("kueue", shard, 2);
}

#[rstest]
fn kueue_generated(#[values(0, 1, 2, 3, 4, 5)] shard: usize) {
    replay("kueue-generated", shard, 6);
}

#[test]
fn autoscaler() {
    replay("autoscaler", 0, 1);
}

#[test]
fn karpenter() {
    replay("karpenter", 0, 1);
}

#[test]
fn the_filter_picks_a_case_and_no_area_is_left_out() {
    let folders =
        fs::read_dir(fixture("recorded")).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let mut areas: Vec<_> = folders.map(|folder| folder.file_name().unwrap().display().to_string()).collect();
    areas.sort();
    assert_eq!(areas, ["api", "autoscaler", "core", "karpenter", "kueue", "kueue-generated"]);

    let filter = env::var("TOWTANK_CASE").unwrap_or_default();
    let picks = |area: &String| {
        let files = case_files(&fixture("recorded").join(area)).unwrap();
        files.iter().any(|file| format!("{area}/{}", file.file_stem().unwrap().display()).contains(&filter))
    };
    assert!(areas.iter().any(picks), "no case's name contains {filter:?}");
}

#[test]
fn a_folder_without_cases_is_an_error() {
    assert!(matches!(case_files(&fixture("recorded")), Err(LoadError::Empty(_))));
    assert!(matches!(case_files(&fixture("recorded/absent")), Err(LoadError::Read(..))));
}

#[rstest]
#[case(
    "api/access-unauthenticated",
    r#""body.reason": "Forbidden""#,
    r#""body.reason": "Gone""#,
    r#"recorded "Gone", got "Forbidden""#
)]
#[case("api/access-unauthenticated", r#"{"code": 201}"#, r#"{"code": 200}"#, "recorded 200, got 201")]
#[case(
    "core/hpa-bounds",
    r#"{"Running": 5}"#,
    r#"{"Running": 6}"#,
    "/core.pods/Deployment/over/Running: recorded 6, got 5"
)]
#[case("core/hpa-bounds", r#""Deployment/inside": {"Running": 3}, "#, "", r#"recorded null, got {"Running":3}"#)]
#[case("core/hpa-bounds", r#"{"create""#, r#"{"refused": 403, "create""#, "step 1: recorded 403, got 201")]
#[case("core/hpa-bounds", "core.hpas", "core.hpa", "no view is named hpa")]
fn the_replayer_notices_a_changed_value(
    #[case] name: &str,
    #[case] from: &str,
    #[case] to: &str,
    #[case] complaint: &str,
) {
    let text = fs::read_to_string(fixture(&format!("recorded/{name}.json"))).unwrap();
    let differences = serde_json::from_str::<Case>(&text.replacen(from, to, 1)).unwrap().replay_embedded();
    assert!(differences.len() == 1 && differences[0].contains(complaint), "{differences:?}");
}
