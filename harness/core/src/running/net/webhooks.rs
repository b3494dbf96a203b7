//! Takes the API server's calls to users' webhooks.

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, Uri, header};
use towtank_fakeapi::{WebhookCall, WebhookTransport};

use super::{HttpClient, connections::LocalPort};
use crate::input::ServiceRoute;

pub(crate) struct Webhooks {
    pub client: HttpClient,
    pub routes: Vec<ServiceRoute>,
}

impl Webhooks {
    fn route(&self, url: &str) -> Option<LocalPort> {
        let uri: Uri = url.parse().ok()?;
        let (host, port) = (uri.host()?, uri.port_u16().unwrap_or(443));
        self.routes.iter().rfind(|route| route.covers(host, port)).map(|route| LocalPort(route.local_port))
    }
}

impl WebhookTransport for Webhooks {
    fn post(&self, call: WebhookCall) -> BoxFuture<'static, Result<Response<Bytes>, String>> {
        let mut request = Request::post(&call.url)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json, */*")
            .header(header::USER_AGENT, "kube-apiserver-admission");
        if let Some(port) = self.route(&call.url) {
            request = request.extension(port);
        }
        let client = self.client.clone();
        Box::pin(async move {
            let request = request.body(call.body.into()).map_err(|error| error.to_string())?;
            client.send(request, call.ca_bundle, call.timeout).await
        })
    }

    fn has_route(&self, url: &str) -> bool {
        self.route(url).is_some()
    }
}
