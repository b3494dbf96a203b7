//! How real targets are chosen, and how they fail. The conformance run is what tests them at work.

#![cfg(unix)]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use rstest::rstest;
use tempfile::TempDir;

use crate::support::{Served, finish, folder_with, send_signal, towtank, until};

/// A folder with an empty scenario, and a PATH of its own that holds these shell scripts.
fn machine_with(programs: &[(&str, &str)]) -> TempDir {
    let folder = folder_with(&[("empty.yaml", "steps: []")]);
    ["bin", "tmp"].into_iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
    for tool in ["sh", "rm", "sleep"] {
        std::os::unix::fs::symlink(Path::new("/bin").join(tool), folder.path().join("bin").join(tool)).unwrap();
    }
    for (name, script) in programs {
        let path = folder.path().join("bin").join(name);
        fs::write(&path, format!("#!/bin/sh\necho \"{name} $*\" >>\"$CALLS\"\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder
}

fn run_on(machine: &TempDir, target: &str) -> std::process::Command {
    let (mut command, at) = (towtank(), |name| machine.path().join(name));
    command.current_dir(machine).env("PATH", at("bin")).env("TMPDIR", at("tmp")).env("CALLS", at("calls"));
    command.env_remove("KUBEBUILDER_ASSETS").env("TOWTANK_TARGET", target).args(["run", "empty.yaml"]);
    command
}

fn calls(machine: &TempDir) -> String {
    fs::read_to_string(machine.path().join("calls")).unwrap_or_default()
}

fn is_tidy(machine: &TempDir) -> bool {
    fs::read_dir(machine.path().join("tmp")).unwrap().next().is_none()
}

#[rstest]
#[case("local", &[], "conda-forge's packages kubernetes-server and etcd")]
#[case("kind", &[], "install kind")]
#[case("kind", &[("kind", "")], "install Docker")]
#[case("kubeconfig", &[], "never takes the current one")]
fn what_is_missing_is_named_with_a_remedy(
    #[case] target: &str,
    #[case] programs: &[(&str, &str)],
    #[case] remedy: &str,
) {
    let machine = machine_with(programs);
    let run = finish(&mut run_on(&machine, target));
    assert_eq!(run.code, Some(2));
    assert!(run.stderr.contains(remedy) && is_tidy(&machine), "{}", run.stderr);
}

#[test]
fn a_kind_cluster_that_fails_to_start_is_deleted() {
    let machine =
        machine_with(&[("docker", ""), ("kind", r#"[ "$1" != create ] || { echo "no such image" >&2; exit 1; }"#)]);
    let run = finish(&mut run_on(&machine, "kind:name=mine,image=node:1"));
    assert_eq!(run.code, Some(1));
    assert!(run.stderr.contains("no such image") && is_tidy(&machine), "{}", run.stderr);
    let calls = calls(&machine);
    let create = calls.lines().find(|call| call.starts_with("kind create cluster --name mine")).unwrap();
    assert!(create.contains("--kubeconfig") && create.ends_with("--image node:1"), "{create}");
    assert!(calls.ends_with("kind delete cluster --name mine --kubeconfig kubeconfig\n"), "{calls}");
}

#[test]
fn kind_mounts_the_schedulers_file_and_a_shared_cluster_is_left_alone() {
    let show = r#"[ "$1" != create ] || { /bin/cat "$8" >"$CALLS.kind"; /bin/cat "${8%/*}/scheduler.json" >"$CALLS.file"; exit 1; }"#;
    let machine = machine_with(&[("docker", ""), ("kind", show)]);
    fs::write(
        machine.path().join("empty.yaml"),
        "cluster: {scheduler: {profiles: [{schedulerName: packer}]}}\nsteps: []",
    )
    .unwrap();
    let skipped = finish(&mut run_on(&machine, "kind:reuse,name=mine"));
    assert!((skipped.stdout + &skipped.stderr).contains("not ours to change") && calls(&machine).is_empty());

    finish(&mut run_on(&machine, "kind"));
    let read = |text: &str| serde_yaml::from_str::<serde_json::Value>(text).unwrap();
    let [kind, file] =
        ["calls.kind", "calls.file"].map(|name| read(&fs::read_to_string(machine.path().join(name)).unwrap()));
    let scheduler = &read(kind["kubeadmConfigPatches"][0].as_str().unwrap())["scheduler"];
    let inside = &kind["nodes"][0]["extraMounts"][0]["containerPath"];
    assert!(inside.is_string() && scheduler["extraArgs"]["config"] == *inside, "{kind}");
    assert_eq!(scheduler["extraVolumes"][0]["hostPath"], *inside);
    assert_eq!(file["profiles"][0]["schedulerName"], "packer");
}

#[test]
fn a_kind_node_has_the_imitated_version_by_default() {
    let machine = machine_with(&[("docker", ""), ("kind", r#"[ "$1" != create ]"#)]);
    finish(&mut run_on(&machine, "kind"));
    assert!(calls(&machine).contains("--image kindest/node:v1.34."), "{}", calls(&machine));
}

#[rstest]
#[case("kind:callback=https://desk.test", "neither an IP address nor a host name")]
#[case("kind:callback=192.0.2", "neither an IP address nor a host name")]
#[case("kind:listen=desk.test", "is not an IP address")]
#[case("local:preload=absent.yaml", "cannot preload absent.yaml")]
fn a_bad_option_is_refused_before_a_cluster_is_made(#[case] target: &str, #[case] cause: &str) {
    let machine = machine_with(&[("docker", ""), ("kind", "")]);
    let run = finish(&mut run_on(&machine, target));
    assert_eq!((run.code, calls(&machine).as_str()), (Some(2), ""));
    assert!(run.stderr.contains(cause), "{}", run.stderr);
}

#[rstest]
#[case::desktop("Docker Desktop", "", "host.docker.internal")]
#[case::linux("Debian", "", "127.0.0.1")]
#[case::named("Debian", ",callback=desk.test", "desk.test")]
#[tokio::test]
async fn kind_is_told_a_host_that_it_can_call(#[case] system: &str, #[case] options: &str, #[case] host: &str) {
    let served = Served::start("{}", &["--controllers", "none"]);
    let kubeconfig = fs::read_to_string(served.kubeconfig()).unwrap().replace("towtank", "kind-mine");
    let machine = machine_with(&[
        ("docker", &format!(r#"[ "$1" = info ] && echo {system} || echo 127.0.0.1"#)),
        ("kind", &format!(r#"[ "$2" = clusters ] && echo mine || printf %s '{kubeconfig}'"#)),
    ]);
    let mut run = run_on(&machine, &format!("kind:reuse,name=mine{options}")).spawn().unwrap();

    let (client, crd) = (served.client(|_| {}).await, "customresourcedefinitions/workloads.kueue.x-k8s.io");
    let definition = loop {
        let request = http::Request::get(format!("/apis/apiextensions.k8s.io/v1/{crd}")).body(Vec::new()).unwrap();
        match client.request::<serde_json::Value>(request).await {
            Ok(definition) => break definition,
            Err(_) => assert_eq!(run.try_wait().unwrap(), None),
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    };
    run.kill().and_then(|()| run.wait()).unwrap();
    let url = definition["spec"]["conversion"]["webhook"]["clientConfig"]["url"].as_str().unwrap();
    assert!(url.starts_with(&format!("https://{host}:")), "{url}");
}

#[rstest]
#[case("v1.35.0", true)]
#[case("v1.34.1-eks-1", false)]
fn another_version_of_kubernetes_gets_a_warning(#[case] version: &str, #[case] is_warned: bool) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = format!(
        "{{clusters: [{{name: a, cluster: {{server: 'http://{}'}}}}], contexts: [{{name: a, context: {{cluster: a}}}}]}}",
        listener.local_addr().unwrap()
    );
    let body = format!(r#"{{"gitVersion": "{version}"}}"#);
    // Every request gets this reply, which lists no kinds, so the run soon ends.
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            write!(&socket, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    let machine = machine_with(&[]);
    fs::write(machine.path().join("config"), kubeconfig).unwrap();
    let run = finish(&mut run_on(&machine, "kubeconfig:path=config,context=a"));
    assert_eq!(
        run.stderr.contains(&format!("warning: the cluster runs Kubernetes {version:?}")),
        is_warned,
        "{}",
        run.stderr
    );
}

#[test]
fn a_kind_cluster_that_was_there_is_neither_used_nor_deleted() {
    let machine = machine_with(&[("docker", ""), ("kind", "echo mine")]);
    let run = finish(&mut run_on(&machine, "kind:name=mine"));
    assert!(run.stderr.contains("a kind cluster named mine exists"), "{}", run.stderr);
    assert_eq!(calls(&machine), "docker version\nkind get clusters\n");
}

#[rstest]
#[case::ctrl_c("INT")]
#[case::killed("KILL")]
fn no_process_outlives_an_interrupted_run(#[case] signal: &str) {
    let server = r#"echo $$ >>"$CALLS.pids"; exec sleep 600"#;
    let machine = machine_with(
        &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"].map(|name| (name, server)),
    );
    let mut run = run_on(&machine, "local").spawn().unwrap();
    let pids = || fs::read_to_string(machine.path().join("calls.pids")).unwrap_or_default();
    until("the servers", || pids().lines().count() == 2);

    assert!(send_signal(signal, run.id()));
    assert!(!run.wait().unwrap().success());
    until("the clean-up", || is_tidy(&machine) && !pids().lines().any(|pid| send_signal("0", pid)));
}

#[test]
fn a_server_that_exits_is_reported_with_its_last_words() {
    let machine = machine_with(&[
        ("etcd", "echo disk full"),
        ("kube-apiserver", "exec sleep 600"),
        ("kube-controller-manager", ""),
        ("kube-scheduler", ""),
    ]);
    let run = finish(&mut run_on(&machine, "local"));
    assert_eq!(run.stderr, "error: etcd has exited\n     = disk full\n");
}

#[tokio::test]
async fn a_named_cluster_with_workloads_is_refused_untouched() {
    let served = Served::start("{}", &["--controllers", "none"]);
    let client = served.client(|_| {}).await;
    let pod = br#"{"metadata": {"name": "theirs"}, "spec": {"containers": [{"name": "main", "image": "x"}]}}"#;
    client
        .request_text(http::Request::post("/api/v1/namespaces/default/pods").body(pod.to_vec()).unwrap())
        .await
        .unwrap();

    let target = format!("kubeconfig:path={},context=towtank", served.kubeconfig().display());
    let run = finish(&mut run_on(&machine_with(&[]), &target));
    assert_eq!(run.code, Some(2));
    assert!(run.stderr.contains("holds other workloads, such as Pod default/theirs"), "{}", run.stderr);
    assert!(client.list_api_group_resources("kueue.x-k8s.io/v1beta2").await.is_err());
}

#[test]
fn a_scenario_for_the_fake_only_is_skipped_with_its_reason() {
    let machine = machine_with(&[]);
    fs::write(machine.path().join("empty.yaml"), "fakeOnly: it needs a CronJob to fire\nsteps: []").unwrap();
    let run = finish(&mut run_on(&machine, "local"));
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), "skipped: it needs a CronJob to fire\n"));
}
