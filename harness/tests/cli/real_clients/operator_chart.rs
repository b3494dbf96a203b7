//! A chart with the traits of real operators' charts: hooks, a webhook, and copies of built-in CRDs.

use serde_json::{Value, json};

use super::{Session, assert_has};
use crate::support::{Served, finish, towtank};

/// It mounts a certificate that only the hook would make, and Kueue's Configuration.
const MANAGER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager}
spec:
  selector: {matchLabels: {app: manager}}
  template:
    metadata: {labels: {app: manager}}
    spec:
      containers:
        - name: manager
          image: 'kueue:v0.19.2'
          volumeMounts: [{name: tls, mountPath: /tls}, {name: config, mountPath: /config}]
      volumes: [{name: tls, secret: {secretName: serving-cert}}, {name: config, configMap: {name: kueue-manager-config}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kueue-manager-config}
data:
  controller_manager_config.yaml: '{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, fairSharing: {preemptionStrategies: [LessThanInitialShare]}}'
---
apiVersion: v1
kind: Service
metadata: {name: webhook}
spec: {selector: {app: manager}, ports: [{port: 443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {service: {name: webhook, namespace: system}}
    rules: [{apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: certificate
  annotations: {helm.sh/hook: 'pre-install,post-install'}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers: [{name: main, image: certgen, args: [create, --secret-name=serving-cert]}]
";

const WORK: &str = "
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: team}
spec:
  namespaceSelector: {}
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: any, resources: [{name: cpu, nominalQuota: 2}]}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main}
spec: {clusterQueue: team}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, labels: {kueue.x-k8s.io/queue-name: main}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: work, command: [sleep, '1'], resources: {requests: {cpu: 1}}}]
";

impl Session {
    fn copy_of_crd(&self, name: &str) -> String {
        let built_in: Value = serde_json::from_str(&self.run(&format!("kubectl get crd {name} -o json"))).unwrap();
        let (api_version, kind, spec) = (&built_in["apiVersion"], &built_in["kind"], &built_in["spec"]);
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
    }

    fn own_crds(&self) -> String {
        self.run("kubectl get crd -l !towtank/built-in -o jsonpath={.items[*].spec.names.kind}")
    }
}

#[test]
#[ignore = "needs helm and kubectl"]
fn it_installs_on_a_default_cluster_and_its_kinds_work() {
    let session = Session(Served::without_a_cluster_file(&["--speed", "20"]));
    session.write("chart/Chart.yaml", "apiVersion: v2\nname: operator\nversion: 1.0.0");
    session.write("chart/crds/sets.yaml", &session.copy_of_crd("jobsets.jobset.x-k8s.io"));
    session.write("chart/templates/queues.yaml", &session.copy_of_crd("localqueues.kueue.x-k8s.io"));
    session.write("chart/templates/manager.yaml", MANAGER);
    let installed = session.attempt("helm install op ./chart -n system --create-namespace --wait --timeout=60s");
    assert!(installed.stdout.contains("STATUS: deployed"), "{}", installed.stderr);
    assert_eq!(session.own_crds(), "JobSet LocalQueue");

    session.write("work.yaml", WORK);
    let applied = session.attempt("kubectl apply -f work.yaml");
    assert_eq!(applied.code, Some(0), "{}", applied.stderr);
    assert_has(&applied.stderr, r#"Warning: nothing runs behind the webhook "guard.example.com""#);
    session.run("kubectl wait job/train --for=condition=Complete --timeout=60s");
    assert_eq!(session.run("kubectl get clusterqueue team -o jsonpath={.status.fairSharing.weightedShare}"), "0");
    assert_has(&finish(towtank().current_dir(session.0.path()).arg("timeline")).stdout, "Kueue is now 0.19.2");

    session.run("kubectl scale deployment manager -n system --replicas=0");
    assert_has(&session.attempt("kubectl create job late --image=work").stderr, "no endpoints available");
    assert_has(&session.run("helm uninstall op -n system --wait --timeout=60s"), "uninstalled");
    assert_eq!(session.own_crds(), "JobSet");
    assert_eq!(session.run("kubectl get localqueues -o name"), "");
}

#[test]
#[ignore = "needs kubectl"]
fn kubectl_brings_and_removes_a_copy_of_a_built_in_crd() {
    let session = Session::start(&["--speed", "0"]);
    session.write("crd.json", &session.copy_of_crd("scaledobjects.keda.sh").replace(r#""so""#, r#""mine""#));
    for verb in ["create", "apply", "apply --server-side"] {
        let brought = session.attempt(&format!("kubectl {verb} -f crd.json"));
        assert_eq!((brought.code, &*session.own_crds()), (Some(0), "ScaledObject"), "{verb}: {}", brought.stderr);
        assert_has(&session.run("kubectl get --raw /apis/keda.sh/v1alpha1"), "mine");
        session.run("kubectl delete -f crd.json --timeout=60s");
        assert_eq!(session.own_crds(), "");
        assert_has(&session.run("kubectl get --raw /apis/keda.sh/v1alpha1"), r#""so""#);
    }
}
