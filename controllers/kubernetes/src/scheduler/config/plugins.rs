//! Which plugins a profile runs at each extension point, and in what order.
//!
//! Upstream: `mergePluginSet` in `pkg/scheduler/apis/config/v1/default_plugins.go`, and `expandMultiPointPlugins` and
//! `getScoreWeights` in `pkg/scheduler/framework/runtime/framework.go`.

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_fit::Plugin::{self, *};
use towtank_runtime::suggest;

use super::{Invalid, require, within};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Plugins {
    /// For every extension point that a plugin has.
    multi_point: PluginSet,
    pre_enqueue: PluginSet,
    queue_sort: PluginSet,
    pre_filter: PluginSet,
    filter: PluginSet,
    post_filter: PluginSet,
    pre_score: PluginSet,
    score: PluginSet,
    reserve: PluginSet,
    permit: PluginSet,
    pre_bind: PluginSet,
    bind: PluginSet,
    post_bind: PluginSet,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PluginSet {
    enabled: Vec<PluginEntry>,
    /// `*` is all of them.
    disabled: Vec<PluginEntry>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PluginEntry {
    name: String,
    /// Of its score. Without one it is 1, whatever the plugin's default weight.
    weight: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ExtensionPoint {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

const SCORES: [Plugin; 8] = [
    TaintToleration,
    NodeAffinity,
    NodeResourcesFit,
    VolumeBinding,
    PodTopologySpread,
    InterPodAffinity,
    NodeResourcesBalancedAllocation,
    ImageLocality,
];

impl ExtensionPoint {
    fn plugins(self) -> &'static [Plugin] {
        match self {
            Self::PreEnqueue => &[SchedulingGates, DynamicResources, DefaultPreemption],
            Self::QueueSort => &[PrioritySort],
            Self::PreFilter => Plugin::PRE_FILTERS,
            Self::Filter => Plugin::FILTERS,
            Self::PostFilter => &[DynamicResources, DefaultPreemption],
            Self::PreScore => &SCORES[..SCORES.len() - 1],
            Self::Score => &SCORES,
            Self::Reserve | Self::PreBind => &[VolumeBinding, DynamicResources],
            Self::Bind => &[DefaultBinder],
            Self::Permit | Self::PostBind => &[],
        }
    }
}

/// A plugin that runs at the first point fails every pod that it has work for, or leaves it half served, without the second.
const NEEDS: [(ExtensionPoint, ExtensionPoint, &[Plugin]); 4] = [
    (
        ExtensionPoint::Filter,
        ExtensionPoint::PreFilter,
        &[
            NodePorts,
            NodeResourcesFit,
            VolumeRestrictions,
            VolumeBinding,
            PodTopologySpread,
            InterPodAffinity,
            DynamicResources,
        ],
    ),
    (ExtensionPoint::Score, ExtensionPoint::PreScore, &[TaintToleration, PodTopologySpread, InterPodAffinity]),
    (ExtensionPoint::Filter, ExtensionPoint::Reserve, &[VolumeBinding, DynamicResources]),
    (ExtensionPoint::Filter, ExtensionPoint::PreBind, &[VolumeBinding, DynamicResources]),
];

type Weighted = Vec<(Plugin, i64)>;

/// By extension point, with the point's key.
pub struct Expanded(Vec<(&'static str, Weighted)>);

impl Expanded {
    pub fn at(&self, point: ExtensionPoint) -> Vec<Plugin> {
        self.0[point as usize].1.iter().map(|(plugin, _)| *plugin).collect()
    }

    pub fn weights(&self) -> Weighted {
        self.0[ExtensionPoint::Score as usize].1.clone()
    }

    fn check(&self) -> Result<(), Invalid> {
        let key = |point: ExtensionPoint| self.0[point as usize].0;
        for (point, plugin) in [(ExtensionPoint::QueueSort, PrioritySort), (ExtensionPoint::Bind, DefaultBinder)] {
            require(
                !self.at(point).is_empty(),
                key(point),
                format!("kube-scheduler does not start without {plugin:?}"),
            )?;
        }
        for (point, needed, plugins) in NEEDS {
            let (running, prepared) = (self.at(point), self.at(needed));
            if let Some(plugin) = plugins.iter().find(|it| running.contains(it) && !prepared.contains(it)) {
                let cause =
                    format!("{plugin:?} runs at {} and cannot work without this; disable it at both", key(point));
                return Err((key(needed).into(), cause));
            }
        }
        Ok(())
    }
}

impl Plugins {
    pub fn expand(&self, ignored: &mut Vec<Invalid>) -> Result<Expanded, Invalid> {
        use ExtensionPoint::*;
        let mut note = |(path, why): Invalid| ignored.push((format!("plugins.{path}"), why));
        let written = self.multi_point.read("multiPoint", &Plugin::ALL, &mut note)?;
        let defaults = Plugin::ALL.into_iter().filter(|plugin| !self.multi_point.disables(*plugin));
        let mut everywhere: Weighted =
            defaults.map(|plugin| (plugin, weight_in(&written, plugin).unwrap_or(default_weight(plugin)))).collect();
        let added: Weighted = written.into_iter().filter(|(it, _)| weight_in(&everywhere, *it).is_none()).collect();
        everywhere.extend(added);

        let mut expanded = Expanded(Vec::new());
        for (point, key, set) in [
            (PreEnqueue, "preEnqueue", &self.pre_enqueue),
            (QueueSort, "queueSort", &self.queue_sort),
            (PreFilter, "preFilter", &self.pre_filter),
            (Filter, "filter", &self.filter),
            (PostFilter, "postFilter", &self.post_filter),
            (PreScore, "preScore", &self.pre_score),
            (Score, "score", &self.score),
            (Reserve, "reserve", &self.reserve),
            (Permit, "permit", &self.permit),
            (PreBind, "preBind", &self.pre_bind),
            (Bind, "bind", &self.bind),
            (PostBind, "postBind", &self.post_bind),
        ] {
            let own = set.read(key, point.plugins(), &mut note)?;
            let mut inherited = everywhere.clone();
            inherited.retain(|(plugin, _)| point.plugins().contains(plugin) && !set.disables(*plugin));
            // One that is named again moves to the front, and one that is new comes last.
            let (mut order, new): (Weighted, Weighted) =
                own.iter().partition(|(it, _)| weight_in(&inherited, *it).is_some());
            order.extend(inherited.into_iter().filter(|(it, _)| weight_in(&own, *it).is_none()).chain(new));
            expanded.0.push((key, order));
        }
        expanded.check().map(|()| expanded)
    }
}

impl PluginSet {
    fn disables(&self, plugin: Plugin) -> bool {
        self.disabled.iter().any(|entry| entry.name == "*" || entry.name == plugin.name())
    }

    fn read(&self, key: &str, possible: &[Plugin], note: &mut impl FnMut(Invalid)) -> Result<Weighted, Invalid> {
        for (index, entry) in self.disabled.iter().enumerate().filter(|(_, entry)| entry.name != "*") {
            if let Err(why) = named(&entry.name) {
                note((format!("{key}.disabled[{index}]"), format!("it has no effect, as {why}")));
            }
        }
        let mut enabled = Weighted::new();
        for (index, entry) in self.enabled.iter().enumerate() {
            let (at, name) = (format!("{key}.enabled[{index}]"), &entry.name);
            let plugin = named(name).map_err(|why| (at.clone(), why))?;
            require(possible.contains(&plugin), &at, format!("{name} is no {key} plugin"))?;
            require(weight_in(&enabled, plugin).is_none(), &at, format!("{name} is given twice"))?;
            enabled
                .push((plugin, within(format!("{at}.weight"), entry.weight.unwrap_or(0), 0, i32::MAX.into())?.max(1)));
        }
        Ok(enabled)
    }
}

pub fn named(name: &str) -> Result<Plugin, String> {
    let names = Plugin::ALL.map(Plugin::name);
    names.iter().position(|known| known == name).map(|index| Plugin::ALL[index]).ok_or_else(|| {
        let hint = suggest::closest(name, names.iter().map(String::as_str)).map(|it| format!("; did you mean {it}?"));
        format!("kube-scheduler 1.34 has no plugin {name}{}", hint.unwrap_or_default())
    })
}

fn weight_in(plugins: &Weighted, plugin: Plugin) -> Option<i64> {
    plugins.iter().find(|(known, _)| *known == plugin).map(|(_, weight)| *weight)
}

fn default_weight(plugin: Plugin) -> i64 {
    match plugin {
        TaintToleration => 3,
        NodeAffinity | PodTopologySpread | InterPodAffinity => 2,
        _ => 1,
    }
}
