//! The guide to Kueue's label policies.

use towtank::{Objects, Result};

use crate::support::{assert_in_order, play};

#[test]
fn only_a_labelled_job_is_managed() -> Result {
    play("label-policies/queue-name", async |tank| {
        assert_in_order(&tank.timeline(), &["/labelled gets a Workload", "admitted", "/labelled resumed"]);
        assert!(!tank.timeline().contains("unlabelled gets a Workload"));
        Ok(())
    })
}

#[test]
fn when_all_jobs_are_managed_an_unlabelled_one_waits_for_its_label() -> Result {
    play("label-policies/manage-all", async |tank| {
        assert_in_order(&tank.timeline(), &["names no LocalQueue", "moved to LocalQueue user-queue", "small resumed"]);
        Ok(())
    })
}

#[test]
fn the_label_works_on_every_kind() -> Result {
    play("label-policies/job-kinds", async |tank| {
        assert_in_order(&tank.timeline(), &["prepare resumed", "tune resumed", "train resumed", "ungated"]);
        Ok(())
    })
}

#[test]
fn the_default_queue_takes_only_new_workloads() -> Result {
    play("label-policies/default-queue", async |tank| {
        let queues = tank.get(&Objects::of("LocalQueue").named("default")).await?;
        assert_eq!(queues[0]["status"]["admittedWorkloads"], 3);
        Ok(())
    })
}

#[test]
fn a_job_waits_for_its_missing_queue() -> Result {
    play("label-policies/unknown-queue", async |tank| {
        assert_in_order(&tank.timeline(), &["gets a Workload in LocalQueue night-queue", "1m", "misdirected resumed"]);
        Ok(())
    })
}

#[test]
fn the_switch_refuses_a_job_for_its_missing_queue() -> Result {
    play("label-policies/unknown-queue-rejected", async |tank| tank.expect(&Objects::of("Workload").count(1)).await)
}

#[test]
fn a_cluster_queue_admits_only_from_the_namespaces_that_it_selects() -> Result {
    play("label-policies/namespace-selectors", async |tank| {
        tank.expect(&Objects::of("Workload").are("Admitted").count(3)).await
    })
}
