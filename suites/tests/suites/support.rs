//! Runs the scenario files in `fixtures/`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use towtank::{ErrorKind, Finding, Result, Scenario, Tank};

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(path)
}

/// Plays `fixtures/<name>.yaml`, lets `check` assert more on the cluster that it leaves, and compares the timeline and
/// the outcome with those in `snapshots/` beside the file. On a real target the file's own expectations and the
/// outcome are what counts.
pub fn play(name: &str, check: impl AsyncFnOnce(&Tank) -> Result) -> Result {
    let file = fixture(&format!("{name}.yaml"));
    let scenario = Scenario::from_file(&file)?;
    let run = towtank::run(scenario.cluster(), async |tank| {
        tank.play(&scenario).await.inspect_err(|_| eprintln!("{}", tank.timeline()))?;
        let texts = (tank.is_fake().then(|| tank.timeline()), tank.outcome().await?);
        if tank.is_fake() {
            assert_findings(name, tank).await?;
            check(tank).await?;
        }
        Ok(texts)
    });
    let (timeline, outcome) = match run {
        Err(error) if error.kind() == ErrorKind::Skipped => {
            eprintln!("SKIPPED {name}: {error}");
            return Ok(());
        }
        run => run?,
    };

    let stem = file.file_stem().unwrap().to_str().unwrap();
    let folder = file.with_file_name("snapshots");
    insta::with_settings!({snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(format!("{stem}.outcome"), outcome);
        if let Some(timeline) = timeline {
            insta::assert_snapshot!(format!("{stem}.timeline"), timeline);
        }
    });
    Ok(())
}

/// The scenarios that show a mistake, with the check that must find it. On all others no check may fire.
const MISTAKES: &[(&str, &str)] = &[
    ("aks-provisioning/troubleshooting-requests-off", "unanswered-gate"),
    ("aks-provisioning/troubleshooting", "unsupplied-flavor"),
    ("cluster-scaling/scale-down-blocked", "idle-node"),
    ("karpenter/beside-kueue", "unanswered-gate"),
    ("label-policies/namespace-selectors", "missing-namespace-selector"),
];

async fn assert_findings(name: &str, tank: &Tank) -> Result {
    let findings = tank.findings().await?;
    let found: BTreeSet<&str> = findings.iter().map(Finding::check).collect();
    let expected = MISTAKES.iter().filter(|(scenario, _)| *scenario == name).map(|(_, check)| *check).collect();
    assert_eq!(found, expected, "{findings:#?}");
    Ok(())
}

/// Asserts that each of `parts` is in the text, after the one before.
#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { panic!("{part:?} is missing or out of order in:\n{text}") };
        rest = after;
    }
}
