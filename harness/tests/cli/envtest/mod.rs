//! `towtank envtest`, and the programs that it writes.
#![cfg(unix)]

mod plane;
mod webhooks;

use std::{
    fs,
    net::TcpStream,
    process::{Command, Stdio},
};

use plane::{Authority, Client, Plane, assets, free_port};
use serde_json::{Value, json};

use crate::support::{finish, folder_with, send_signal, towtank, until};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

fn pod_spec() -> Value {
    json!({"containers": [{"name": "a", "image": "a"}]})
}

async fn let_group(admin: &Client, group: &str, verb: &str) {
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": [verb]}]);
    admin.create(&format!("{rbac}/roles"), json!({"metadata": {"name": "a"}, "rules": rules})).await;
    let (role, subjects) = (json!({"kind": "Role", "name": "a"}), json!([{"kind": "Group", "name": group}]));
    let binding = json!({"metadata": {"name": "a"}, "roleRef": role, "subjects": subjects});
    admin.create(&format!("{rbac}/rolebindings"), binding).await;
}

/// Makes a Deployment, and gives the phases of the pods a minute later.
async fn pods_of_a_deployment(admin: &Client) -> Vec<Value> {
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod_spec()});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    admin
        .create("/apis/apps/v1/namespaces/default/deployments", json!({"metadata": {"name": "a"}, "spec": spec}))
        .await;
    assert_eq!(admin.send("POST", "/towtank/v1/advance?by=1m", Value::Null).await.code, 200);
    let pods = admin.get(PODS).await.body;
    pods["items"].as_array().unwrap().iter().map(|pod| pod["status"]["phase"].clone()).collect()
}

