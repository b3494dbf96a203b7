//! Tests of the `towtank` binary.

mod real_clients;
mod serve;
mod support;
