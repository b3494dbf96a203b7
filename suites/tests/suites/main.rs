//! Every suite, in one binary, as each further one would cost a link.

mod aks_provisioning;
mod api_server;
mod faults;
mod job_kinds;
mod karpenter;
mod kueue;
mod label_policies;
mod nodes;
mod pending_workloads;
mod recorded;
mod runner;
mod scaling;
mod job_kinds;
mod label_policies;
mod pending_workloads;
mod kubernetes;
mod support;
