//! Triggers that query a real server, which is a mock on loopback.

use rstest::rstest;
use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, minutes, seconds};
use wiremock::{
    Mock, MockServer, ResponseTemplate,
    matchers::{any, header, path, query_param},
};

use super::{condition, replicas, roomy, scaled_object, scalings_until, worker};

/// The mock has a thread of its own, and `towtank::run` must be called outside any runtime.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn serving(mock: Mock) -> MockServer {
    block_on(async {
        let server = MockServer::start().await;
        server.register(mock).await;
        server
    })
}

fn allowing(server: &MockServer) -> Cluster {
    roomy(&format!("keda: {{liveServers: ['{}']}}", server.uri()))
}

fn series(values: &[&str]) -> ResponseTemplate {
    let result: Value = values.iter().map(|value| json!({"metric": {}, "value": [0, value]})).collect();
    ResponseTemplate::new(200).set_body_json(json!({"status": "success", "data": {"result": result}}))
}

fn prometheus(server: &MockServer, more: &str) -> String {
    let metadata =
        format!("{{serverAddress: '{}/', query: 'sum(rate(hits[1m]))', threshold: '10', {more}}}", server.uri());
    scaled_object(&format!("triggers: [{{type: prometheus, metadata: {metadata}}}]"))
}

fn metrics_api(server: &MockServer, more: &str) -> String {
    let metadata =
        format!("{{url: '{}/stats', valueLocation: queue.waiting, targetValue: '10', {more}}}", server.uri());
    scaled_object(&format!("triggers: [{{type: metrics-api, metadata: {metadata}, authenticationRef: {{name: key}}}}]"))
}

#[test]
fn prometheus_is_asked_afresh_for_each_sync_while_the_clock_stands() -> Result {
    let asked = || {
        Mock::given(path("/api/v1/query")).and(query_param("query", "sum(rate(hits[1m]))")).and(header("X-Team", "a"))
    };
    let server = serving(asked().respond_with(series(&["20"])).up_to_n_times(4));
    block_on(server.register(asked().respond_with(series(&["39.5"]))));
    towtank::run(allowing(&server), async |tank| {
        tank.apply(&worker(0)).await?;
        tank.apply(&prometheus(&server, "customHeaders: X-Team=a")).await?;
        assert_eq!((replicas(tank).await, tank.elapsed()), (1, seconds(0)));
        assert_eq!(scalings_until(tank, 60).await, [(15, 2), (45, 4)]);
        Ok(())
    })
}

#[test]
fn metrics_api_sends_its_key_and_reads_a_quantity() -> Result {
    let reply = ResponseTemplate::new(200).set_body_json(json!({"queue": {"waiting": "30000m"}}));
    let server = serving(Mock::given(path("/stats")).and(header("X-API-KEY", "local")).respond_with(reply));
    towtank::run(allowing(&server), async |tank| {
        let spec = "{env: [{parameter: apiKey, name: BUS}]}";
        tank.apply(&format!(
            "{{apiVersion: keda.sh/v1alpha1, kind: TriggerAuthentication, metadata: {{name: key}}, spec: {spec}}}"
        ))
        .await?;
        tank.apply(&worker(0)).await?;
        tank.apply(&metrics_api(&server, "authMode: apiKey")).await?;
        assert_eq!(scalings_until(tank, 30).await, [(15, 3)]);
        Ok(())
    })
}

#[rstest]
#[case::no_opt_in(false)]
#[case::another_server_listed(true)]
fn a_server_that_is_not_listed_is_never_reached(#[case] lists_another: bool) -> Result {
    let [server, other] = [(); 2].map(|()| serving(Mock::given(any()).respond_with(series(&["90"]))));
    towtank::run(if lists_another { allowing(&other) } else { roomy("") }, async |tank| {
        tank.set_metric("{name: 'sum(rate(hits[1m]))', value: 20}").await?;
        tank.apply(&worker(0)).await?;
        tank.apply(&prometheus(&server, "")).await?;
        tank.advance(minutes(1)).await;
        assert_eq!(replicas(tank).await, 2);
        Ok(())
    })?;
    assert_eq!(block_on(server.received_requests()).unwrap().len(), 0);
    Ok(())
}

#[rstest]
#[case::no_series(&[])]
#[case::infinity(&["+Inf"])]
fn an_empty_answer_is_zero(#[case] values: &[&str]) -> Result {
    let server = serving(Mock::given(any()).respond_with(series(values)));
    towtank::run(allowing(&server), async |tank| {
        tank.apply(&worker(2)).await?;
        tank.apply(&prometheus(&server, "")).await?;
        assert_eq!((replicas(tank).await, &*condition(tank, "so", "Ready").await), (0, "True ScaledObjectReady"));
        Ok(())
    })
}

#[rstest]
#[case::server_error(prometheus, "", ResponseTemplate::new(503).set_body_string("busy"), "status: 503 response: busy")]
#[case::timeout(prometheus, "timeout: '50'", series(&["1"]).set_delay(minutes(1)), "context deadline exceeded")]
#[case::no_body(prometheus, "", ResponseTemplate::new(200), "the reply is not JSON")]
#[case::no_series(prometheus, "ignoreNullValues: 'false'", series(&[]), "the result is empty")]
#[case::two_series(prometheus, "", series(&["1", "2"]), "returned multiple elements")]
#[case::redirect(metrics_api, "", ResponseTemplate::new(302).insert_header("Location", "/other"), "/stats: api returned 302")]
#[case::no_value(metrics_api, "", ResponseTemplate::new(200), "got: 'Null'")]
fn a_failed_query_is_an_error_that_scales_nothing(
    #[case] manifest: fn(&MockServer, &str) -> String,
    #[case] metadata: &str,
    #[case] reply: ResponseTemplate,
    #[case] cause: &str,
) -> Result {
    let server = serving(Mock::given(any()).respond_with(reply));
    towtank::run(allowing(&server), async |tank| {
        tank.apply(&worker(2)).await?;
        tank.apply(&manifest(&server, metadata)).await?;
        tank.advance(seconds(15)).await;
        assert_eq!((replicas(tank).await, &*condition(tank, "so", "Ready").await), (2, "False TriggerError"));
        assert_eq!(condition(tank, "hpa", "ScalingActive").await, "False FailedGetExternalMetric");
        tank.expect(&Objects::of("so").exist().because(cause)).await
    })
}

#[rstest]
#[case("localhost:9090")]
#[case("http://localhost:9090/prometheus")]
#[case("ftp://localhost")]
fn only_a_scheme_host_and_port_can_be_listed(#[case] entry: &str) {
    let error = Cluster::from_yaml(&format!("keda: {{liveServers: ['{entry}']}}")).err().unwrap().to_string();
    assert!(error.contains("keda.liveServers[0]") && error.contains("is not a server"), "{error}");
}
