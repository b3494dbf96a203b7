//! The scripts of the GitHub Action, with the variables that a runner sets.
#![cfg(unix)]

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::{
    run::NAP,
    support::{Finished, finish, folder_with, towtank},
};

fn script(name: &str, folder: &Path) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let mut command = Command::new("bash");
    command.arg(root.join(".github/action").join(name)).current_dir(folder).env_remove("TOWTANK_TARGET");
    command.env("GITHUB_ACTION_PATH", root).env("RUNNER_TEMP", folder).env("CI", "true");
    command
}

/// With the summary.
fn run(folder: &Path, paths: &str) -> (Finished, String) {
    let summary = folder.join("summary.md");
    fs::write(&summary, "earlier\n").unwrap();
    let inputs =
        [("PROGRAM", env!("CARGO_BIN_EXE_towtank")), ("PATHS", paths), ("SHARD", "1/1"), ("JUNIT", "new/a b.xml")];
    let finished = finish(script("run.sh", folder).envs(inputs).env("GITHUB_STEP_SUMMARY", &summary));
    (finished, fs::read_to_string(summary).unwrap())
}

#[test]
fn the_summary_shows_a_change_as_a_diff() {
    let odd = "-$(touch x) *.yaml";
    let folder = folder_with(&[(odd, NAP), ("same.yaml", NAP)]);
    let stored = finish(towtank().current_dir(&folder).env_remove("CI").args(["run", ".", "--update-snapshots"]));
    assert_eq!(stored.code, Some(0), "{}", stored.stderr);
    let paths = format!("{odd}\nsame.yaml\n");
    let (finished, summary) = run(folder.path(), &paths);
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    assert!(summary.starts_with("earlier\n## towtank: 2 passed, 0 failed, 0 skipped\n"), "{summary}");

    fs::write(folder.path().join(odd), NAP.replace("'60'", "'61'")).unwrap();
    let (finished, summary) = run(folder.path(), &paths);
    assert_eq!(finished.code, Some(1));
    assert!(summary.contains(&format!("### `{odd}`\n\n```diff\n")), "{summary}");
    let timeline = " 0s  scheduler  Pod default/nap bound to main-0\n-1m0s  kubelet    Pod default/nap succeeded\n";
    assert!(summary.contains(timeline), "no timeline, or its padding differs too: {summary}");
    assert!(summary.contains("\n+Pod default/nap: Running\n"), "no outcome: {summary}");
    assert!(fs::read_to_string(folder.path().join("new/a b.xml")).unwrap().contains(r#"failures="1""#));
    let token = finished.stderr.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    assert!(finished.stderr.ends_with(&format!("\n::{token}::\n")), "{}", finished.stderr);
}

#[test]
fn the_summary_shows_bad_input() {
    let folder = folder_with(&[("bad.yaml", "steps:\n  - advnce: 1m\n")]);
    let (finished, summary) = run(folder.path(), "bad.yaml");
    assert_eq!(finished.code, Some(2));
    assert!(summary.contains("1 failed") && summary.contains("bad.yaml:2"), "{summary}");
    assert!(summary.ends_with("The log has the cause.\n"), "{summary}");
}

/// Gives the calls to the mocks of `gh`, `rustup` and `cargo`, and what was unpacked.
fn install(revision: &str) -> (String, Option<String>) {
    let logs = "#!/bin/sh\necho \"${0##*/} $1 $2 $3\" >>\"$RUNNER_TEMP/calls\"\n";
    let gh = format!("{logs}[ \"$3\" = v1.0.0 ] && tar -czf \"$9/$7\" towtank\n");
    let folder = folder_with(&[("gh", &gh), ("rustup", logs), ("cargo", logs), ("towtank", "released")]);
    for mock in ["gh", "rustup", "cargo"] {
        fs::set_permissions(folder.path().join(mock), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let temp = folder.path().join("temp");
    fs::create_dir(&temp).unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let variables = [
        ("PATH", &*path),
        ("REVISION", revision),
        ("REPOSITORY", "a/b"),
        ("RUNNER_OS", "Linux"),
        ("RUNNER_ARCH", "X64"),
    ];
    let finished = finish(script("install.sh", folder.path()).envs(variables).env("RUNNER_TEMP", &temp));
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    (fs::read_to_string(temp.join("calls")).unwrap(), fs::read_to_string(temp.join("towtank/bin/towtank")).ok())
}

#[test]
fn a_release_is_downloaded_and_any_other_revision_is_built() {
    let build = "rustup toolchain install stable\ncargo +stable install --locked\n";
    assert_eq!(install("v1.0.0"), ("gh release download v1.0.0\n".to_owned(), Some("released".to_owned())));
    assert_eq!(install("main"), (format!("gh release download main\n{build}"), None));
    assert_eq!(install(""), (build.to_owned(), None));
}
