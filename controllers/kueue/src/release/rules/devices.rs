//! Rules of the quota for devices.

use crate::release::{Release::*, Rule};

/// The gate is `KueueDRAIntegration`. `DynamicResourceAllocation`, where it remains, does nothing.
pub const GATES_ARE_NAMED_AFTER_KUEUE: Rule = Rule::Since(V0_18_6);
/// A template with selectors, constraints or configuration is refused.
pub const CLAIMS_ARE_BARE_COUNTS: Rule = Rule::Before(V0_18_6);
/// Later, only a fault that another object could mend is, and not one of the template itself.
pub const EVERY_FAULT_IS_RETRIED: Rule = Rule::Before(V0_18_6);
/// A request for any extended resource has the Workload's limits resolved too, not only one that a class backs.
pub const ANY_EXTENDED_REQUEST_IS_RESOLVED: Rule = Rule::Before(V0_18_6);
/// Before, any class that has a mapping does.
pub const NEWEST_CLASS_BACKS_AN_EXTENDED_RESOURCE: Rule = Rule::Since(V0_18_6);
pub const CLASS_EDIT_RECOUNTS_WORKLOADS: Rule = Rule::Since(V0_18_6);
/// A mapping can have several sources, and a class several mappings if each has another counter.
pub const CLASS_HAS_SEVERAL_SOURCES: Rule = Rule::Since(V0_19_2);
/// The names of a source's counter and driver must be DNS names, and not only short enough.
pub const SOURCE_NAMES_ARE_DNS_NAMES: Rule = Rule::Since(V0_19_2);
