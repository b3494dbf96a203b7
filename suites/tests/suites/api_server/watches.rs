use super::*;

fn kinds(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| json::text(&event["type"])).collect()
}

/// Writes about a megabyte each time.
fn write_large(server: &Server, times: usize, mut after_each: impl FnMut()) {
    server.post(CONFIG_MAPS, config_map("large", json!({"filler": "x".repeat(1_000_000)}))).ok();
    for round in 0..times {
        let patch = json!({"data": {"round": round.to_string()}}).to_string();
        assert_eq!(server.respond("PATCH", &format!("{CONFIG_MAPS}/large"), MERGE, patch).status(), 200);
        after_each();
    }
}

#[test]
fn a_watcher_that_stops_reading_is_closed_and_holds_up_nobody() {
    let server = Server::new();
    let (mut stalled, mut reading) = (server.watch(CONFIG_MAPS, ""), server.watch(CONFIG_MAPS, ""));
    let mut read = 0;
    write_large(&server, 40, || read += std::iter::from_fn(|| reading.0.frame().now_or_never()?).count());
    assert_eq!(read, 41);
    assert_eq!(reading.drain(), (vec![], false));
    assert_eq!(stalled.drain(), (vec![], true), "its backlog is dropped, not kept for it");
}

#[test]
fn a_version_that_has_left_the_history_is_gone_for_watches_and_pages() {
    let server = Server::new();
    let old = version(&server.post(CONFIG_MAPS, config_map("a", json!({}))).ok());
    server.post(CONFIG_MAPS, config_map("b", json!({}))).ok();
    let page = server.get(&format!("{CONFIG_MAPS}?limit=1")).ok();
    write_large(&server, 20, || {});

    let (events, ended) = server.watch(CONFIG_MAPS, &format!("resourceVersion={old}")).drain();
    assert_eq!((kinds(&events), ended), (vec!["ERROR"], true));
    assert_eq!((&events[0]["object"]["code"], &events[0]["object"]["reason"]), (&json!(410), &json!("Expired")));
    let token = json::text(&page["metadata"]["continue"]);
    server.get(&format!("{CONFIG_MAPS}?limit=1&continue={token}")).refused(410);
    let quiet = server.watch("/api/v1/secrets", &format!("resourceVersion={old}")).drain();
    assert_eq!(quiet, (vec![], false), "each resource has a history of its own");
}

#[test]
fn expired_watches_end_with_a_410_after_what_was_pending() {
    let server = Server::new();
    let mut watch = server.watch(CONFIG_MAPS, "");
    server.post(CONFIG_MAPS, config_map("a", json!({}))).ok();
    server.api.expire_watches();
    let (events, ended) = watch.drain();
    assert_eq!((kinds(&events), ended), (vec!["ADDED", "ERROR"], true));
    assert_eq!(events[1]["object"]["code"], 410);
}

#[tokio::test(start_paused = true)]
async fn only_a_watch_with_a_timeout_ends_and_it_leaves_a_bookmark() {
    let (server, start) = (Server::new(), tokio::time::Instant::now());
    let mut timed = server.watch("/api/v1/secrets", "timeoutSeconds=60&allowWatchBookmarks=true");
    let mut endless = server.watch("/api/v1/secrets", "timeoutSeconds=0");
    let latest = version(&server.post(CONFIG_MAPS, config_map("a", json!({}))).ok());

    let initial_state_ends = timed.next().await.unwrap();
    assert_eq!(version(&initial_state_ends["object"]), latest - 1);
    let bookmark = timed.next().await.unwrap();
    assert_eq!((&bookmark["type"], version(&bookmark["object"])), (&json!("BOOKMARK"), latest));
    assert_eq!((timed.next().await, start.elapsed().as_secs()), (None, 60));
    assert!(tokio::time::timeout(std::time::Duration::from_secs(1_000_000), endless.next()).await.is_err());
}

#[test]
fn an_event_goes_an_hour_after_its_last_write() {
    let (server, events) = (Server::new(), "/api/v1/namespaces/default/events");
    let about = json!({"kind": "Pod", "namespace": "default", "name": "a"});
    for name in ["old", "renewed"] {
        server.post(events, json!({"metadata": {"name": name}, "involvedObject": about})).ok();
    }
    server.seconds.store(3599, Ordering::Relaxed);
    server.patch(&format!("{events}/renewed"), json!({"count": 2})).ok();
    server.get(&format!("{events}/old")).ok();
    server.seconds.store(3600, Ordering::Relaxed);
    server.get(&format!("{events}/old")).refused(404);
    server.get(&format!("{events}/renewed")).ok();
}
