//! The HPA and KEDA parts of the cluster-scaling guide.

use towtank::Result;

use crate::support::{assert_in_order, play};

#[test]
fn load_adds_replicas_and_then_a_node_and_both_go_back() -> Result {
    play("cluster-scaling/hpa-then-nodes", async |tank| {
        assert_in_order(&tank.timeline(), &["scaled from 2 to 4", "1 → 2", "to 10", "scaled from 10 to 2", "2 → 1"]);
        Ok(())
    })
}

#[test]
fn one_message_wakes_the_worker_and_a_burst_takes_it_to_twenty_and_back() -> Result {
    play("cluster-scaling/keda-service-bus", async |tank| {
        let story =
            ["keda-hpa-order-processor-scaler", "from 0 to 1: orders is at 1", "from 16 to 20", "to 0: no trigger"];
        assert_in_order(&tank.timeline(), &story);
        assert_eq!(tank.timeline().matches(" to 0: ").count(), 1, "a sync in the same instant must not undo it");
        Ok(())
    })
}

#[test]
fn each_source_wakes_its_own_workload() -> Result {
    play("cluster-scaling/keda-sources", async |tank| {
        for name in ["thumbnails", "indexer", "reports", "storefront"] {
            assert_in_order(
                &tank.timeline(),
                &[&format!("{name} scaled from 0 to 1"), &format!("{name} scaled from 1 to")],
            );
        }
        Ok(())
    })
}
