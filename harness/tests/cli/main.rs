//! Tests of the `towtank` binary.

mod action;
mod compare;
mod envtest;
mod explain;
mod figure_claims;
mod figures;
mod import;
mod input;
mod job_kinds;
mod job_load;
mod kueue_metrics;
mod limits;
mod load;
mod patches;
mod real_clients;
mod rooms;
mod run;
mod same_bytes;
mod serve;
mod served_crds;
mod served_kueue;
mod served_steps;
mod support;
mod targets;
mod tutorial;
mod verdicts;
