//! Tests of the `towtank` binary.

mod load;
mod real_clients;
mod run;
mod serve;
mod support;
mod targets;
