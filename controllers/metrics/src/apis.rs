//! The resource, custom and external metrics APIs, as metrics-server and an adapter serve them.

use std::sync::Arc;

use towtank_objects::{Container, Node, Pod};
use towtank_runtime::{
    CPU, Cache, LabelSelector, MEMORY, Meta, Quantity, Timestamp, View,
    hooks::{AggregatedApi, AggregatedResource, ApiRead, Denial},
    json::{Value, json},
    quantity::Format,
    selector,
};

use crate::{
    MetricStore,
    usage::{Sample, kibibytes, thousandths},
};

const RESOURCE_API: &str = "metrics.k8s.io/v1beta1";
const CUSTOM_API: &str = "custom.metrics.k8s.io/v1beta2";
const EXTERNAL_API: &str = "external.metrics.k8s.io/v1beta1";
/// The resolution that metrics-server is deployed with.
const WINDOW: &str = "15s";

type Answer = Result<Value, Denial>;

pub fn all(store: &MetricStore, nodes: Cache<Node>) -> Vec<AggregatedApi> {
    let resource = |name: &str, kind: &str, namespaced, verbs: &[&str]| AggregatedResource {
        name: name.into(),
        kind: kind.into(),
        namespaced,
        verbs: verbs.iter().map(|verb| (*verb).into()).collect(),
    };
    let server = Arc::new(Server { store: store.clone(), nodes });
    let api = |api_version: &str, resources, answer: fn(&Server, &ApiRead<'_>) -> Answer| {
        let ((group, version), server) = (api_version.split_once('/').unwrap_or_default(), server.clone());
        AggregatedApi {
            group: group.into(),
            version: version.into(),
            resources,
            read: Arc::new(move |read| answer(&server, read)),
        }
    };
    let listed = ["get", "list"];
    let usage = vec![resource("nodes", "NodeMetrics", false, &listed), resource("pods", "PodMetrics", true, &listed)];
    vec![
        api(RESOURCE_API, usage, Server::usage),
        api(CUSTOM_API, vec![resource("custommetrics", "MetricValueList", true, &["get"])], Server::custom),
        api(
            EXTERNAL_API,
            vec![resource("externalmetrics", "ExternalMetricValueList", true, &["get"])],
            Server::external,
        ),
    ]
}

struct Server {
    store: MetricStore,
    nodes: Cache<Node>,
}

impl Server {
    fn usage(&self, read: &ApiRead<'_>) -> Answer {
        let selector = selector_in(read, "labelSelector")?;
        let wanted = |meta: &Meta| selector.matches(&meta.labels) && (read.name.is_empty() || read.name == meta.name);
        let mut samples = self.store.samples(read.namespace, |pod| read.resource != "pods" || wanted(pod.meta()));
        samples.retain(Sample::has_resources);
        let stamp = self.stamp();
        let (kind, mut items): (_, Vec<_>) = match read.resource {
            "pods" => {
                let alike = samples.chunk_by(Sample::is_like);
                ("PodMetrics", alike.flat_map(|alike| pod_usage(alike, &stamp)).collect())
            }
            "nodes" => {
                let nodes = self.nodes.list().into_iter().filter(|node| node.is_ready() && wanted(node.meta()));
                ("NodeMetrics", nodes.map(|node| node_usage(&node, &samples, &stamp)).collect())
            }
            _ => return Err(not_found("the server could not find the requested resource".into())),
        };
        if read.name.is_empty() {
            return Ok(list(RESOURCE_API, &format!("{kind}List"), items));
        }
        let missing = || not_found(format!("{}.metrics.k8s.io {:?} not found", kind.to_lowercase(), read.name));
        let mut item = items.pop().ok_or_else(missing)?;
        (item["apiVersion"], item["kind"]) = (RESOURCE_API.into(), kind.into());
        Ok(item)
    }

