//! Tests of the `towtank` binary.

mod serve;
mod support;
