use std::sync::Arc;

use towtank_runtime::json::{self, Value, json};

use super::*;
use towtank_objects::{Node, Pod};
use towtank_runtime::View;

fn cluster(zones: &[&str]) -> Snapshot {
    let node = |(index, zone): (usize, &&str)| {
        let metadata = json!({"name": format!("n{index}"), "labels": {"zone": zone}});
        let node = json!({"metadata": metadata, "status": {"allocatable": {"cpu": "2", "pods": "2"}}});
        Arc::new(json::from_value::<Node>(&node).unwrap())
    };
    Snapshot::new(&zones.iter().enumerate().map(node).collect::<Vec<_>>(), &[], &[])
}

fn pod(name: &str, spec: Value) -> Arc<Pod> {
    let pod = json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": spec});
    Arc::new(json::from_value(&pod).unwrap())
}

fn answers(snapshot: &Snapshot, state: &PreFilterState) -> Vec<Option<Rejection>> {
    snapshot.nodes().map(|node| state.check(node).err()).collect()
}

#[test]
fn a_node_reports_every_resource_it_lacks_and_whether_preemption_could_help() {
    let asking = |name, cpu| pod(name, json!({"containers": [{"resources": {"requests": {"cpu": cpu}}}]}));
    let mut snapshot = cluster(&["a"]);
    snapshot.add_pod("n0", asking("x", "1"));
    snapshot.add_pod("n0", asking("y", "1"));
    for (cpu, can_help) in [("2", true), ("3", false)] {
        let state = PreFilterState::new(&snapshot, &asking("z", cpu));
        let rejection = answers(&snapshot, &state)[0].unwrap();
        assert_eq!(rejection.reasons(state.pod()), ["Too many pods", "Insufficient cpu"]);
        assert_eq!(rejection.preemption_can_help(), can_help);
    }
}

#[test]
fn a_clone_changes_alone() {
    let with_port = |name| pod(name, json!({"containers": [{"ports": [{"hostPort": 80}]}]}));
    let mut snapshot = cluster(&["a"]);
    snapshot.add_pod("n0", with_port("x"));
    let mut trial = snapshot.clone();
    trial.remove_pod("n0", &with_port("x"));
    let state = PreFilterState::new(&snapshot, &with_port("y"));
    assert_eq!([answers(&snapshot, &state), answers(&trial, &state)], [[Some(Rejection::NodePorts)], [None]]);
}

#[test]
fn usages_and_a_reused_clone_follow_every_change() {
    let view = |snapshot: &Snapshot| {
        let slots = snapshot.slots().iter().map(|node| node.as_ref().map(|node| node.usage()).unwrap_or_default());
        assert_eq!(Vec::from_iter(slots), snapshot.usages());
        Vec::from_iter(snapshot.nodes().map(|node| (snapshot.slot_of(node.name()), Arc::as_ptr(node))))
    };
    let nodes = Vec::from_iter(cluster(&["a"; 5]).nodes().map(|node| node.node().clone()));
    let busy = pod("x", json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]}));
    let (mut snapshots, mut rng) = ([Snapshot::default(), Snapshot::default()], fastrand::Rng::with_seed(1));
    for step in 1..500 {
        let (snapshot, node) = (&mut snapshots[rng.usize(..2)], &nodes[rng.usize(..nodes.len())]);
        match rng.u8(..4) {
            0 => snapshot.set_node(node.clone()),
            1 => drop(snapshot.remove_node(node.name())),
            2 => drop(snapshot.add_pod(node.name(), busy.clone())),
            _ => drop(snapshot.remove_pod(node.name(), &busy)),
        }
        if step % 7 == 0 {
            let [source, clone] = &mut snapshots;
            clone.clone_from(source);
            assert_eq!(view(clone), view(source));
        }
    }
}

