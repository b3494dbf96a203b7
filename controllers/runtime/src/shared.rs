//! A part of a view that is read once, however many versions of an object have it unchanged.

use std::{
    any::Any,
    borrow::Cow,
    cell::RefCell,
    fmt,
    ops::{Deref, DerefMut},
    sync::{Arc, OnceLock, Weak},
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use crate::json::{self, Value};

const SLOT_BITS: u32 = 13;

/// A part, under the address of its JSON.
type Memory = Option<(usize, Weak<dyn Any + Send + Sync>)>;

thread_local! {
    /// The parts read lately. One that is forgotten only has to be read again.
    static RECENT: RefCell<Vec<Memory>> = RefCell::new(vec![None; 1 << SLOT_BITS]);
}

/// It stands in for a `T`, and is copied when first changed.
pub struct Shared<T>(Option<Arc<Held<T>>>);

/// What a [`Shared`] can hold. Implement it with [`part!`](crate::part!).
pub trait Part: Clone + 'static {
    /// The default, which all that are absent share.
    fn blank() -> &'static Self;
}

#[macro_export]
macro_rules! part {
    ($($part:ty),*) => {$(
        impl $crate::Part for $part {
            fn blank() -> &'static Self {
                static BLANK: ::std::sync::LazyLock<$part> = ::std::sync::LazyLock::new(<$part>::default);
                &BLANK
            }
        }
    )*};
}

impl<T: Clone + 'static> Part for Vec<T> {
    fn blank() -> &'static Self {
        const { &Vec::new() }
    }
}

struct Held<T> {
    part: T,
    source: Source,
    /// Not the same as its source, as a view leaves out what it does not need.
    written: OnceLock<Value>,
}

/// The JSON that a part was read from. Null for one that was made or changed here.
#[derive(Default)]
struct Source(Value);

impl<T: DeserializeOwned + Send + Sync + 'static> Shared<T> {
    pub(crate) fn read(json: &Value) -> Result<Self, serde_json::Error> {
        let known = recall(json.address()).and_then(|known| known.downcast::<Held<T>>().ok());
        if let Some(known) = known.filter(|known| known.source.0.is_copy_of(json)) {
            return Ok(Self(Some(known)));
        }
        let held =
            Arc::new(Held { part: T::deserialize(json)?, source: Source(json.clone()), written: OnceLock::new() });
        remember(json.address(), Arc::<Held<T>>::downgrade(&held));
        Ok(Self(Some(held)))
    }
}

fn slot(address: usize) -> usize {
    ((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize
}

fn recall(address: usize) -> Option<Arc<dyn Any + Send + Sync>> {
    RECENT.with_borrow(|recent| recent[slot(address)].as_ref().filter(|(known, _)| *known == address)?.1.upgrade())
}

fn remember(address: usize, held: Weak<dyn Any + Send + Sync>) {
    if address != 0 {
        RECENT.with_borrow_mut(|recent| recent[slot(address)] = Some((address, held)));
    }
}

/// Forgetting a part as it goes frees its memory while that is still in the processor's cache.
impl Drop for Source {
    fn drop(&mut self) {
        let address = self.0.address();
        if address != 0 {
            // The table is gone if the thread is ending.
            let _ =
                RECENT.try_with(|recent| recent.borrow_mut()[slot(address)].take_if(|(known, _)| *known == address));
        }
    }
}

impl<'de, T: DeserializeOwned + Send + Sync + 'static> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl<T: Part> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().map_or_else(|| T::blank(), |held| &held.part)
    }
}

impl<T: Part> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        if self.0.as_mut().and_then(Arc::get_mut).is_none() {
            *self = T::clone(self).into();
        }
        let held = self.0.as_mut().and_then(Arc::get_mut).expect("it was made its own above");
        held.written.take();
        &mut held.part
    }
}

impl<T> From<T> for Shared<T> {
    fn from(part: T) -> Self {
        Self(Some(Arc::new(Held { part, source: Source::default(), written: OnceLock::new() })))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Part + PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<T>(&**self, &**other) || **self == **other
    }
}

impl<T: Part + fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Part + Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(held) => held.written.get_or_init(|| json::of(&held.part)).serialize(serializer),
            None => json::of(T::blank()).serialize(serializer),
        }
    }
}

impl<T: JsonSchema> JsonSchema for Shared<T> {
    fn inline_schema() -> bool {
        T::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

impl<'a, T: Clone + 'static> IntoIterator for &'a Shared<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{from_value, json};

    type Names = Shared<Vec<String>>;

    #[test]
    fn the_same_json_is_read_once_and_a_change_stays_private() {
        let json = json!(["web"]);
        let [one, mut other]: [Names; 2] = [&json, &json].map(|json| from_value(json).unwrap());
        assert!(std::ptr::eq::<Vec<_>>(&*one, &*other));
        other.clear();
        assert_eq!((one.len(), other.len()), (1, 0));
        assert_eq!(**from_value::<Shared<Vec<Value>>>(&json).unwrap(), [json!("web")]);
    }

    #[test]
    fn what_is_written_follows_every_change() {
        let mut names = Names::default();
        let written = ["a", "b"].map(|name| {
            names.push(name.into());
            json!(names)
        });
        assert_eq!(written, [json!(["a"]), json!(["a", "b"])]);
        assert_eq!(json!(Names::default()), json!([]));
    }

    #[test]
    fn a_part_is_forgotten_with_its_last_holder() {
        let json = json!(["web"]);
        let is_remembered = || RECENT.with_borrow(|recent| recent[slot(json.address())].is_some());
        let names: Names = from_value(&json).unwrap();
        assert!(is_remembered());
        drop(names);
        assert!(!is_remembered());
    }
}
