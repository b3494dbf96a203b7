use super::{Session, WEB, assert_has, get_through};

const IMAGE: &str = "kubectl get deployment web -o jsonpath={.spec.template.spec.containers[*].image}";

fn with_web() -> Session {
    let session = Session::start(&[]);
    session.write("web.yaml", WEB);
    assert_eq!(session.run("kubectl apply -f web.yaml"), "deployment.apps/web created\n");
    assert_has(&session.run("kubectl rollout status deployment/web --timeout=60s"), "successfully rolled out");
    session
}

#[test]
#[ignore = "needs kubectl"]
fn client_side_apply_and_diff() {
    let session = with_web();
    assert_eq!(session.run("kubectl apply -f web.yaml"), "deployment.apps/web unchanged\n");
    assert_eq!(session.run("kubectl diff -f web.yaml"), "");

    session.write("web.yaml", &WEB.replace("web:1", "web:2"));
    let diff = session.attempt("kubectl diff -f web.yaml");
    assert_eq!(diff.code, Some(1), "{}", diff.stderr);
    assert_has(&diff.stdout, "- - image: web:1 + - image: web:2");
    assert_eq!(session.run(IMAGE), "web:1");

    assert_eq!(session.run("kubectl apply -f web.yaml"), "deployment.apps/web configured\n");
    assert_has(&session.run("kubectl rollout status deployment/web --timeout=60s"), "successfully rolled out");
    assert_eq!(session.run(IMAGE), "web:2");

    session.write("web.yaml", &WEB.replace("replicas", "copies"));
    assert_has(&session.attempt("kubectl apply -f web.yaml").stderr, r#"unknown field "spec.copies""#);
    session.write(
        "list.yaml",
        "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}]",
    );
    assert_eq!(session.run("kubectl apply -f list.yaml"), "configmap/a created\n");
}

#[test]
#[ignore = "needs kubectl"]
fn server_side_apply_conflicts_with_a_scale() {
    let session = Session::start(&[]);
    session.write("web.yaml", WEB);
    assert_eq!(session.run("kubectl apply --server-side -f web.yaml"), "deployment.apps/web serverside-applied\n");
    session.run("kubectl scale deployment web --replicas=3");
    assert_has(&session.attempt("kubectl apply --server-side -f web.yaml").stderr, "Apply failed with 1 conflict");
    session.run("kubectl apply --server-side --force-conflicts -f web.yaml");
    assert_eq!(session.run("kubectl get deployment web -o jsonpath={.spec.replicas}"), "2");
}

#[test]
#[ignore = "needs kubectl"]
fn create_watch_wait_and_logs() {
    let session = Session::start(&[]);
    session.run("kubectl create job first --image=tool:1 -- sleep 3600");
    let watch = session.spawn("kubectl get jobs -w");
    assert_has(&watch.line_with("first"), "first Running 0/1");

    session.run("kubectl create job quick --image=tool:1 -- sleep 1");
    assert_has(&watch.line_with("Complete"), "quick Complete 1/1");
    assert_eq!(
        session.run("kubectl wait job/quick --for=condition=Complete --timeout=60s"),
        "job.batch/quick condition met\n"
    );
    let log = session.run("kubectl logs job/quick");
    assert_has(&log, "no container runs");
    assert_has(&log, "quick ended with exit code 0");
}

#[test]
#[ignore = "needs kubectl"]
fn a_log_is_followed_to_its_end_and_nothing_can_be_entered() {
    let session = Session::start(&["--speed", "0"]);
    session.run("kubectl run once --restart=Never --image=tool:1 --command -- sleep 60");
    session.run(
        "kubectl run again --restart=OnFailure --image=tool:1 --annotations=towtank/exit-code=3 --command -- sleep 60",
    );
    session.run("kubectl run always --image=tool:1");
    for line in ["exec once -- ls", "attach once", "port-forward once :80"] {
        assert_has(&session.attempt(&format!("kubectl {line}")).stderr, "nothing runs in pod once");
    }
    let logs = ["once", "again", "always"].map(|pod| session.spawn(&format!("kubectl logs -f {pod}")));
    logs.iter().for_each(|log| drop(log.line_with("started")));
    session.write("empty", "");
    session.run("kubectl create --raw /towtank/v1/advance?by=1m -f empty");
    session.run("kubectl delete pod always");
    for (mut log, code) in logs.into_iter().zip([0, 3, 137]) {
        assert_has(&log.line_with("00:01:00Z"), &format!("ended with exit code {code}"));
        assert!(log.child.wait().unwrap().success());
    }
}

#[test]
#[ignore = "needs kubectl"]
fn scale_label_and_describe() {
    let session = with_web();
    session.run("kubectl scale deployment web --current-replicas=2 --replicas=4");
    session.run("kubectl wait deployment/web --for=jsonpath={.status.readyReplicas}=4 --timeout=60s");
    session.run("kubectl label deployment web tier=front");
    assert_has(&session.run("kubectl get deployments -l tier=front -o wide"), "web 4/4 4 4");
    assert_has(&session.run("kubectl describe deployment web"), "4 desired | 4 updated | 4 total | 4 available");
    assert_has(&session.run("kubectl describe nodes"), "Non-terminated Pods: (2 in total)");
    assert_has(&session.run("kubectl describe pods"), "Successfully assigned default/web-");
    assert_has(&session.run("kubectl get all"), "replicaset.apps/web-");
}

#[test]
#[ignore = "needs kubectl"]
fn drain_moves_the_pods_unless_a_budget_forbids_it() {
    let session = with_web();
    let nodes = session.run("kubectl get nodes -o jsonpath={.items[*].metadata.name}");
    let (first, second) = nodes.split_once(' ').unwrap();
    assert_has(&session.attempt(&format!("kubectl drain {first} --timeout=60s")).stdout, "drained");
    session.run("kubectl rollout status deployment/web --timeout=60s");
    assert_eq!(session.run("kubectl get pods -o jsonpath={.items[*].spec.nodeName}"), format!("{second} {second}"));

    session.run("kubectl create poddisruptionbudget web --selector=app=web --min-available=2");
    session.run("kubectl wait poddisruptionbudget/web --for=jsonpath={.status.currentHealthy}=2 --timeout=60s");
    let refused = session.attempt(&format!("kubectl drain {second} --timeout=1s"));
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, "Cannot evict pod as it would violate the pod's disruption budget");
}

