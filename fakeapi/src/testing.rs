//! What the property tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use towtank_machinery::json::Value;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Small objects without nulls, whose keys often coincide.
pub fn objects() -> impl Strategy<Value = Value> {
    fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        prop::collection::btree_map("[ab/~]", values, 0..4).prop_map(Value::from_iter)
    }
    let scalars =
        prop_oneof![any::<bool>().prop_map(Value::from), (0..3).prop_map(Value::from), "[xy]".prop_map(Value::from)];
    object(scalars.prop_recursive(3, 16, 3, |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
    }))
}
