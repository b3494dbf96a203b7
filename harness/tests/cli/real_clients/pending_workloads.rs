//! The guide to Kueue's visibility API, by each of its ways in.

use super::{Session, assert_has, get_through};

const LISTING: &str = "/apis/visibility.kueue.x-k8s.io/v1beta1/clusterqueues/cluster-queue/pendingworkloads";

#[test]
#[ignore = "needs kubectl"]
fn the_waiting_jobs_are_listed_to_kubectl_its_proxy_and_a_service_account() {
    let session = Session::start(&["--speed", "0"]);
    for name in ["queues.yaml", "job.yaml", "reader.yaml"] {
        let fixture = format!("{}/../fixtures/pending-workloads/manifests/{name}", env!("CARGO_MANIFEST_DIR"));
        session.write(name, &std::fs::read_to_string(fixture).unwrap());
    }
    assert_has(&session.attempt("kubectl apply -f queues.yaml").stderr, "deprecated");
    for _ in 0..6 {
        session.run("kubectl create -f job.yaml");
    }
    let listing = session.run(&format!("kubectl get --raw {LISTING}"));
    assert_eq!(listing.matches("positionInClusterQueue").count(), 3, "{listing}");

    let proxy = session.spawn("kubectl proxy --address=127.0.0.1 --port=0");
    assert_has(&get_through(&proxy, LISTING), listing.trim());

    let as_account = format!("kubectl get --raw {LISTING} --token={}", session.run("kubectl create token default"));
    assert_has(&session.attempt(&as_account).stderr, "Forbidden");
    session.run("kubectl apply -f reader.yaml");
    assert_eq!(session.run(&as_account), listing);
}
