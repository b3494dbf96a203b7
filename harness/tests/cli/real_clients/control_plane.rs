#![cfg(unix)]

use std::{fs, process::Stdio, thread, time::Duration};

use super::{TWO_NODES, WEB};
use crate::support::{folder_with, send_signal, towtank, until};

/// By default, the controller manager gives up a node that has been silent for 50 s.
const STALL: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs etcd and Kubernetes' servers, and takes over a minute"]
fn nodes_outlive_a_stall_of_their_heartbeats() {
    let steps = "[{wait: 1m}, {apply: web.yaml}, {waitUntil: {kind: Deployment, state: Ready}}]";
    let scenario = format!("cluster:\n  {TWO_NODES}\nsteps: {steps}");
    let folder = folder_with(&[("web.yaml", WEB), ("scenario.yaml", &scenario)]);
    let mut command = towtank();
    command.current_dir(&folder).env("TMPDIR", folder.path()).args(["run", "scenario.yaml", "--target", "local"]);
    let mut run = command.stdout(Stdio::null()).spawn().unwrap();

    let has_seen_the_nodes = || {
        let mut entries = fs::read_dir(&folder).unwrap().flatten();
        entries.any(|entry| {
            fs::read_to_string(entry.path().join("kube-controller-manager.log")).is_ok_and(|log| log.contains("pool-1"))
        })
    };
    until("the nodes", || {
        assert_eq!(run.try_wait().unwrap(), None, "the run ended before it could be stalled");
        has_seen_the_nodes()
    });
    assert!(send_signal("STOP", run.id()));
    thread::sleep(STALL);
    assert!(send_signal("CONT", run.id()));
    assert!(run.wait().unwrap().success());
}
