//! The cluster file's `scheduler`. Each fixture makes its own claims, which hold on `local` too.

use rstest::rstest;
use towtank::{Cluster, Result};

use crate::support::play;

#[rstest]
fn a_profile_decides_where_pods_go(
    #[values("packing", "curve", "added-affinity", "default-constraints", "plugins-off")] name: &str,
) -> Result {
    play(&format!("scheduler/{name}"), async |tank| {
        let unserved = tank.warnings().iter().filter(|warning| warning.contains("no scheduler here is named")).count();
        assert_eq!(unserved, usize::from(name == "packing"));
        Ok(())
    })
}

#[test]
fn a_slip_in_a_profile_is_refused_at_its_line() {
    for (args, cause) in [
        ("scoringStrategy: {type: MostAlocated}", "did you mean `MostAllocated`?"),
        ("scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 101}]}", "101 is not from 0 to 100"),
    ] {
        let file = format!(
            "scheduler:\n  profiles:\n  - pluginConfig:\n    - name: NodeResourcesFit\n      args:\n        {args}"
        );
        let error = Cluster::from_yaml(&file).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("<cluster>:6:"), "{error}");
    }
}
