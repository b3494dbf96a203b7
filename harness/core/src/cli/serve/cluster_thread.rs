//! The thread on which a served cluster runs, and the way to it.

use std::{convert::Infallible, io, panic::AssertUnwindSafe, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use jiff::Timestamp;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use towtank_fakeapi::{ApiServer, Body};
use towtank_runtime::first_of;

use super::{
    charts, outsiders,
    session::{Order, Session},
    timekeeper::Timekeeper,
};
use crate::{
    error::Error,
    input::Cluster,
    running::{Purpose, Running},
    tank::{Tank, run_for},
};

/// As much as a main thread has, for deeply nested objects.
const STACK_BYTES: usize = 16 << 20;

type Call = Box<dyn FnOnce(&Tank, &ApiServer) + Send>;

/// Each method gives nothing if the cluster stops, or is reset, before it is done.
#[derive(Clone)]
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    purpose: Purpose,
    speed: f64,
    /// Locked throughout a reset, so that what comes meanwhile goes to the new cluster.
    present: Mutex<Option<Thread>>,
    failures: mpsc::UnboundedSender<Error>,
    /// Something may have set a timer.
    stirred: Notify,
}

/// The cluster stops when this is dropped, once it has answered the calls that it has.
struct Thread {
    calls: mpsc::UnboundedSender<Call>,
    orders: mpsc::UnboundedSender<Order>,
}

impl Link {
    /// The clock runs `speed` times as fast as the wall's. The future ends if the cluster fails, with the cause.
    pub fn start(cluster: Cluster, purpose: Purpose, speed: f64) -> io::Result<(Self, BoxFuture<'static, Error>)> {
        let (failures, mut failed) = mpsc::unbounded_channel();
        let mut shared =
            Shared { cluster, purpose, speed, present: Mutex::default(), failures, stirred: Notify::new() };
        *shared.present.get_mut() = Some(shared.spawn(shared.cluster.clone())?);
        let ended = async move { failed.recv().await.unwrap_or_else(stopped) };
        Ok((Self(Arc::new(shared)), ended.boxed()))
    }

    /// As it was given at the start.
    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    /// Runs `act` on the cluster's thread, once the cluster has finished reacting to the call before.
    pub async fn call<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Running, &ApiServer) -> T + Send + 'static,
    ) -> Option<T> {
        self.call_tank(|tank, api| act(&tank.running, api)).await
    }

    async fn call_tank<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Tank, &ApiServer) -> T + Send + 'static,
    ) -> Option<T> {
        let replied = self.0.present.lock().await.as_ref()?.call(act);
        self.then_stir(replied).await
    }

    pub async fn request(&self, request: Request<Bytes>) -> Option<Response<Body>> {
        let may_install_kueue = charts::may_install_kueue(&request);
        let handling =
            self.call_tank(|tank, api| tokio::spawn(outsiders::answer(tank.service(), api.clone(), request)));
        let response = self.then_stir(handling.await?).await?;
        if may_install_kueue {
            self.0.present.lock().await.as_ref()?.orders.send(Order::LookForKueue).ok()?;
        }
        response
    }

    /// Orders are carried out one at a time. Calls are answered meanwhile.
    pub(super) async fn order<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> Option<T> {
        self.then_stir(self.send(order).await).await
    }

    async fn send<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> oneshot::Receiver<T> {
        let (reply, replied) = oneshot::channel();
        // Without a cluster the reply's sender is dropped, which says as much.
        let _ = self.0.present.lock().await.as_ref().map(|thread| thread.orders.send(order(reply)));
        replied
    }

    async fn then_stir<T, E>(&self, reply: impl Future<Output = Result<T, E>>) -> Option<T> {
        let result = reply.await.ok();
        self.0.stirred.notify_one();
        result
    }

    /// Puts a fresh cluster in the place of the present one, and gives its time.
    pub async fn reset(&self, cluster: Cluster) -> Option<Timestamp> {
        let shared = self.0.clone();
        // A task of its own, so that a caller who hangs up cannot leave it half done.
        let resetting = tokio::spawn(async move {
            let mut present = shared.present.lock().await;
            let retired = present.take()?.call(|_, api| api.retire());
            let last_version = retired.await.ok()?;
            let failed = |error| shared.failures.send(Error::cluster(format!("cannot reset: {error}")));
            let fresh = present.insert(shared.spawn(cluster).map_err(failed).ok()?);
            let started = fresh.call(move |tank, api| {
                api.continue_after(last_version);
                tank.running.runner.clock.now()
            });
            started.await.ok()
        });
        self.then_stir(resetting).await?
    }

    /// Moves the clock whenever something is due.
    pub async fn keep_time(&self) -> Infallible {
        loop {
            match self.send(Order::KeepTime).await.await {
                Ok(pause) => drop(tokio::time::timeout(pause, self.0.stirred.notified()).await),
                Err(_) => self.0.stirred.notified().await,
            }
        }
    }
}

impl Shared {
    fn spawn(&self, mut cluster: Cluster) -> io::Result<Thread> {
        let (purpose, speed, failures) = (self.purpose.clone(), self.speed, self.failures.clone());
        let reads_wall = speed == 1.0 && cluster.file.start_time.is_none();
        if speed > 0.0 {
            // Clients compare times, such as those of leases, with their own clocks.
            cluster.file.start_time.get_or_insert_with(Timekeeper::wall_second);
        }
        let (calls, mut called) = mpsc::unbounded_channel();
        let (orders, mut ordered) = mpsc::unbounded_channel();
        let live = move || {
            run_for(&purpose, &cluster, async |tank| {
                let api = tank.running.runner.server.fake().ok_or_else(stopped)?;
                charts::prepare(&tank.running, api)?;
                let keeper = Timekeeper::new(&tank.running.runner, speed, reads_wall);
                let mut session = Session::new(tank, &keeper);
                // Apart, so that a webhook which calls back is answered while a step waits for it.
                first_of(answer_calls(tank, api, &keeper, &mut called), session.obey(&mut ordered)).await;
                Ok(())
            })
        };
        std::thread::Builder::new().name("cluster".into()).stack_size(STACK_BYTES).spawn(move || {
            if let Err(error) = std::panic::catch_unwind(AssertUnwindSafe(live)).unwrap_or_else(|_| Err(stopped())) {
                // Nobody listens after Ctrl-C.
                let _ = failures.send(error);
            }
        })?;
        Ok(Thread { calls, orders })
    }
}

impl Thread {
    fn call<T, F>(&self, act: F) -> oneshot::Receiver<T>
    where
        T: Send + 'static,
        F: FnOnce(&Tank, &ApiServer) -> T + Send + 'static,
    {
        let (reply, replied) = oneshot::channel();
        // A caller that has hung up needs no reply, and one whose cluster has stopped sees the sender dropped.
        let _ = self.calls.send(Box::new(move |tank, api| drop(reply.send(act(tank, api)))));
        replied
    }
}

fn stopped() -> Error {
    Error::cluster("the cluster stopped")
}

async fn answer_calls(
    tank: &Tank,
    api: &ApiServer,
    keeper: &Timekeeper<'_>,
    calls: &mut mpsc::UnboundedReceiver<Call>,
) {
    while let Some(call) = calls.recv().await {
        keeper.catch_up().await;
        call(tank, api);
    }
}
