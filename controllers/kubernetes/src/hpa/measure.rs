//! Reads one metric through the aggregated APIs, and turns it into a proposal. Errors are worded as upstream's.

use std::sync::Arc;

use towtank_metrics::{MetricStore, Reported, Scale, Targets};
use towtank_objects::Pod;
use towtank_runtime::{
    ApiError, CPU, Context, LabelSelector, Quantity, Timestamp, duration,
    json::{Value, items, json, shared_text, text},
    path_segment, selector,
};

use super::{
    proposal::{self, PodGroups, Proposal, Sample, Samples},
    types::{Amounts, Metric, MetricKind, Source},
};

const CUSTOM_API: &str = "/apis/custom.metrics.k8s.io/v1beta2";

/// Why a metric gives no proposal.
#[derive(Clone, Debug)]
pub struct MetricError {
    pub message: String,
    /// Whether the metrics API has no value for it, which a step of the scenario would give it.
    pub is_unset: bool,
}

impl MetricError {
    fn under(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}{}", self.message), ..self }
    }
}

impl From<String> for MetricError {
    fn from(message: String) -> Self {
        Self { message, is_unset: false }
    }
}

pub struct ReplicaCalculator<'a> {
    pub cx: &'a Context,
    pub store: &'a MetricStore,
    pub kinds: &'a mut Targets,
    pub namespace: &'a str,
    pub scale: &'a Scale,
    pub pods: &'a [Arc<Pod>],
    /// When what was read may next differ by itself, the pods' usage aside.
    pub next_change: Option<Timestamp>,
}

impl ReplicaCalculator<'_> {
    pub async fn measure(&mut self, metric: &Metric) -> Result<Proposal, MetricError> {
        let source = &metric.source;
        match metric.kind {
            MetricKind::Resource | MetricKind::ContainerResource => self.resource(source).await,
            MetricKind::Pods => self.of_pods(source).await,
            MetricKind::Object => self.of_object(source).await,
            MetricKind::External => self.external(source).await,
        }
    }

    async fn resource(&mut self, source: &Source) -> Result<Proposal, MetricError> {
        let Source { name, container, target, .. } = source;
        let query = format!("labelSelector={}", path_segment(&self.scale.selector));
        let list = self.list("/apis/metrics.k8s.io/v1beta1", &format!("pods?{query}"), "resource").await;
        let samples = list.and_then(|list| Ok(resource_samples(&list, name, container)?));
        let samples = samples.map_err(|error| error.under(format_args!("unable to get metrics for resource {name}: ")));
        let proposal = samples.and_then(|samples| {
            let groups = PodGroups::of(self.pods, &samples, name == CPU, self.cx.now());
            self.expect_change(groups.next_change);
            match target.average_value {
                Some(average) => groups.propose_average(average.milli(), self.scale.wanted),
                None => groups.propose_utilization(
                    name,
                    container,
                    target.average_utilization.unwrap_or(1),
                    self.scale.wanted,
                ),
            }
            .map_err(MetricError::from)
        });
        let aspect = if target.average_value.is_some() { "usage" } else { "utilization" };
        proposal.map_err(|error| error.under(format_args!("failed to get {name} {aspect}: ")))
    }

    async fn of_pods(&mut self, source: &Source) -> Result<Proposal, MetricError> {
        let name = &source.metric.name;
        let (pods, series) = (path_segment(&self.scale.selector), series_selector(source));
        let path = format!("pods/*/{}?labelSelector={pods}&metricLabelSelector={series}", path_segment(name));
        let list = self.list(CUSTOM_API, &path, "custom").await;
        let list = list.map_err(|error| error.under(format_args!("unable to get metric {name}: ")))?;
        let mut samples = Samples::default();
        samples.extend(
            list.iter()
                .map(|item| (shared_text(&item["describedObject"]["name"]), sample(item, milli(&item["value"])))),
        );
        let target = source.target.average_value.unwrap_or_default().milli();
        Ok(PodGroups::of(self.pods, &samples, false, self.cx.now()).propose_average(target, self.scale.wanted)?)
    }

    async fn of_object(&mut self, source: &Source) -> Result<Proposal, MetricError> {
        let (name, object, namespace) = (&source.metric.name, &source.described_object, self.namespace);
        self.expect_change(self.store.next_change(name));
        let failed = |error: MetricError| {
            error.under(format_args!("unable to get metric {name}: {} on {namespace} {}/", object.kind, object.name))
        };
        let described = if object.kind == "Namespace" {
            "metrics".to_owned()
        } else {
            let resource = self.kinds.resolve(&object.api_version, &object.kind).await;
            let resource = resource.map_err(|error| failed(error.message.into()))?;
            let qualified = format!("{}.{}", resource.plural, resource.group());
            format!("{}/{}", qualified.trim_end_matches('.'), path_segment(&object.name))
        };
        let path = format!("{described}/{}?metricLabelSelector={}", path_segment(name), series_selector(source));
        let list = self.list(CUSTOM_API, &path, "custom").await.map_err(failed)?;
        Ok(proposal::for_total(total(&list), &source.target, self.scale, self.pods)?)
    }

    async fn external(&mut self, source: &Source) -> Result<Proposal, MetricError> {
        let (name, selector) = (&source.metric.name, source.metric.selector.as_ref());
        let path = format!("{}?labelSelector={}", path_segment(name), series_selector(source));
        let list = self.list("/apis/external.metrics.k8s.io/v1beta1", &path, "external").await;
        self.expect_change(self.store.next_external_change(
            self.namespace,
            name,
            &selector.cloned().unwrap_or_default(),
        ));
        let list = list.map_err(|error| {
            error.under(format_args!(
                "unable to get external metric {}/{name}/{}: ",
                self.namespace,
                as_go_prints(selector)
            ))
        })?;
        Ok(proposal::for_total(total(&list), &source.target, self.scale, self.pods)?)
    }

    /// The items of a reply, of which there is at least one.
    async fn list(&self, root: &str, path: &str, api: &str) -> Result<Vec<Value>, MetricError> {
        let reply = self.cx.get(&format!("{root}/namespaces/{}/{path}", self.namespace)).await;
        let refused = |error: ApiError| MetricError {
            message: format!("unable to fetch metrics from {api} metrics API: {error}"),
            is_unset: error.is_not_found(),
        };
        match reply.map_err(refused)?["items"].take() {
            Value::Array(items) if !items.is_empty() => Ok(items.into()),
            _ => Err(MetricError { message: format!("no metrics returned from {api} metrics API"), is_unset: true }),
        }
    }

    fn expect_change(&mut self, time: Option<Timestamp>) {
        self.next_change = self.next_change.into_iter().chain(time).min();
    }
}

