//! The thread on which a served cluster runs, and the way to it.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use jiff::Timestamp;
use tokio::sync::{Notify, mpsc, oneshot};
use towtank_fakeapi::{ApiServer, Body};

use super::timekeeper::Timekeeper;
use crate::{
    error::Error,
    input::Cluster,
    running::{Purpose, Running, Server},
    tank::{Tank, run_for},
};

/// As much as a main thread has, for deeply nested objects.
const STACK_BYTES: usize = 16 << 20;

type Call = Box<dyn FnOnce(&Running, &ApiServer) + Send>;

enum Move {
    By(Duration, oneshot::Sender<Timestamp>),
    /// Gives the time for which the clock can then be left alone.
    WithTheWall(oneshot::Sender<Duration>),
}

/// Each method gives nothing once the cluster has stopped.
#[derive(Clone)]
pub(super) struct Link {
    calls: mpsc::UnboundedSender<Call>,
    moves: mpsc::UnboundedSender<Move>,
    /// Something may have set a timer.
    stirred: Arc<Notify>,
}

impl Link {
    /// The clock runs `speed` times as fast as the wall's. The future ends if the cluster does, with the cause.
    pub fn start(mut cluster: Cluster, purpose: Purpose, speed: f64) -> io::Result<(Self, BoxFuture<'static, Error>)> {
        let reads_wall = speed == 1.0 && cluster.file.start_time.is_none();
        if speed > 0.0 {
            // Clients compare times, such as those of leases, with their own clocks.
            cluster.file.start_time.get_or_insert_with(Timekeeper::wall_second);
        }
        let (calls, mut called) = mpsc::unbounded_channel();
        let (moves, mut asked) = mpsc::unbounded_channel();
        let (end, ended) = oneshot::channel();
        std::thread::Builder::new().name("cluster".into()).stack_size(STACK_BYTES).spawn(move || {
            let outcome = run_for(&purpose, &cluster, async |tank| {
                let keeper = Timekeeper::new(&tank.running.runner, speed, reads_wall);
                // Apart, so that a webhook which calls back is answered while an advance waits for it.
                tokio::join!(answer_calls(&tank.running, &keeper, &mut called), move_clock(tank, &keeper, &mut asked));
                Ok(())
            });
            // Nobody listens after Ctrl-C.
            let _ = end.send(outcome);
        })?;
        let ended = ended
            .map(|outcome| outcome.ok().and_then(Result::err).unwrap_or_else(|| Error::cluster("the cluster stopped")));
        Ok((Self { calls, moves, stirred: Arc::default() }, ended.boxed()))
    }

    /// Runs `act` on the cluster's thread, once the cluster has finished reacting to the call before.
    pub async fn call<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Running, &ApiServer) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        // A caller that has hung up needs no reply.
        self.calls.send(Box::new(move |running, api| drop(reply.send(act(running, api))))).ok()?;
        let result = replied.await.ok();
        self.stirred.notify_one();
        result
    }

    pub async fn request(&self, request: Request<Bytes>) -> Option<Response<Body>> {
        let handling = self.call(|_, api| {
            let api = api.clone();
            tokio::spawn(async move { api.handle(request).await })
        });
        handling.await?.await.ok()
    }

    /// Gives the time reached, once the cluster is idle there.
    pub async fn advance(&self, by: Duration) -> Option<Timestamp> {
        let (reply, replied) = oneshot::channel();
        self.moves.send(Move::By(by, reply)).ok()?;
        let now = replied.await.ok();
        self.stirred.notify_one();
        now
    }

    /// Moves the clock whenever something is due.
    pub async fn keep_time(&self) -> Infallible {
        loop {
            let (reply, replied) = oneshot::channel();
            let _ = self.moves.send(Move::WithTheWall(reply));
            let Ok(pause) = replied.await else { return std::future::pending().await };
            let _ = tokio::time::timeout(pause, self.stirred.notified()).await;
        }
    }
}

async fn answer_calls(running: &Running, keeper: &Timekeeper<'_>, calls: &mut mpsc::UnboundedReceiver<Call>) {
    let Server::Fake(api) = &running.runner.server else { return };
    while let Some(call) = calls.recv().await {
        keeper.catch_up().await;
        call(running, api);
    }
}

async fn move_clock(tank: &Tank, keeper: &Timekeeper<'_>, moves: &mut mpsc::UnboundedReceiver<Move>) {
    let (runner, mut told) = (&tank.running.runner, BTreeSet::new());
    while let Some(asked) = moves.recv().await {
        match asked {
            Move::By(by, reply) => {
                runner.pace.advance(keeper.lag() + by).await;
                keeper.note_advance(by);
                let _ = reply.send(runner.clock.now());
            }
            Move::WithTheWall(reply) => {
                runner.pace.advance(keeper.lag()).await;
                let _ = reply.send(keeper.pause());
            }
        }
        for warning in tank.warnings().into_iter().filter(|warning| told.insert(warning.clone())) {
            let _ = writeln!(io::stderr(), "warning: {warning}");
        }
        runner.journal.pages().warnings.clear();
    }
}
