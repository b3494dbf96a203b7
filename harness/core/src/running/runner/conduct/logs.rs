//! Hears the errors of a controller that drains its own stream, from what it says through `tracing`.

use std::{fmt, future::poll_fn, pin::pin};

use tracing::{
    Dispatch, Event, Level, Metadata, Subscriber, dispatcher,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
    subscriber::NoSubscriber,
};

use super::{Reporter, Setback};

/// kube's span around a reconcile, and the reason that it gives after an error.
const RECONCILE: &str = "reconciling object";
const RETRY: &str = "error policy requested retry";

impl Reporter {
    /// Listens only while nobody else does: a test that has a logger shows its logs itself.
    pub async fn overhear(self, controller: impl Future<Output = ()>) {
        let (mut controller, mut listener) = (pin!(controller), None);
        poll_fn(|context| {
            let is_unheard = log::max_level() == log::LevelFilter::Off
                && dispatcher::get_default(|present| present.is::<NoSubscriber>());
            let _listening = is_unheard
                .then(|| dispatcher::set_default(listener.get_or_insert_with(|| Dispatch::new(self.clone()))));
            controller.as_mut().poll(context)
        })
        .await;
    }
}

impl Subscriber for Reporter {
    /// kube's own warnings only repeat the refusals.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        if metadata.is_span() {
            return metadata.name() == RECONCILE;
        }
        *metadata.level() <= Level::WARN
            && !["kube_client::", "kube_runtime::"].iter().any(|own| metadata.target().starts_with(own))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut fields = Fields::default();
        span.record(&mut fields);
        if let [("object.ref", object), ("object.reason", reason), ..] = &fields.0[..]
            && reason == RETRY
        {
            self.report(Setback::Retry, object);
        }
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let show = |(name, value)| if name == "message" { value } else { format!("{name}={value}") };
        self.report(Setback::Log, &Vec::from_iter(fields.0.into_iter().map(show)).join(" "));
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push((field.name(), format!("{value:?}")));
    }
}
