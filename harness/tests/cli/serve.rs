//! `towtank serve` and `towtank advance`, with no client but our own.

use std::fs;

use rstest::rstest;

use crate::support::{Served, finish, folder_with, towtank};

async fn status_of(client: &kube::Client, method: &str, path: &str, body: Vec<u8>) -> u16 {
    let request = http::Request::builder().method(method).uri(path).body(body.into()).unwrap();
    client.send(request).await.unwrap().status().as_u16()
}

#[test]
fn it_says_which_releases_it_imitates() {
    let releases = &Served::start("versions: {kueue: 0.19.2}", &[]).releases;
    assert!(releases.starts_with("imitating Kubernetes 1.34, Kueue 0.19.2, "), "{releases}");
}

#[test]
fn advance_moves_a_stopped_clock_by_exactly_that_much() {
    let served = Served::start("{}", &["--speed", "0"]);
    let advance = |by| finish(towtank().current_dir(served.path()).args(["advance", by])).stdout;
    assert_eq!(advance("10m"), "advanced by 10m0s; the cluster's time is 2026-01-01T00:10:00Z\n");
    assert_eq!(advance("1500ms"), "advanced by 1.5s; the cluster's time is 2026-01-01T00:10:01.5Z\n");
}

#[tokio::test]
#[expect(clippy::disallowed_methods, reason = "it compares the two clocks")]
async fn a_running_clock_reads_the_walls_time_and_keeps_an_advance() {
    use jiff::{SignedDuration, Timestamp};
    let served = Served::start("{}", &[]);
    let client = served.client(|_| {}).await;
    for (by, ahead) in [("0", 0), ("1h", 1), ("0", 1)] {
        let request = http::Request::post(format!("/towtank/v1/advance?by={by}")).body(Vec::new()).unwrap();
        let before = Timestamp::now() - SignedDuration::from_millis(5);
        let reply: serde_json::Value = client.request(request).await.unwrap();
        let read = reply["now"].as_str().unwrap().parse::<Timestamp>().unwrap() - SignedDuration::from_hours(ahead);
        assert!((before..=Timestamp::now()).contains(&read), "it read {read} soon after {before}");
    }
}

#[tokio::test]
async fn without_the_token_only_what_is_public_answers() {
    let served = Served::start("{}", &["--speed", "0"]);
    let anonymous = served.client(|config| config.auth_info.token = None).await;
    let impostor = served.client(|config| config.auth_info.token = Some("guess".to_owned().into())).await;
    for (method, path) in [
        ("POST", "/towtank/v1/advance?by=1h"),
        ("POST", "/towtank/v1/apply"),
        ("POST", "/towtank/v1/reset"),
        ("GET", "/towtank/v1/timeline"),
        ("GET", "/towtank/v1/report"),
        ("GET", "/towtank/v1/explain?subject=job/a"),
        ("POST", "/towtank/v1/kueue"),
        ("GET", "/towtank/v1/kueue/metrics"),
        ("POST", "/towtank/v1/controllers"),
        ("GET", "/api/v1/secrets"),
        ("DELETE", "/api/v1/namespaces/default"),
    ] {
        assert_eq!(status_of(&anonymous, method, path, Vec::new()).await, 403, "{path}");
        assert_eq!(status_of(&impostor, method, path, Vec::new()).await, 401, "{path}");
    }
    assert_eq!(status_of(&anonymous, "GET", "/version", Vec::new()).await, 200);
    assert!(finish(towtank().current_dir(served.path()).args(["advance", "0"])).stdout.ends_with("T00:00:00Z\n"));
}

