//! The releases that a run imitated.

use std::fmt;

use serde::Serialize;

/// A system is absent if the real one ran, or none did.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Releases {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaler: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub karpenter: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keda: Option<&'static str>,
    /// The kinds whose stand-in operators started because the manifests have them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stand_ins: Vec<&'static str>,
}

impl Releases {
    pub fn line(&self) -> String {
        format!("Imitated: {self}\n")
    }
}

impl fmt::Display for Releases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kubernetes, kueue, autoscaler, karpenter, keda, stand_ins } = self;
        let all = [
            ("Kubernetes", kubernetes),
            ("Kueue", kueue),
            ("cluster autoscaler", autoscaler),
            ("Karpenter", karpenter),
            ("KEDA", keda),
        ];
        let named: Vec<_> = all.iter().filter_map(|(name, version)| Some(format!("{name} {}", (**version)?))).collect();
        f.write_str(&named.join(", "))?;
        if stand_ins.is_empty() { Ok(()) } else { write!(f, ", and stand-in operators for {}", stand_ins.join(", ")) }
    }
}
