//! The API server as a tower service.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use tower::{BoxError, Service};

use super::{Caller, Dispatcher, Holder, incarnation::Incarnation};
use crate::error::{self, Error};

/// The API server as a plain tower service, for a client of any kube version or none.
///
/// The bearer token of each request decides who calls, as on a real server.
#[derive(Clone)]
pub struct ApiService {
    dispatcher: Arc<Dispatcher>,
    holder: Holder,
    is_admin: bool,
    /// For a request that has none.
    authorization: Option<HeaderValue>,
}

/// The body of a reply of the [`ApiService`].
pub struct ApiBody(UnsyncBoxBody<Bytes, Infallible>);

impl fmt::Debug for ApiService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiService").finish_non_exhaustive()
    }
}

impl fmt::Debug for ApiBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiBody").finish_non_exhaustive()
    }
}

impl ApiBody {
    pub(crate) fn new(body: impl Body<Data = Bytes, Error = Infallible> + Send + 'static) -> Self {
        Self(body.boxed_unsync())
    }

    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self::new(Full::new(bytes))
    }
}

impl ApiService {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, holder: Holder) -> Self {
        Self { dispatcher, holder, is_admin: false, authorization: None }
    }

    /// Makes a request without a token the admin's: `kube::Client::new(service.as_admin(), "default")`.
    #[must_use]
    pub fn as_admin(&self) -> Self {
        Self { is_admin: true, authorization: None, ..self.clone() }
    }

    pub(crate) fn with_token(self, token: &str) -> error::Result<Self> {
        Ok(Self { authorization: Some(format!("Bearer {token}").parse().map_err(Error::cluster)?), ..self })
    }

    pub(crate) fn held_by(&self, holder: Holder) -> Self {
        Self { holder, ..self.clone() }
    }
}

impl<B> Service<Request<B>> for ApiService
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ApiBody>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { dispatcher, holder, is_admin, authorization } = self.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            if let Some(authorization) = authorization {
                head.headers.entry(header::AUTHORIZATION).or_insert(authorization);
            }
            let body = body.collect().await.map_err(Into::into)?.to_bytes();
            let controller = dispatcher.incarnations.behind(&holder);
            let caller = match (&controller, holder) {
                (Some(controller), _) => Caller::User(controller.name),
                (None, Holder::Harness) => Caller::Harness,
                (None, _) => Caller::CLIENT,
            };
            halt_if_crashed(controller.as_deref()).await;
            let response = dispatcher.pass(caller, is_admin, Request::from_parts(head, body)).await;
            halt_if_crashed(controller.as_deref()).await;
            let response = response.ok_or("the cluster has stopped")?;
            Ok(match controller {
                Some(reader) => response.map(|body| ApiBody::new(UntilCrash { body: Some(body), reader })),
                None => response,
            })
        })
    }
}

async fn halt_if_crashed(controller: Option<&Incarnation>) {
    if controller.is_some_and(Incarnation::has_crashed) {
        std::future::pending().await
    }
}

/// A watch that falls silent when its reader crashes.
struct UntilCrash {
    body: Option<ApiBody>,
    reader: Arc<Incarnation>,
}

impl Body for UntilCrash {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.reader.has_crashed() {
            self.body = None;
        }
        self.body.as_mut().map_or(Poll::Pending, |body| Pin::new(body).poll_frame(context))
    }
}

impl Body for ApiBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Pin::new(&mut self.0).poll_frame(context)
    }
}
