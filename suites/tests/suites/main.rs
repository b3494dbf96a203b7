//! Every suite, in one binary, as each further one would cost a link.

mod aks_provisioning;
mod api_server;
mod explain;
mod faults;
mod findings;
mod input;
mod job_kinds;
mod karpenter;
mod kubernetes;
mod kueue;
mod label_policies;
mod nodes;
mod pending_workloads;
mod recorded;
mod runner;
mod scaling;
mod support;
