//! Lets a value pass through serde whole, where both ends are ours.
//!
//! serde has no way to hand over anything but plain data. So the value waits here while the sender asks for a newtype
//! of a special name. Our end takes it; any other sees only a newtype, and gets the parts one by one.

use std::cell::Cell;

use super::Value;

pub const NEWTYPE: &str = "$towtank::Value";

thread_local! {
    static WAITING: Cell<Option<Value>> = const { Cell::new(None) };
}

pub fn offer<T>(value: &Value, during: impl FnOnce() -> T) -> T {
    WAITING.set(Some(value.clone()));
    let outcome = during();
    WAITING.set(None);
    outcome
}

pub fn take() -> Option<Value> {
    WAITING.take()
}
