//! A part of a view that is read once, however many versions of an object have it unchanged.

use std::{
    any::Any,
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeMap, btree_map},
    fmt,
    ops::{Deref, DerefMut},
    sync::{Arc, Weak},
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use crate::json::Value;

const SLOT_BITS: u32 = 13;

thread_local! {
    /// The parts read lately, by the address of their JSON. One that is forgotten only has to be read again.
    static RECENT: RefCell<Vec<Option<Weak<dyn Any + Send + Sync>>>> = RefCell::new(vec![None; 1 << SLOT_BITS]);
}

/// It stands in for a `T`.
#[derive(Clone)]
pub struct Shared<T>(Holding<T>);

#[derive(Clone)]
enum Holding<T> {
    Own(T),
    Read(Arc<Read<T>>),
}

struct Read<T> {
    json: Value,
    part: T,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Shared<T> {
    pub(crate) fn read(json: &Value) -> Result<Self, serde_json::Error> {
        let known = recall(json).and_then(|known| known.downcast::<Read<T>>().ok());
        if let Some(known) = known.filter(|known| known.json.is_copy_of(json)) {
            return Ok(Self(Holding::Read(known)));
        }
        let read = Arc::new(Read { part: T::deserialize(json)?, json: json.clone() });
        remember(json, Arc::<Read<T>>::downgrade(&read));
        Ok(Self(Holding::Read(read)))
    }
}

fn slot(json: &Value) -> usize {
    ((json.address() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize
}

fn recall(json: &Value) -> Option<Arc<dyn Any + Send + Sync>> {
    RECENT.with_borrow(|recent| recent[slot(json)].as_ref()?.upgrade())
}

fn remember(json: &Value, read: Weak<dyn Any + Send + Sync>) {
    RECENT.with_borrow_mut(|recent| recent[slot(json)] = Some(read));
}

impl<'de, T: DeserializeOwned + Send + Sync + 'static> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match &self.0 {
            Holding::Own(part) => part,
            Holding::Read(read) => &read.part,
        }
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        if let Holding::Read(read) = &self.0 {
            self.0 = Holding::Own(read.part.clone());
        }
        let Holding::Own(part) = &mut self.0 else { unreachable!("it was made its own above") };
        part
    }
}

impl<T> From<T> for Shared<T> {
    fn from(part: T) -> Self {
        Self(Holding::Own(part))
    }
}

impl<T: Default> Default for Shared<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<T>(&**self, &**other) || **self == **other
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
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

impl<'a, T> IntoIterator for &'a Shared<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, K, V> IntoIterator for &'a Shared<BTreeMap<K, V>> {
    type Item = (&'a K, &'a V);
    type IntoIter = btree_map::Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Labels,
        json::{from_value, json},
    };

    #[test]
    fn the_same_json_is_read_once_and_a_change_stays_private() {
        let json = json!({"app": "web"});
        let [one, mut other]: [Shared<Labels>; 2] = [&json, &json].map(|json| from_value(json).unwrap());
        assert!(std::ptr::eq::<Labels>(&*one, &*other));
        other.clear();
        assert_eq!((one.len(), other.len()), (1, 0));
        assert_eq!(*from_value::<Shared<Value>>(&json).unwrap(), json);
    }
}
