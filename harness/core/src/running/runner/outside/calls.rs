//! Tells from who spoke last on each connection whether a reply is awaited. An idle keep-alive awaits none.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    GRACE,
    sockets::{Inode, Peer, Reading, State, Traffic},
};

/// The longest wait for one reply.
const PATIENCE: Duration = Duration::from_secs(10);
/// Patience with a server halves with each such time that it has wasted, so that retries of a dead one are cheap.
const HALF_LIFE: Duration = Duration::from_secs(3);
/// How long the rest of a reply may take, while nothing shows that the caller has all of it.
const LINGER: Duration = Duration::from_secs(1);
/// A segment this long may have been cut off by the network, and not by its sender.
const LONG_SEGMENT: u64 = 16 << 10;

/// What changes once a caller has its reply and goes on.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub requests: u64,
    pub tasks: usize,
}

#[derive(Default)]
pub(super) struct Calls {
    connections: BTreeMap<Inode, Connection>,
    servers: BTreeMap<Peer, Server>,
    /// A server in the runtime itself is on virtual time, so neither end of a call to it waits for the wall.
    own_ports: BTreeSet<u16>,
    progress: Progress,
}

#[derive(Default)]
struct Connection {
    peer: Peer,
    traffic: Traffic,
    wait: Option<Wait>,
}

#[derive(Default)]
struct Server {
    /// On calls that it has left unanswered since its last answer.
    wasted: Duration,
    /// Whether it sends a reply in pieces, once that is known.
    splits: Option<bool>,
}

#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    until: Instant,
    awaited: Awaited,
}

#[derive(Clone, Copy)]
enum Awaited {
    /// In some protocols the server speaks first.
    Greeting,
    Reply,
    /// Something has come, and more may. The wait is cut to `at_least` once there is progress.
    Rest {
        before: Progress,
        at_least: Instant,
    },
}

impl Calls {
    /// Says whether anything has happened since the last look. `has_jumped` is whether virtual time has passed.
    pub fn look(&mut self, readings: &BTreeMap<Inode, Reading>, now: Instant, has_jumped: bool) -> bool {
        let listeners = readings.values().filter(|reading| reading.traffic.state == State::Listening);
        self.own_ports.extend(listeners.map(|reading| reading.port));
        let mut has_changed = false;
        for (_, gone) in self.connections.extract_if(.., |inode, _| !readings.contains_key(inode)) {
            has_changed = true;
            if let Some(Wait { since, awaited: Awaited::Reply, .. }) = gone.wait {
                // A timeout closes it, and so does a reply that came between two looks.
                let wasted = &mut self.servers.entry(gone.peer).or_default().wasted;
                *wasted = if has_jumped { *wasted + (now - since) } else { Duration::ZERO };
            }
        }
        for (inode, reading) in readings {
            has_changed |= !self.connections.contains_key(inode);
            let connection = self.connections.entry(*inode).or_default();
            if connection.traffic != reading.traffic {
                let is_own = [reading.port, reading.peer.1].iter().any(|port| self.own_ports.contains(port));
                let server = self.servers.entry(reading.peer).or_default();
                let wait = if is_own { None } else { connection.next_wait(reading, server, self.progress, now) };
                *connection = Connection { peer: reading.peer, traffic: reading.traffic, wait };
                has_changed = true;
            }
        }
        has_changed
    }

    /// Ends the waits that are over. Of the others, gives when the latest began and when the first will end.
    pub fn waits(&mut self, now: Instant, progress: Progress) -> Option<(Instant, Instant)> {
        self.progress = progress;
        for connection in self.connections.values_mut() {
            let Some(wait) = &mut connection.wait else { continue };
            if let Awaited::Rest { before, at_least } = wait.awaited
                && (progress.requests > before.requests || progress.tasks < before.tasks)
            {
                wait.until = wait.until.min(at_least);
            }
            if let Some(wait) = connection.wait.take_if(|wait| wait.until <= now) {
                let server = self.servers.entry(connection.peer).or_default();
                match wait.awaited {
                    Awaited::Greeting => {}
                    Awaited::Reply => server.wasted += now - wait.since,
                    Awaited::Rest { .. } => _ = server.splits.get_or_insert(false),
                }
            }
        }
        let waits = || self.connections.values().filter_map(|connection| connection.wait);
        waits().map(|wait| wait.since).max().zip(waits().map(|wait| wait.until).min())
    }

    /// Whether some server still owes an answer that it was waited for in vain.
    pub fn has_wasted_time(&self) -> bool {
        self.servers.values().any(|server| !server.wasted.is_zero())
    }
}

impl Connection {
    fn next_wait(&self, reading: &Reading, server: &mut Server, before: Progress, now: Instant) -> Option<Wait> {
        let (old, new) = (self.traffic, reading.traffic);
        let (sent, got) =
            (new.segments_out.wrapping_sub(old.segments_out), new.segments_in.wrapping_sub(old.segments_in));
        let was_asking = old.state == State::Open && matches!(self.wait, Some(Wait { awaited: Awaited::Reply, .. }));
        let wait = |awaited, time| Some(Wait { since: now, until: now + time, awaited });
        if got > 0 {
            server.wasted = Duration::ZERO;
        }
        let patience = PATIENCE.mul_f64(0.5_f64.powf(server.wasted.div_duration_f64(HALF_LIFE))).max(GRACE);
        match new.state {
            State::Listening | State::Closed => return None,
            State::Connecting => return wait(Awaited::Reply, patience),
            State::Open if new.segments_out == 0 && new.segments_in == 0 => return wait(Awaited::Greeting, GRACE),
            State::Open if got == 0 && (sent == 0 || was_asking) => return self.wait,
            State::Open => {}
        }
        // If both have spoken within one tick, the counts decide. A doubt counts as a wait, which costs only time.
        let is_answered = match reading.received_ago.cmp(&reading.sent_ago) {
            _ if sent == 0 || got == 0 => got > 0,
            Ordering::Less => true,
            Ordering::Greater => false,
            Ordering::Equal if new.unread > 0 => true,
            Ordering::Equal if was_asking => got > sent && server.splits == Some(false),
            Ordering::Equal => got >= sent,
        };
        if !is_answered {
            return wait(Awaited::Reply, patience);
        }

        let is_long = new.bytes_in.wrapping_sub(old.bytes_in) >= LONG_SEGMENT;
        if !is_long && got > sent + u32::from(was_asking) {
            server.splits = Some(true);
        }
        let is_in_pieces = is_long || server.splits == Some(true);
        let is_unasked = sent == 0 && self.wait.is_none();
        if is_unasked || (!is_in_pieces && server.splits.is_some()) {
            return None;
        }
        // A stream that never ends is waited for no longer than a reply.
        let since = self.wait.filter(|_| sent == 0).map_or(now, |wait| wait.since);
        let awaited = Awaited::Rest { before, at_least: if is_in_pieces { now + GRACE } else { now } };
        Some(Wait { since, until: (now + LINGER).min(since + PATIENCE), awaited })
    }
}
