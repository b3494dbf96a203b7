//! Objects of one kind mostly own the same fields, so the sets that were made lately are used again.

use std::collections::VecDeque;
use std::sync::Arc;

use towtank_machinery::json::{self, Map, Value};

use super::set::FieldSet;
use super::zero;
use crate::resource::Resource;

const REMEMBERED: usize = 12;

/// The latest are first.
#[derive(Default)]
pub struct Recent {
    /// Objects, with the fields that their creation set.
    created: VecDeque<(Arc<Resource>, Value, FieldSet)>,
    stored: VecDeque<Map>,
}

impl Recent {
    /// An equal set that was stored lately, if there is one, so that the two take the memory of one.
    pub fn shared(&mut self, fields: Map) -> Map {
        let known = self.stored.iter().position(|known| *known == fields).and_then(|index| self.stored.remove(index));
        let fields = known.unwrap_or(fields);
        self.stored.truncate(REMEMBERED - 1);
        self.stored.push_front(fields.clone());
        fields
    }

    pub fn fields_of(&mut self, resource: &Arc<Resource>, object: &Value, find: impl FnOnce() -> FieldSet) -> FieldSet {
        let mut alike = self.created.iter().filter(|(kind, ..)| Arc::ptr_eq(kind, resource));
        if let Some((.., fields)) = alike.find(|(_, earlier, _)| differ_alike(zero(resource), earlier, object)) {
            return fields.clone();
        }
        let fields = find();
        self.created.truncate(REMEMBERED - 1);
        self.created.push_front((resource.clone(), object.clone(), fields.clone()));
        fields
    }
}

/// Whether two values surely differ from `base` in the same fields.
fn differ_alike(base: &Value, one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => json::paired(one, other)
            .all(|(key, one, other)| one.zip(other).is_some_and(|(one, other)| differ_alike(&base[key], one, other))),
        (Value::String(_), Value::String(_)) | (Value::Number(_), Value::Number(_)) => (one == base) == (other == base),
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use towtank_machinery::json::json;

    use super::*;
    use crate::apply::typed::compare;
    use crate::schema::Schema;
    use crate::testing::{objects, seeded};

    #[test]
    fn only_the_values_of_fields_that_both_set_may_differ() {
        let base = json!({"count": 0});
        let is_alike = |other| differ_alike(&base, &json!({"count": 1, "ports": [1]}), &other);
        assert!(is_alike(json!({"count": 2, "ports": [1]})));
        assert!(!is_alike(json!({"count": 0, "ports": [1]})));
        assert!(!is_alike(json!({"count": 1, "ports": [2]})));
        assert!(!is_alike(json!({"count": 1})));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn objects_that_pass_for_alike_set_the_same_fields(base in objects(), one in objects(), patch in objects()) {
            let mut other = one.clone();
            json::merge(&mut other, patch);
            let changed = |object| compare(Schema::any(), Some(&base), Some(object)).changed;
            prop_assert!(!differ_alike(&base, &one, &other) || changed(&one) == changed(&other));
        }
    }
}