#[test]
fn spread_follows_pods_that_come_and_go() {
    let constraint = json!({
        "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    });
    let (snapshot, web) = (cluster(&["a", "a", "b"]), pod("web", json!({"topologySpreadConstraints": [constraint]})));
    let mut state = PreFilterState::new(&snapshot, &web);
    let skewed = Some(Rejection::PodTopologySpread);
    for (node, by, expected) in
        [("n0", 1, [skewed, skewed, None]), ("n2", 1, [None; 3]), ("n0", -1, [None, None, skewed])]
    {
        state.count(&web, snapshot.node(node).unwrap(), by);
        assert_eq!(answers(&snapshot, &state), expected);
    }
}

#[test]
fn affinity_lets_the_first_of_a_group_in_and_anti_affinity_works_both_ways() {
    let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [
        {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}},
    ]});
    let friend = pod("friend", json!({"affinity": {"podAffinity": terms}}));
    let loner = pod("loner", json!({"affinity": {"podAntiAffinity": terms}}));
    let mut snapshot = cluster(&["a", "b"]);
    assert_eq!(answers(&snapshot, &PreFilterState::new(&snapshot, &friend)), [None, None]);
    snapshot.add_pod("n0", loner.clone());
    assert_eq!(
        answers(&snapshot, &PreFilterState::new(&snapshot, &loner)),
        [Some(Rejection::InterPodAntiAffinity), None]
    );
    assert_eq!(
        answers(&snapshot, &PreFilterState::new(&snapshot, &friend)),
        [Some(Rejection::ExistingPodsAntiAffinity), Some(Rejection::InterPodAffinity)]
    );
}

#[test]
fn pods_schedule_alike_unless_they_differ_in_what_a_node_is_judged_by() {
    let plain = pod("plain", json!({"containers": [{"image": "a"}]}));
    for (spec, is_alike) in [
        (json!({"containers": [{"image": "b"}], "nodeName": "n0", "priority": 5, "volumes": [{"name": "t"}]}), true),
        (json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]}), false),
        (json!({"containers": [{"ports": [{"containerPort": 80}]}], "hostNetwork": true}), false),
        (json!({"nodeSelector": {"zone": "a"}}), false),
        (json!({"tolerations": [{"operator": "Exists"}]}), false),
        (json!({"resourceClaims": [{"name": "gpu"}]}), false),
    ] {
        let other = pod("other", spec.clone());
        assert_eq!(SchedulingKey::of(&plain) == SchedulingKey::of(&other), is_alike, "{spec}");
    }
}

#[test]
fn a_label_tells_pods_apart_only_once_a_rule_names_it() {
    let of_job = |job: &str| -> Arc<Pod> {
        Arc::new(json::from_value(&json!({"metadata": {"name": job, "labels": {"job-name": job}}})).unwrap())
    };
    let (snapshot, mut kinship, pods) = (Snapshot::default(), Kinship::default(), ["a", "b"].map(of_job));
    assert_eq!(kinship.kin_of(&snapshot, &pods[0]), kinship.kin_of(&snapshot, &pods[1]));
    assert!(matches!(kinship.take_stale(), Stale::Pods(pods) if pods.is_empty()));

    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"job-name": "a"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    kinship.see_rules(&pod("aloof", json!({"affinity": affinity})));
    assert!(matches!(kinship.take_stale(), Stale::All));
    assert_ne!(kinship.kin_of(&snapshot, &pods[0]), kinship.kin_of(&snapshot, &pods[1]));
}

#[test]
fn pods_with_claims_of_their_own_are_kin_until_one_is_shared() {
    let (mut snapshot, mut kinship) = (Snapshot::default(), Kinship::default());
    let devices = snapshot.devices.insert(devices::Devices::new(|_, _, _| Ok(true)));
    let mut user = |name: &str, claim: &str, count: u32| {
        let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]);
        let object = json!({"metadata": {"name": claim}, "spec": {"devices": {"requests": requests}}});
        devices.set_claim(&towtank_runtime::Key::new("", claim), Some(Arc::new(json::from_value(&object).unwrap())));
        let pod = pod(name, json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}));
        towtank_runtime::Change { old: None, new: Some(pod) }
    };
    let [a, b, larger, sharer] = [user("a", "a", 1), user("b", "b", 1), user("c", "c", 2), user("d", "b", 1)];
    [&a, &b, &larger].into_iter().for_each(|change| kinship.see_pod(change));
    let kins = [&a, &b, &larger].map(|change| kinship.kin_of(&snapshot, change.latest()));
    assert!(kins[0] == kins[1] && kins[0] != kins[2]);

    kinship.see_pod(&sharer);
    assert!(matches!(kinship.take_stale(), Stale::Pods(pods) if pods == [b.latest().key()]));
    let kins = [&a, &b, &sharer].map(|change| kinship.kin_of(&snapshot, change.latest()));
    assert!(kins[0] != kins[1] && kins[1] == kins[2]);
}
