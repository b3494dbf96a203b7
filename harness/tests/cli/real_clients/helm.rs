use super::{Session, WEB, assert_has};

#[test]
#[ignore = "needs helm and kubectl"]
fn install_upgrade_and_uninstall() {
    let session = Session::start(&[]);
    session.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0");
    session.write("chart/values.yaml", "replicas: 1");
    session.write("chart/templates/web.yaml", &WEB.replace("replicas: 2", "replicas: {{ .Values.replicas }}"));
    session.write(
        "chart/templates/service.yaml",
        "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}",
    );
    let ready = || session.run("kubectl get deployments -n shop -o jsonpath={.items[*].status.readyReplicas}");

    assert_has(
        &session.run("helm install web ./chart -n shop --create-namespace --wait --timeout=60s"),
        "STATUS: deployed",
    );
    assert_eq!(ready(), "1");
    assert_has(&session.run("helm upgrade web ./chart -n shop --set replicas=3 --wait --timeout=60s"), "REVISION: 2");
    assert_eq!(ready(), "3");
    assert_has(&session.run("helm uninstall web -n shop --wait --timeout=60s"), "uninstalled");
    assert_eq!(session.run("kubectl get deployments,services,secrets -n shop -o name"), "");
}
