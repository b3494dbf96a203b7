//! The harness's own client, and what it makes of a server's answers. It uses nothing that only the fake has.

mod admin;
mod discovery;
mod progress;
mod schema;
pub(crate) mod state;
mod table;

pub(crate) use admin::{AGENT, Admin, Changes, Reader, Reply};
pub(crate) use discovery::Kind;
pub(crate) use schema::{Misfit, Schema};