fn resource_samples(list: &[Value], resource: &str, container: &str) -> Result<Samples, String> {
    let mut samples = Vec::with_capacity(list.len());
    // The pods of a workload mostly read the same, which is then parsed once.
    let reads_alike =
        |one: &Value, next: &Value| ["containers", "timestamp", "window"].iter().all(|key| one[*key] == next[*key]);
    for alike in list.chunk_by(reads_alike) {
        let item = &alike[0];
        let wanted = items(&item["containers"]).iter().filter(|one| container.is_empty() || one["name"] == container);
        let amounts: Vec<_> = wanted.map(|one| &one["usage"][resource]).collect();
        if amounts.is_empty() && !container.is_empty() {
            let (namespace, pod) = (text(&item["metadata"]["namespace"]), text(&item["metadata"]["name"]));
            let cause = format!("container {container} not present in metrics for pod {namespace}/{pod}");
            return Err(format!("failed to get container metrics: {cause}"));
        }
        if !amounts.iter().any(|amount| amount.is_null()) {
            let sample = sample(item, amounts.into_iter().map(milli).fold(0, i64::saturating_add));
            samples.extend(alike.iter().map(|item| (shared_text(&item["metadata"]["name"]), sample)));
        }
    }
    let mut by_pod = Samples::default();
    by_pod.extend(samples);
    Ok(by_pod)
}

fn sample(item: &Value, value: i64) -> Sample {
    let window = duration::parse(text(&item["window"])).unwrap_or_default();
    Sample { value, taken: text(&item["timestamp"]).parse().unwrap_or_default(), window }
}

fn milli(quantity: &Value) -> i64 {
    text(quantity).parse::<Quantity>().unwrap_or_default().milli()
}

fn total(list: &[Value]) -> i64 {
    list.iter().map(|item| milli(&item["value"])).fold(0, i64::saturating_add)
}

fn series_selector(source: &Source) -> String {
    path_segment(&source.metric.selector.as_ref().map(selector::format).unwrap_or_default()).into_owned()
}