#[tokio::test]
async fn bad_requests_are_refused_and_the_server_goes_on() {
    let served = Served::start("{}", &["--speed", "0"]);
    let client = served.client(|_| {}).await;
    assert_eq!(status_of(&client, "POST", "/api/v1/namespaces", vec![b' '; 4 << 20]).await, 413);
    assert_eq!(status_of(&client, "POST", "/api/v1/namespaces", vec![b'['; 1 << 20]).await, 400);
    assert_eq!(status_of(&client, "POST", "/towtank/v1/advance?by=soon", Vec::new()).await, 400);
    assert_eq!(status_of(&client, "POST", "/towtank/v1/advance?by=3651d", Vec::new()).await, 400);
    assert_eq!(status_of(&client, "GET", "/towtank/v1/advance?by=1s", Vec::new()).await, 405);
    assert_eq!(status_of(&client, "GET", "/api/v1/namespaces", Vec::new()).await, 200);
}

#[rstest]
#[case::another_cluster("apiVersion: v1\nkind: Config\nclusters: [{name: production}]\n")]
#[case::no_kubeconfig_at_all("my notes")]
fn a_file_that_towtank_did_not_write_is_left_alone(#[case] text: &str) {
    let folder = folder_with(&[("config", text)]);
    for command in [&["serve"][..], &["advance", "1s"]] {
        let run = finish(towtank().current_dir(folder.path()).args(command).args(["--kubeconfig", "config"]));
        assert_eq!(run.code, Some(2));
        assert!(run.stderr.contains("not a kubeconfig that towtank wrote"), "{}", run.stderr);
    }
    assert_eq!(fs::read_to_string(folder.path().join("config")).unwrap(), text);
}

#[test]
fn a_kubeconfig_left_by_a_killed_server_is_replaced() {
    let mut first = Served::start("{}", &[]);
    first.process.kill().unwrap();
    let stale = fs::read_to_string(first.kubeconfig()).unwrap();
    let _second = Served::start("{}", &["--kubeconfig", first.kubeconfig().to_str().unwrap()]);
    assert_ne!(fs::read_to_string(first.kubeconfig()).unwrap(), stale);
}

#[cfg(unix)]
#[test]
fn ctrl_c_stops_it_and_takes_the_private_kubeconfig_along() {
    use std::os::unix::fs::PermissionsExt;

    use crate::support::send_signal;

    let mut served = Served::start("{}", &[]);
    assert_eq!(fs::metadata(served.kubeconfig()).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(send_signal("INT", served.process.id()));
    assert_eq!(served.process.wait().unwrap().code(), Some(0));
    assert!(!served.kubeconfig().exists());
}

#[tokio::test]
async fn a_token_secret_is_all_that_a_client_needs_until_it_is_deleted() {
    use base64::{Engine, prelude::BASE64_STANDARD};
    const SECRETS: &str = "/api/v1/namespaces/default/secrets";
    let served = Served::start("{}", &[]);
    let admin = served.client(|_| {}).await;
    let metadata = serde_json::json!({"name": "key", "annotations": {"kubernetes.io/service-account.name": "default"}});
    let secret = serde_json::json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
    let request = http::Request::post(SECRETS).header("content-type", "application/json");
    admin.request_text(request.body(secret.to_string().into_bytes()).unwrap()).await.unwrap();
    let path = format!("{SECRETS}/key");
    let secret: serde_json::Value = admin.request(http::Request::get(&path).body(Vec::new()).unwrap()).await.unwrap();
    let entry =
        |key: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap();
    let der: String = entry("ca.crt").lines().filter(|line| !line.starts_with('-')).collect();
    let robot = served
        .client(|config| {
            config.root_cert = Some(vec![BASE64_STANDARD.decode(der).unwrap()]);
            config.auth_info.token = Some(entry("token").into());
        })
        .await;
    assert_eq!(status_of(&robot, "GET", "/api", Vec::new()).await, 200);
    assert_eq!(status_of(&robot, "GET", &path, Vec::new()).await, 403);
    assert_eq!(status_of(&admin, "DELETE", &path, Vec::new()).await, 200);
    assert_eq!(status_of(&robot, "GET", "/api", Vec::new()).await, 401);
}
