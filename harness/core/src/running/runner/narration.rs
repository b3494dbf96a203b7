//! Puts the writes of a user's code in the timeline, and keeps track of how its controllers fare.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use serde::Deserialize;
use towtank_fakeapi::Trusted;
use towtank_runtime::{
    ObjectRef, Resource,
    journal::Note,
    json::{self, Value},
};

use super::{ApiBody, Caller, Reporter, exchange::Desk};
use crate::running::{nothing, remarks::Remark};

pub(super) async fn answer(desk: &Desk, caller: Caller, request: Request<Bytes>) -> Response<ApiBody> {
    let Desk { api, journal, conduct, clock, .. } = desk;
    let Caller::User(actor) = caller else { return api.clone().handle(request).await };
    let (verb, method, sent) = (write_of(&request), request.method().clone(), request.body().clone());
    let is_controllers = caller.controller().is_some();
    let is_deletion = method == Method::DELETE && verb.is_some();
    let doomed = if is_deletion { object_at(desk, request.uri().path()).await } else { None };

    let response = api.clone().handle(request).await;
    let (code, is_refused) = (response.status().as_u16(), !response.status().is_success());
    if verb.is_none() && !(is_refused && is_controllers) {
        return response;
    }
    let (head, body) = response.into_parts();
    let Ok(body) = body.collect().await.map(|body| body.to_bytes());
    let reply: Answer = serde_json::from_slice(&body).unwrap_or_default();
    let named = doomed.as_ref().and_then(|object| json::from_value::<Answer>(object).ok()?.subject());
    let subject = named.or_else(|| reply.subject()).filter(|_| !is_refused);

    if is_controllers && is_refused && !reply.is_routine(&method, code) {
        let cause = if reply.message.is_empty() { String::from_utf8_lossy(&body) } else { (&reply.message).into() };
        Reporter { controller: actor, conduct: conduct.clone(), clock: clock.clone() }
            .refused(&format!("{code} {cause}"));
    }
    if let Some(subject) = subject.as_ref().filter(|_| is_controllers) {
        let wall_clock = &conduct.wall_clock;
        if code == 201 {
            wall_clock.see_creation(actor, &subject.uid);
        }
        match doomed {
            Some(_) if wall_clock.is_read() => {}
            Some(object) => wall_clock.see_deletion(actor, &subject.to_string(), &object, clock),
            None => {
                let sent = json::parse(&sent).unwrap_or_default();
                wall_clock.see_write(actor, &subject.to_string(), &sent, clock, journal);
            }
        }
    }
    let noted = match subject {
        Some(subject) => verb.map(|verb| (subject, verb)),
        // A conflict or a missing object is routine for a controller, and a binding has no subject.
        None if matches!(code, 400 | 403 | 415 | 422) => {
            verb.map(|_| (nothing(), format!("is refused: {}", reply.message)))
        }
        None => None,
    };
    if let Some((subject, text)) = noted {
        journal.note(Note { at: clock.now(), actor, subject, what: Arc::new(Remark(text)) });
    }
    Response::from_parts(head, ApiBody::whole(body))
}

/// The reply to a deletion may name neither the kind nor the namespace.
async fn object_at(desk: &Desk, path: &str) -> Option<Value> {
    let request = Request::get(path).extension(Trusted).body(Bytes::new()).ok()?;
    let Ok(body) = desk.api.clone().handle(request).await.into_body().collect().await;
    json::parse(&body.to_bytes()).ok()
}

/// How the timeline puts a write. Events are left out, since kube's recorder names them by the wall clock.
fn write_of(request: &Request<Bytes>) -> Option<String> {
    let path = request.uri().path();
    let is_dry = request.uri().query().is_some_and(|query| query.contains("dryRun="));
    let verb = match *request.method() {
        _ if is_dry || path.split('/').any(|part| part == "events") => return None,
        Method::POST => "created",
        Method::PUT => "updated",
        Method::PATCH => "patched",
        Method::DELETE => "deleted",
        _ => return None,
    };
    Some(if path.ends_with("/status") { format!("status {verb}") } else { verb.to_owned() })
}

/// The object or, for one that is gone, a Status that names it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    kind: String,
    metadata: Names,
    details: Names,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    kind: String,
    namespace: String,
    name: String,
    uid: String,
}

impl Answer {
    /// Whether a correct controller meets this refusal every day.
    fn is_routine(&self, method: &Method, code: u16) -> bool {
        match code {
            404 => matches!(*method, Method::GET | Method::DELETE) && !self.details.name.is_empty(),
            409 => !self.message.starts_with("Apply failed"),
            410 => true,
            _ => false,
        }
    }

    fn subject(&self) -> Option<ObjectRef> {
        let (names, kind) =
            if self.kind == "Status" { (&self.details, &self.details.kind) } else { (&self.metadata, &self.kind) };
        let resource = Resource { kind: kind.clone().into(), ..nothing().resource };
        let named = ObjectRef { uid: names.uid.clone().into(), ..resource.named(&names.namespace, &names.name) };
        (!kind.is_empty() && !names.name.is_empty()).then_some(named)
    }
}
