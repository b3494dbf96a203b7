//! Rules of the Configuration.

use crate::release::{Release::*, Rule};

/// `waitForPodsReady` is on without its key, with a timeout of 30 minutes.
pub const WAITS_FOR_PODS_READY_BY_DEFAULT: Rule = Rule::Since(V0_19_2);
/// The shipped configuration enables the Training Operator's kinds.
pub const SHIPS_WITH_TRAINING_OPERATOR_KINDS: Rule = Rule::Before(V0_19_2);
/// A feature gate is refused without those that it builds on. Before, upstream looks before it has set any.
pub const GATES_NEED_THEIR_DEPENDENCIES: Rule = Rule::Since(V0_18_6);
pub const HAS_QUOTA_CHECK_STRATEGY: Rule = Rule::Since(V0_18_6);
pub const HAS_DEVICE_CLASS_SOURCES: Rule = Rule::Since(V0_18_6);
pub const HAS_CAPACITY_SOURCES: Rule = Rule::Since(V0_19_2);
pub const HAS_CURVE_PREFERENCES: Rule = Rule::Since(V0_19_2);
pub const HAS_METRIC_LABEL_SOURCES: Rule = Rule::Since(V0_19_2);
pub const HAS_INCREMENTAL_DISPATCHER_CONFIG: Rule = Rule::Since(V0_19_2);
pub const HAS_ACCESS_PROVIDERS: Rule = Rule::Since(V0_19_2);
