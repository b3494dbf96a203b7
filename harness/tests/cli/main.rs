//! Tests of the `towtank` binary.

mod load;
mod real_clients;
mod serve;
mod support;
