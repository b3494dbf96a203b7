//! `serde_json` is the measure.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};
use serde::{Deserialize, Serialize};
use serde_json::Value as Foreign;

use super::*;

fn documents() -> impl Strategy<Value = Foreign> {
    let scalar = prop_oneof![
        Just(Foreign::Null),
        any::<bool>().prop_map(Foreign::from),
        any::<i64>().prop_map(Foreign::from),
        any::<u64>().prop_map(Foreign::from),
        (-999..999).prop_map(|eighths| Foreign::from(f64::from(eighths) / 8.0)),
        "[a\"\\\\\n\u{1}é]{0,30}".prop_map(Foreign::from),
    ];
    scalar.prop_recursive(3, 60, 40, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Foreign::from),
            prop::collection::vec(("[a-c~/é]{0,3}", inner), 0..40).prop_map(Foreign::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_reads_and_writes_the_same_bytes(foreign in documents()) {
        let written = foreign.to_string();
        let value = parse(written.as_bytes()).unwrap();
        prop_assert_eq!(&to_bytes(&value), written.as_bytes());
        prop_assert_eq!(&value.to_string(), &written);
        prop_assert_eq!(&of(&foreign), &value);
        prop_assert_eq!(&from_value::<Foreign>(&value).unwrap(), &foreign);
        prop_assert_eq!(&Foreign::from(&value), &foreign);
        prop_assert_eq!(Value::from(foreign), value);
    }

    #[test]
    fn a_change_never_shows_in_a_copy(target in documents(), patch in documents()) {
        let original = Value::from(target.clone());
        let (mut changed, mut wanted) = (original.clone(), target.clone());
        merge(&mut changed, patch.clone().into());
        json_patch::merge(&mut wanted, &patch);
        prop_assert_eq!(Foreign::from(&changed), wanted);
        prop_assert_eq!(Foreign::from(&original), target);
    }

    #[test]
    fn removing_keys_together_is_removing_each(keys in prop::collection::vec("[a-h]{1,2}", 0..90), split in 0..90_usize) {
        let mut together: Map = keys.iter().map(|key| (key.into(), Value::Null)).collect();
        let (mut each, unwanted) = (together.clone(), keys.iter().take(split).map(Text::from).chain(["z".into()]));
        unwanted.clone().for_each(|key| drop(each.remove(&key)));
        together.remove_all(unwanted.collect());
        prop_assert_eq!(together, each);
    }

    #[test]
    fn a_map_acts_as_a_sorted_one(edits in prop::collection::vec(("[a-h]{1,2}", prop::option::weighted(0.8, 0..9)), 0..90)) {
        let (mut map, mut wanted) = (Map::new(), BTreeMap::new());
        for (key, number) in edits {
            match number.map(Value::from) {
                Some(value) => prop_assert_eq!(map.insert(key.as_str().into(), value.clone()), wanted.insert(key, value)),
                None => prop_assert_eq!(map.remove(&key), wanted.remove(&key)),
            }
        }
        prop_assert!(map.iter().map(|(key, value)| (key.as_str(), value)).eq(wanted.iter().map(|(key, value)| (key.as_str(), value))));
    }
}

#[test]
fn of_repeated_keys_the_last_wins() {
    assert_eq!(parse(br#"{"b":1,"a":2,"b":3}"#).unwrap().to_string(), r#"{"a":2,"b":3}"#);
}

#[test]
fn a_diff_holds_only_the_changes_and_reproduces_the_target() {
    let mut from = json!({"a": {"kept": 1, "gone": 2}, "list": [1, 2], "same": true});
    let to = json!({"a": {"kept": 1, "new": 3}, "list": [2], "same": true});
    let patch = merge_diff(&from, &to);
    assert_eq!(patch, json!({"a": {"gone": null, "new": 3}, "list": [2]}));
    merge(&mut from, patch);
    assert_eq!(from, to);
}

#[test]
fn what_a_patch_leaves_alone_stays_shared() {
    let old = json!({"spec": {"a": 1}, "status": {"list": [{"b": 1}, {"c": 1}]}});
    let mut new = old.clone();
    merge(&mut new, json!({"status": {"list": [{"b": 1}, {"c": 2}]}}));
    assert!(new["spec"].is_copy_of(&old["spec"]) && new["status"]["list"][0].is_copy_of(&old["status"]["list"][0]));
    assert!(!new["status"].is_copy_of(&old["status"]));
}

#[test]
fn a_value_passes_through_a_struct_whole() {
    #[derive(Serialize, Deserialize)]
    struct Holder {
        held: Value,
    }
    let outer = json!({"held": {"a": [1]}});
    let again = of(&from_value::<Holder>(&outer).unwrap());
    assert!(again["held"].is_copy_of(&outer["held"]));
}

#[test]
fn a_pointer_unescapes_and_takes_no_padded_index() {
    let value = json!({"a/b": {"~": [7, 8]}});
    assert_eq!(value.pointer("/a~1b/~0/1"), Some(&json!(8)));
    assert_eq!([value.pointer("/a~1b/~0/01"), value.pointer("a~1b")], [None, None]);
}

#[test]
fn the_longest_number_fits_its_text() {
    assert_eq!([0, 10, u64::MAX].map(digits), ["0", "10", "18446744073709551615"]);
}
