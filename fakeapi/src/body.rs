//! The body of a reply.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use http_body::{Frame, SizeHint};

use crate::store::Feed;

/// Whole, or a watch with one event in each frame. A watch may be read on any thread and runtime.
pub struct Body(Content);

enum Content {
    Whole(Option<Bytes>),
    Watch { events: BoxStream<'static, Bytes>, feed: Arc<Feed> },
}

impl Body {
    pub(crate) fn watch(events: BoxStream<'static, Bytes>, feed: Arc<Feed>) -> Self {
        Self(Content::Watch { events: events.fuse().boxed(), feed })
    }

    /// Ends a watch as its `timeoutSeconds` would: what is pending can still be read, and then any last bookmark.
    pub fn time_out(&self) {
        if let Content::Watch { feed, .. } = &self.0 {
            feed.time_out();
        }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Content::Whole(Some(bytes).filter(|bytes| !bytes.is_empty())))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match &mut self.0 {
            Content::Whole(bytes) => Poll::Ready(bytes.take()),
            Content::Watch { events, .. } => events.poll_next_unpin(cx),
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Content::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Content::Watch { .. } => SizeHint::default(),
        }
    }
}