#[test]
#[ignore = "needs kubectl"]
fn explain_knows_built_in_and_custom_kinds() {
    let session = Session::start(&[]);
    assert_has(&session.run("kubectl explain pod.spec.containers"), "name <string> -required-");
    assert_has(
        &session.run("kubectl explain job.spec --recursive"),
        "completionMode <string> enum: Indexed, NonIndexed",
    );
    assert_has(&session.run("kubectl explain clusterqueue.spec"), "resourceGroups <[]Object>");
}

#[test]
#[ignore = "needs kubectl"]
fn proxy_serves_the_api_without_a_token() {
    let session = Session::start(&[]);
    let proxy = session.spawn("kubectl proxy --address=127.0.0.1 --port=0");
    assert_has(&get_through(&proxy, "/api/v1/namespaces/default"), r#""phase":"Active""#);
}

#[test]
#[ignore = "needs kubectl"]
fn auth_can_i_follows_the_roles() {
    let session = Session::start(&[]);
    session.run("kubectl create serviceaccount robot");
    session.run("kubectl create role reader --verb=get,list --resource=pods");
    session.run("kubectl create rolebinding reader --role=reader --serviceaccount=default:robot");
    let token = session.run("kubectl create token robot");
    for caller in [format!("--token={token}"), "--as=system:serviceaccount:default:robot".to_owned()] {
        assert_eq!(session.run(&format!("kubectl auth can-i list pods {caller}")), "yes\n");
        assert_eq!(session.attempt(&format!("kubectl auth can-i delete pods {caller}")).stdout, "no\n");
        assert_has(&session.run(&format!("kubectl auth whoami {caller}")), "system:serviceaccount:default:robot");
    }
    assert_eq!(session.run("kubectl auth can-i delete pods"), "yes\n");
}
