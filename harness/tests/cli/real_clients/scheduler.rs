use super::{Session, WEB, assert_has};

#[test]
#[ignore = "needs kube-scheduler and kubectl"]
fn the_real_scheduler_binds_pods_when_ours_is_off() {
    let session = Session::start(&["--controllers", "*,-scheduler"]);
    session.write("web.yaml", WEB);
    session.run("kubectl apply -f web.yaml");
    session.run("kubectl wait deployment/web --for=jsonpath={.status.replicas}=2 --timeout=60s");
    assert_eq!(session.run("kubectl get pods -o jsonpath={.items[*].spec.nodeName}"), "");

    let _scheduler = session.spawn("kube-scheduler --kubeconfig=towtank.kubeconfig --secure-port=0");
    session.run("kubectl rollout status deployment/web --timeout=60s");
    assert_has(&session.run("kubectl get leases -n kube-system -o name"), "kube-scheduler");

    let events = session.spawn("kubectl get events -w");
    session.write("web.yaml", &WEB.replace("500m", "64"));
    session.run("kubectl apply -f web.yaml");
    assert_has(&events.line_with("FailedScheduling"), "0/2 nodes are available: 2 Insufficient cpu");
}
