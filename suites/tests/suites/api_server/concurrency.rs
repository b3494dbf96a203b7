use super::*;

const WRITERS: u64 = 32;
const WRITES_EACH: u64 = 5;

fn count(counter: &Value) -> u64 {
    json::text(&counter["data"]["count"]).parse().unwrap()
}

fn increment(server: &Server, path: &str) {
    loop {
        let mut counter = server.get(path).ok();
        counter["data"]["count"] = (count(&counter) + 1).to_string().into();
        std::thread::yield_now();
        match server.send("PUT", path, JSON, counter.to_string()) {
            Reply { code: 409, .. } => {}
            reply => return drop(reply.ok()),
        }
    }
}

#[test]
fn concurrent_writers_lose_no_update_and_every_watcher_sees_each_in_order() {
    let (server, path) = (Server::new(), format!("{CONFIG_MAPS}/counter"));
    let start = version(&server.post(CONFIG_MAPS, config_map("counter", json!({"count": "0"}))).ok());
    let follow = || {
        let mut watch = server.watch(CONFIG_MAPS, &format!("resourceVersion={start}"));
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            for expected in 1..=WRITERS * WRITES_EACH {
                let event = watch.next().await.expect("the watch ended");
                assert_eq!((count(&event["object"]), version(&event["object"])), (expected, start + expected));
            }
        });
    };
    std::thread::scope(|threads| {
        for writer in 0..WRITERS {
            threads.spawn(|| (0..WRITES_EACH).for_each(|_| increment(&server, &path)));
            // Some watchers start amid the writes, and so begin in the history.
            if writer % 8 == 0 {
                threads.spawn(follow);
            }
        }
    });
    assert_eq!(count(&server.get(&path).ok()), WRITERS * WRITES_EACH);
}

#[test]
fn names_and_uids_follow_the_seed_and_uids_sort_by_creation_unless_shuffled() {
    let identities = |seed, shuffle_uids| -> Vec<(String, String)> {
        let server = Server::with(|options| (options.seed, options.shuffle_uids) = (seed, shuffle_uids));
        let created = (0..20).map(|_| server.post(CONFIG_MAPS, json!({"metadata": {"generateName": "a-"}})).ok());
        created.map(|object| (object["metadata"]["uid"].to_string(), object["metadata"]["name"].to_string())).collect()
    };
    assert_eq!(identities(1, false), identities(1, false));
    assert_ne!(identities(1, false), identities(2, false));
    assert!(identities(1, false).is_sorted());
    assert!(!identities(1, true).is_sorted());
}