    /// The paths are `pods/*/METRIC`, `RESOURCE/NAME/METRIC` and, for the namespace itself, `metrics/METRIC`.
    fn custom(&self, read: &ApiRead<'_>) -> Answer {
        let (object, metric) = match read.resource {
            "metrics" => (read.namespace, read.name),
            _ => (read.name, read.subresource),
        };
        let stamp = self.stamp();
        let item = |kind: &str, name: &str, value| {
            let described = json!({"kind": kind, "namespace": read.namespace, "name": name});
            json!({"describedObject": described, "metric": {"name": metric}, "timestamp": stamp, "value": milli(value)})
        };
        let selector = selector_in(read, "labelSelector")?;
        let wanted = |pod: &Pod| selector.matches(&pod.metadata.labels) && (object == "*" || object == pod.name());
        let samples = if read.resource == "pods" { self.store.samples(read.namespace, wanted) } else { Vec::new() };
        let mut items: Vec<_> =
            samples.iter().filter_map(|one| Some(item("Pod", one.pod.name(), one.metric(metric)?))).collect();
        if items.is_empty() && object != "*" {
            let value =
                self.store.read(metric, &selector_in(read, "metricLabelSelector")?).transpose().map_err(failed)?;
            items.extend(value.map(|value| item("", object, value)));
        }
        if items.is_empty() {
            return Err(not_found(format!("the server could not find the metric {metric} for {}", read.resource)));
        }
        Ok(list(CUSTOM_API, "MetricValueList", items))
    }

    fn external(&self, read: &ApiRead<'_>) -> Answer {
        let name = read.resource;
        let value = self.store.read_external(read.namespace, name, &selector_in(read, "labelSelector")?);
        let value = value.ok_or_else(|| not_found(format!("the server could not find the metric {name}")))?;
        let item = json!({"metricName": name, "metricLabels": null, "timestamp": self.stamp(), "value": milli(value.map_err(failed)?)});
        Ok(list(EXTERNAL_API, "ExternalMetricValueList", vec![item]))
    }

    fn stamp(&self) -> Value {
        json!(Timestamp::from_second(self.store.now().as_second()).ok())
    }
}

/// For pods whose containers use the same.
fn pod_usage<'a>(alike: &'a [Sample], stamp: &'a Value) -> impl Iterator<Item = Value> + 'a {
    let container = |one: &Container| json!({"name": one.name, "usage": usage(|name| alike[0].resource(name, one))});
    let containers: Value = running_containers(&alike[0]).map(container).collect();
    alike.iter().map(move |sample| {
        let Meta { labels, name, namespace, .. } = sample.pod.meta();
        json!({
            "containers": containers,
            "metadata": {"creationTimestamp": stamp, "labels": labels, "name": name, "namespace": namespace},
            "timestamp": stamp, "window": WINDOW,
        })
    })
}

fn node_usage(node: &Node, samples: &[Sample], stamp: &Value) -> Value {
    let residents = || samples.iter().filter(|sample| sample.pod.spec.node_name == node.name());
    let used = usage(|name| {
        residents().flat_map(|sample| running_containers(sample).map(|one| sample.resource(name, one))).sum()
    });
    let metadata = json!({"creationTimestamp": stamp, "labels": node.meta().labels, "name": node.name()});
    json!({"metadata": metadata, "timestamp": stamp, "usage": used, "window": WINDOW})
}

fn running_containers(sample: &Sample) -> impl Iterator<Item = &Container> {
    let spec = &sample.pod.spec;
    spec.containers.iter().chain(spec.init_containers.iter().filter(|container| container.is_sidecar()))
}

fn usage(amount: impl Fn(&str) -> f64) -> Value {
    let memory = Quantity::from_value(kibibytes(amount(MEMORY)).saturating_mul(1024), Format::Binary);
    json!({CPU: milli(amount(CPU)), MEMORY: memory})
}

fn milli(value: f64) -> Quantity {
    Quantity::from_milli(thousandths(value))
}

fn list(api_version: &str, kind: &str, items: Vec<Value>) -> Value {
    json!({"apiVersion": api_version, "items": Value::Array(items.into()), "kind": kind, "metadata": {}})
}

fn selector_in(read: &ApiRead<'_>, parameter: &str) -> Result<LabelSelector, Denial> {
    selector::parse(read.parameter(parameter).unwrap_or_default()).map_err(|message| Denial { code: 400, message })
}

fn not_found(message: String) -> Denial {
    Denial { code: 404, message }
}

fn failed(message: String) -> Denial {
    Denial { code: 500, message }
}
