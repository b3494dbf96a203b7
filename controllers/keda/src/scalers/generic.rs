//! KEDA's other triggers. Only their thresholds are read; the value is the scenario's.

use super::{Blueprint, Source, parameters::Parameters};

/// The keys that can hold the threshold, its default, and the types of KEDA 2.19 that have them.
const THRESHOLDS: &[(&str, Option<f64>, &str)] = &[
    (
        "aggregatedClientTxMsgRateTarget aggregatedClientAverageTxMsgRateTarget aggregatedClientTxByteRateTarget \
      aggregatedClientAverageTxByteRateTarget",
        None,
        "solace-direct-messaging",
    ),
    ("blobCount", Some(5.0), "azure-blob"),
    ("depthThreshold", Some(10.0), "nsq"),
    (
        "lagCount streamLength pendingEntriesCount",
        Some(5.0),
        "redis-streams redis-cluster-streams redis-sentinel-streams",
    ),
    ("lagThreshold", Some(10.0), "kafka apache-kafka liiklus nats-jetstream"),
    ("listLength", Some(5.0), "redis redis-cluster redis-sentinel"),
    ("messageCountTarget messageSpoolUsageTarget messageReceiveRateTarget", None, "solace-event-queue"),
    ("msgBacklogThreshold", Some(10.0), "pulsar"),
    ("objectCount", Some(2.0), "openstack-swift"),
    ("queryValue targetValue", None, "arangodb couchdb datadog mongodb mysql"),
    ("queueDepth", Some(20.0), "ibmmq"),
    ("queueLength", Some(5.0), "aws-sqs-queue"),
    ("queueLength", Some(10.0), "artemis-queue"),
    ("shardCount", Some(2.0), "aws-dynamodb-streams aws-kinesis-stream"),
    ("targetMetricValue", None, "aws-cloudwatch huawei-cloudeye"),
    ("targetObjectCount", Some(100.0), "gcp-storage"),
    ("targetPipelinesQueueLength", Some(1.0), "azure-pipelines"),
    ("targetQueryValue", None, "cassandra postgresql solr"),
    ("targetQueueSize", Some(5.0), "temporal"),
    ("targetQueueSize", Some(10.0), "activemq"),
    (
        "targetValue",
        None,
        "aws-dynamodb azure-app-insights azure-monitor elasticsearch kubernetes-resource mssql solarwinds \
      splunk splunk-observability",
    ),
    ("targetValue", Some(5.0), "gcp-stackdriver"),
    ("targetValue targetPendingRequests threshold value", Some(1.0), "external external-mock external-push"),
    ("targetWorkflowQueueLength", Some(1.0), "github-runner forgejo-runner"),
    (
        "threshold",
        None,
        "azure-data-explorer azure-log-analytics dynatrace loki new-relic openstack-metric predictkube sumologic",
    ),
    ("threshold", Some(1.0), "selenium-grid"),
    ("threshold", Some(100.0), "graphite"),
    ("thresholdValue", None, "influxdb"),
    ("unprocessedEventThreshold", Some(64.0), "azure-eventhub"),
    ("value", Some(10.0), "gcp-pubsub"),
    ("value", Some(100.0), "gcp-cloudtasks"),
    ("value queueLength", None, "beanstalkd etcd kubernetes-workload rabbitmq"),
];

/// The keys that say what a trigger watches.
const SUBJECTS: [&str; 9] = [
    "queueName",
    "queueURL",
    "topic",
    "listName",
    "stream",
    "subscriptionName",
    "destinationName",
    "metricName",
    "query",
];

pub fn other(parameters: &Parameters<'_>) -> Result<Blueprint, String> {
    let kind = parameters.trigger.kind.as_str();
    let known = THRESHOLDS.iter().find(|(_, _, kinds)| kinds.split_whitespace().any(|known| known == kind));
    let (keys, default, _) = known.ok_or_else(|| format!("no scaler found for type: {kind}"))?;
    let keys: Vec<_> = keys.split_whitespace().collect();
    let key = keys.iter().find(|key| parameters.text(key).is_some()).unwrap_or(&keys[0]);
    let activation_key = parameters.trigger.metadata.keys().find(|key| key.starts_with("activation"));
    let numbers = parameters.number(key, default.or(parameters.feeds_formula.then_some(0.0))).and_then(|target| {
        let default = if kind == "artemis-queue" { 10.0 } else { 0.0 };
        Ok((target, activation_key.map_or(Ok(default), |key| parameters.number(key, Some(default)))?))
    });
    let (target, activation) = numbers.map_err(|error| format!("error parsing {kind} metadata: {error}"))?;

    if kind.starts_with("external") && parameters.text(key).is_none() {
        parameters
            .not_modelled("the target that the scaler's own server gives (1 is used, or else metadata.targetValue)");
    }
    if kind.ends_with("kafka") && !parameters.flag("allowIdleConsumers", false)? {
        parameters.not_modelled("the cap of one replica for each partition");
    }
    let subject = SUBJECTS.iter().find_map(|key| Some((*key, parameters.text(key)?))).map(|(key, value)| match key {
        "queueURL" => (key, value.rsplit('/').next().unwrap_or(value)),
        _ => (key, value),
    });
    let metric =
        subject.filter(|(key, _)| *key != "query").map_or(kind.to_owned(), |(_, name)| format!("{kind}-{name}"));
    let names = subject.map(|(_, name)| name).into_iter().chain([kind]).map(String::from).collect();
    Ok(Blueprint { metric, target, activation, source: Source::Named(names) })
}