fn as_go_prints(selector: Option<&LabelSelector>) -> String {
    let Some(selector) = selector else { return "nil".into() };
    let labels: String = selector.match_labels.iter().map(|(key, value)| format!("{key}: {value},")).collect();
    let terms = selector.match_expressions.iter().map(|term| {
        let values = term.values.join(" ");
        format!("LabelSelectorRequirement{{Key:{},Operator:{:?},Values:[{values}],}},", term.key, term.operator)
    });
    let terms: String = terms.collect();
    format!(
        "&LabelSelector{{MatchLabels:map[string]string{{{labels}}},MatchExpressions:[]LabelSelectorRequirement{{{terms}}},}}"
    )
}

impl Metric {
    /// Its name in events and conditions.
    pub fn title(&self) -> String {
        let Source { name, metric, described_object, target, .. } = &self.source;
        let aspect = if target.average_value.is_some() { "" } else { " utilization (percentage of request)" };
        match self.kind {
            MetricKind::Resource => format!("{name} resource{aspect}"),
            MetricKind::ContainerResource => format!("{name} container resource{aspect}"),
            MetricKind::Pods => format!("pods metric {}", metric.name),
            MetricKind::Object if target.average_value.is_none() => {
                format!("{} metric {}", described_object.kind, metric.name)
            }
            _ => format!("external metric {}({})", metric.name, as_go_prints(metric.selector.as_ref())),
        }
    }

    /// An error of [`ReplicaCalculator::measure`], as it is reported when no other metric makes up for it.
    pub fn failure(&self, error: &str) -> String {
        let Source { name, metric, .. } = &self.source;
        match self.kind {
            MetricKind::Resource => format!("failed to get {name} resource metric value: {error}"),
            MetricKind::ContainerResource => format!("failed to get {name} container metric value: {error}"),
            MetricKind::Pods => format!("failed to get pods metric value: {error}"),
            MetricKind::Object => format!("failed to get object metric value: {error}"),
            MetricKind::External => format!("failed to get {} external metric value: {error}", metric.name),
        }
    }

    /// Its entry in `status.currentMetrics`.
    pub fn status(&self, current: &Amounts) -> Value {
        let Source { name, container, metric, described_object, .. } = &self.source;
        let (field, mut source) = match self.kind {
            MetricKind::Resource => ("resource", json!({"name": name})),
            MetricKind::ContainerResource => ("containerResource", json!({"name": name, "container": container})),
            MetricKind::Pods => ("pods", json!({"metric": metric})),
            MetricKind::Object => ("object", json!({"metric": metric, "describedObject": described_object})),
            MetricKind::External => ("external", json!({"metric": metric})),
        };
        source["current"] = json!(current);
        json!({"type": self.kind, field: source})
    }

    /// The resource or metric of the pods that it reads, if it reads one.
    pub fn usage(&self) -> Option<Reported<'_>> {
        match self.kind {
            MetricKind::Resource | MetricKind::ContainerResource => Some(Reported::Resource(&self.source.name)),
            MetricKind::Pods => Some(Reported::Metric(&self.source.metric.name)),
            MetricKind::Object | MetricKind::External => None,
        }
    }

    pub fn short_name(&self) -> &str {
        if self.source.name.is_empty() { &self.source.metric.name } else { &self.source.name }
    }

    /// `cpu is 80% of requests, against a target of 50%`
    pub fn describe(&self, current: &Amounts) -> String {
        format!("{} is {}", self.short_name(), self.reading(current))
    }

    /// `80% of requests, against a target of 50%`
    pub fn reading(&self, current: &Amounts) -> String {
        let (name, target) = (self.short_name(), &self.source.target);
        let show = |amount: Option<Quantity>| match amount.unwrap_or_default() {
            bytes if name == towtank_runtime::MEMORY => format!("{}Mi", bytes.value() >> 20),
            cores if name == CPU => cores.to_string(),
            other => other.as_f64().to_string(),
        };
        match (current.average_utilization, target.average_value) {
            (Some(percent), _) => {
                format!("{percent}% of requests, against a target of {}%", target.average_utilization.unwrap_or(0))
            }
            (_, Some(_)) => {
                format!("{} a pod, against a target of {}", show(current.average_value), show(target.average_value))
            }
            _ => format!("{}, against a target of {}", show(current.value), show(target.value)),
        }
    }
}