#[tokio::test]
async fn by_default_it_is_as_bare_as_envtest_and_stops_on_a_signal() {
    let mut plane = Plane::start(&[], "", &[]);
    assert_eq!(plane.client(json!({})).await.get("/healthz").await.code, 200);
    let admin = plane.admin().await;
    let service = admin.get(&format!("{SERVICES}/kubernetes")).await;
    assert_eq!((&service.body["spec"]["clusterIP"], service.warnings.len()), (&json!("10.0.0.1"), 0));
    let endpoints = admin.get("/api/v1/namespaces/default/endpoints/kubernetes").await.body;
    assert_eq!(endpoints["subsets"][0]["ports"][0]["port"], service.body["spec"]["ports"][0]["targetPort"]);

    assert_eq!(pods_of_a_deployment(&admin).await, [Value::Null; 0]);
    for path in ["/api/v1/nodes", "/api/v1/serviceaccounts", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"]
    {
        assert_eq!(admin.get(path).await.body["items"], json!([]), "{path}");
    }
    for program in [&mut plane.api_server, &mut plane.etcd] {
        assert!(send_signal("TERM", program.0.id()));
        assert!(program.0.wait().unwrap().success());
    }
}

#[tokio::test]
async fn a_client_certificate_gives_a_user_and_groups_to_rbac() {
    let plane = Plane::start(&[], "", &[]);
    let (admin, ada) = (plane.admin().await, plane.certified(plane.clients.user("ada", "crew")).await);
    let who = &ada.create(WHO_AM_I, json!({})).await["status"]["userInfo"];
    assert_eq!((&who["username"], &who["groups"]), (&json!("ada"), &json!(["crew", "system:authenticated"])));
    assert_eq!(ada.get(CONFIG_MAPS).await.code, 403);
    let_group(&admin, "crew", "list").await;
    assert_eq!(ada.get(CONFIG_MAPS).await.code, 200);
    assert_eq!(ada.get(PODS).await.code, 403);
    assert_eq!(ada.send("POST", "/towtank/v1/advance?by=1m", Value::Null).await.code, 403);

    assert_eq!(plane.client(json!({})).await.get(CONFIG_MAPS).await.code, 403);
    for untrusted in [Authority::new().user("admin", "system:masters"), plane.clients.server("127.0.0.1", 4000)] {
        assert_eq!(plane.certified(untrusted).await.get("/version").await.code, 401);
    }
}

#[tokio::test]
async fn the_variable_adds_controllers_and_nodes() {
    let files = [("cluster.yaml", "nodePools: [{name: a, count: 1, allocatable: {cpu: 4, memory: 8Gi}}]")];
    for (extras, phase) in [("*", "Running"), ("cluster.yaml", "Running"), ("deployment,replicaset", "Pending")] {
        let plane = Plane::start(&[], extras, &files);
        assert_eq!(pods_of_a_deployment(&plane.admin().await).await, [phase], "{extras}");
    }
}

#[tokio::test]
async fn a_flag_is_followed_or_else_named_in_a_warning() {
    let flags = [
        "--disable-admission-plugins=DefaultTolerationSeconds,TaintNodesByCondition",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement,AlwaysPullImages",
        "--feature-gates=ImageVolume=true,DRAExtendedResource=true,SidecarContainers=true",
        "--service-cluster-ip-range=172.30.0.0/30",
        "--service-node-port-range=20000-20000",
        "--token-auth-file=tokens.csv",
        "--v=4",
    ];
    let plane = Plane::start(&flags, "", &[("tokens.csv", "secret,ada,7,\"crew,guests\"\n")]);
    let admin = plane.admin().await;
    let expected = ["--enable-admission-plugins=AlwaysPullImages", "--feature-gates=ImageVolume=true"];
    let expected = expected.map(|flag| format!("299 - \"towtank's kube-apiserver does not follow {flag}\""));
    assert_eq!(admin.get("/api").await.warnings, expected);
    assert_eq!(admin.get("/api").await.warnings, [""; 0]);

    let pod = admin.create(PODS, json!({"metadata": {"name": "a"}, "spec": pod_spec()})).await;
    assert!(pod["spec"]["tolerations"].is_null() && pod["spec"]["serviceAccountName"].is_null(), "{pod}");
    assert!(admin.create("/api/v1/nodes", json!({"metadata": {"name": "a"}})).await["spec"]["taints"].is_null());
    let service = json!({"metadata": {"name": "a"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    let spec = &admin.create(SERVICES, service).await["spec"];
    assert_eq!((&spec["clusterIP"], &spec["ports"][0]["nodePort"]), (&json!("172.30.0.2"), &json!(20000)));

    let class = json!({"metadata": {"name": "a"}, "spec": {"extendedResourceName": "example.com/gpu"}});
    assert_eq!(admin.create("/apis/resource.k8s.io/v1/deviceclasses", class.clone()).await["spec"], class["spec"]);

    let_group(&admin, "guests", "create").await;
    let ada = plane.client(json!({"token": "secret"})).await;
    for (blocks, code) in [(true, 403), (false, 201)] {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1", "blockOwnerDeletion": blocks});
        let reply = ada.send("POST", CONFIG_MAPS, json!({"metadata": {"name": "a", "ownerReferences": [owner]}})).await;
        assert_eq!(reply.code, code, "{reply:?}");
    }
}

#[tokio::test]
async fn always_allow_lets_anyone_in_who_is_not_anonymous_where_that_is_off() {
    let plane = Plane::start(&["--authorization-mode=AlwaysAllow", "--anonymous-auth=false"], "", &[]);
    assert_eq!(plane.certified(plane.clients.user("ada", "crew")).await.get(PODS).await.code, 200);
    assert_eq!(plane.client(json!({})).await.get(PODS).await.code, 401);
}

#[test]
fn it_replaces_only_its_own_programs() {
    let folder = folder_with(&[("etcd", "the real one")]);
    let refused = finish(towtank().arg("envtest").arg(folder.path()));
    assert!(refused.code == Some(2) && refused.stderr.contains("etcd exists, and is not a program that towtank wrote"));
    assert_eq!(fs::read_to_string(folder.path().join("etcd")).unwrap(), "the real one");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    let assets = assets(folder.path());
    assert_eq!(finish(towtank().arg("envtest").arg(&assets)).code, Some(0));
    for (flag, why) in [
        ("--secure-port=high", r#"invalid argument "high" for --secure-port"#),
        ("--service-cluster-ip-range=10.0.0.0/33", "it must be a CIDR"),
        ("--v=1", "cannot read nowhere/apiserver.crt"),
    ] {
        let failed =
            finish(Command::new(assets.join("kube-apiserver")).args(["--cert-dir=nowhere", "--secure-port=1", flag]));
        assert!(failed.code == Some(2) && failed.stderr.contains(why), "{}", failed.stderr);
    }
}

#[test]
fn a_program_ends_when_the_test_process_does() {
    let (folder, port) = (folder_with(&[]), free_port());
    let mut parent = Command::new("sh");
    parent.args(["-c", r#""$0" --listen-client-urls=http://127.0.0.1:$1 & read line"#]);
    parent.arg(assets(folder.path()).join("etcd")).arg(port.to_string()).stdin(Stdio::piped());
    let mut parent = parent.spawn().unwrap();
    until("etcd to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    parent.wait().unwrap();
    until("etcd to stop", || TcpStream::connect(("127.0.0.1", port)).is_err());
}
