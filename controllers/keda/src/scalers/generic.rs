//! Builds the triggers of the table: where each finds its value, and what it makes of it.

use regex::Regex;

use super::{
    Blueprint, Resolver, Source,
    cluster::Probe,
    gauge::{Activation, Gauge, InFlight, Operation, Partitioning, Rate},
    parameters::Parameters,
    table::Row,
};

/// The keys that say what a trigger watches.
const SUBJECTS: &str = "queueName queueURL topic listName stream subscriptionName destinationName metricName query \
    queueNames topicName tube taskQueue streamName eventHubName tableName bucketName blobContainerName containerName \
    watchKey poolName nrql";

pub fn other(parameters: &Parameters<'_>, resolver: &Resolver<'_>) -> Result<Blueprint, String> {
    let kind = parameters.trigger.kind.as_str();
    let row = Row::of(kind).ok_or_else(|| format!("no scaler found for type: {kind}"))?;
    build(&row, parameters, resolver).map_err(|error| format!("error parsing {kind} metadata: {error}"))
}

fn build(row: &Row, parameters: &Parameters<'_>, resolver: &Resolver<'_>) -> Result<Blueprint, String> {
    let (kind, thresholds) = (parameters.trigger.kind.as_str(), row.check(parameters)?);
    let missing = row.missing_credentials(parameters);
    if !missing.is_empty() {
        let refusal = format!("KEDA's refusal of the {kind} trigger for having no {}", missing.join(" or "));
        parameters.unmodelled.borrow_mut().push(refusal);
    }

    let subject = SUBJECTS.split_whitespace().find_map(|key| {
        let value = parameters.text(key).or_else(|| parameters.in_environment(key))?;
        if key == "queueURL" { value.rsplit('/').next() } else { Some(value) }
    });
    let names: Vec<_> = subject.into_iter().chain([kind]).map(String::from).collect();
    let listed: Vec<_> = subject.unwrap_or_default().split(',').map(|name| name.trim().to_owned()).collect();
    let metric = row.metric(parameters, |key| {
        let value = match key {
            "subject" if row.is("list") => listed[0].as_str(),
            "subject" => subject.filter(|subject| parameters.text("query") != Some(*subject))?,
            "thresholdKey" => thresholds.key,
            "ownNamespace" => resolver.owner.key.namespace.as_str(),
            "query" => parameters.text(key)?.split('{').next()?,
            "resourceKind" => return parameters.text(key).map(str::to_lowercase),
            _ => parameters.anywhere(key)?,
        };
        let escaped = || form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('*', "%2A");
        Some(if row.is("escaped") { escaped() } else { value.to_owned() })
    });

    let mut gauge = Gauge::above(thresholds.activation);
    if row.is("always-active") {
        gauge.activation = Activation::Always;
    } else if row.is("active-from-threshold") {
        gauge.activation = Activation::From(thresholds.target);
    }
    if row.is("kafka") {
        gauge.partitioning = Partitioning::of_kafka(parameters)?;
    } else if row.is("partitions") {
        gauge.partitioning = Some(Partitioning::capped());
    }
    let counts_in_flight = match kind {
        "aws-sqs-queue" => parameters.flag("scaleOnInFlight", true)?,
        "rabbitmq" => rabbitmq(parameters, &mut gauge)?,
        _ => {
            row.is("in-flight")
                || kind.starts_with("redis-") && kind.ends_with("streams") && thresholds.key != "lagCount"
        }
    };
    if counts_in_flight {
        gauge.in_flight = InFlight::Counted;
    }

    let source = match kind {
        "kubernetes-workload" => Source::Cluster { names, probe: Probe::of_pods(parameters, resolver)? },
        "kubernetes-resource" => Source::Cluster { names, probe: Probe::of_data(parameters, resolver)? },
        "rabbitmq" if parameters.flag("useRegex", false)? => Source::Matching {
            names,
            pattern: Regex::new(subject.unwrap_or_default())
                .map_err(|_| "queueName is not a valid regular expression")?,
            operation: Operation::of(parameters, "sum")?,
        },
        _ if row.is("list") && listed.len() > 1 => {
            let operation = if row.is("kafka") { Operation::Sum } else { Operation::of(parameters, "max")? };
            Source::Listed { names, listed, operation }
        }
        _ => Source::Named(names),
    };
    let fixed_types = [("always-value", "Value"), ("always-average", "AverageValue")];
    let metric_type = fixed_types.into_iter().find(|(name, _)| row.is(name)).map(|(_, fixed)| fixed);
    Ok(Blueprint { metric_type, gauge, ..Blueprint::new(metric, thresholds.target, thresholds.activation, source) })
}

/// Says whether unacknowledged messages count, which only the HTTP API reports.
fn rabbitmq(parameters: &Parameters<'_>, gauge: &mut Gauge) -> Result<bool, String> {
    let rates = [
        ("MessageRate", Rate::Published),
        ("DeliverGetRate", Rate::Delivered),
        ("PublishedToDeliveredRatio", Rate::Ratio),
        ("ExpectedQueueConsumptionTime", Rate::TimeToEmpty),
    ];
    let modes: Vec<_> = ["QueueLength"].into_iter().chain(rates.map(|(name, _)| name)).collect();
    let mode = parameters.one_of("mode", &modes)?;
    gauge.rate = rates.into_iter().find(|(name, _)| *name == mode).map(|(_, rate)| rate);
    // A host from a Secret can be any text, which then says nothing of the protocol.
    let protocol = parameters.anywhere("protocol").filter(|protocol| *protocol != "auto");
    let protocol = protocol.or(parameters.anywhere("host")).unwrap_or_default();
    let excludes = parameters.flag("excludeUnacknowledged", false)?;
    if protocol.starts_with("amqp") {
        if gauge.rate.is_some() {
            return Err(format!("protocol amqp not supported; must be HTTP to use trigger mode {mode}"));
        }
        if excludes || parameters.flag("useRegex", false)? {
            let key = if excludes { "excludeUnacknowledged" } else { "useRegex" };
            return Err(format!("configure {key}=true only with HTTP protocol"));
        }
    }
    Ok(protocol.starts_with("http") && !excludes)
}
