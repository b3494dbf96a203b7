//! `towtank envtest`, and the two programs that it writes.
//!
//! They are copies of this binary, which tells by its own name that it is one of them. Upstream: `pkg/envtest` and
//! `pkg/internal/testing` in controller-runtime.

mod api_flags;
mod api_server;
mod arguments;
mod certificates;
mod etcd;
mod extras;
mod install;
mod own_objects;

use std::{env, path::Path};

use arguments::Arguments;
pub(super) use install::install;
use towtank_runtime::first_of;

use super::serve::{failed, forgo_huge_pages};
use crate::{
    error::{Error, Result},
    running::net::interruption,
};

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
/// A file with these words in it is one of ours.
const MARK: &str = "This is towtank under another name, as `towtank envtest` wrote it.";

/// Runs as etcd or kube-apiserver, if this process was started under that name.
pub(super) fn stand_in() -> Option<Result> {
    let mut words = env::args_os();
    let (name, run): (_, fn(Arguments) -> Result) = match Path::new(&words.next()?).file_stem()?.to_str()? {
        ETCD => (ETCD, etcd::run),
        API_SERVER => (API_SERVER, api_server::run),
        _ => return None,
    };
    forgo_huge_pages();
    Some(Arguments::parse(words).and_then(|arguments| {
        // envtest looks here for flags of old releases, so no line may start with one.
        if arguments.has("help") || arguments.has("h") {
            return super::print(&format!("{MARK}\nIt takes the flags that envtest gives to {name}.\n"));
        }
        if arguments.has("version") {
            return super::print(&format!("{name} of towtank {}, for Kubernetes v1.34.3\n", env!("CARGO_PKG_VERSION")));
        }
        run(arguments)
    }))
}

/// Runs `work` until a signal comes, or the test process has gone without sending one.
fn until_stopped(work: impl Future<Output = Result>) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    runtime.block_on(async {
        let stopped = first_of(interruption().map_err(failed)?, orphaned());
        first_of(futures::FutureExt::map(stopped, Ok), work).await
    })
}

#[cfg(unix)]
fn orphaned() -> impl Future<Output = ()> {
    use std::os::unix::process::parent_id;
    let parent = parent_id();
    async move {
        while parent_id() == parent {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    }
}

#[cfg(not(unix))]
fn orphaned() -> impl Future<Output = ()> {
    std::future::pending()
}

async fn listen(host: &str, port: u16) -> Result<tokio::net::TcpListener> {
    let listener = tokio::net::TcpListener::bind((host.trim_matches(['[', ']']), port)).await;
    listener.map_err(|error| Error::cluster(format!("cannot listen on {host}:{port}: {error}")))
}
