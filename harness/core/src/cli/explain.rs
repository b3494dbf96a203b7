//! `towtank explain`.

use std::{fmt, path::PathBuf, time::Duration};

use clap::Args;
use http::Method;
use serde::Serialize;

use super::{ClusterArgs, output::JSON_FORMAT_VERSION, print, remote::Remote, serve::Format, sides};
use crate::{
    error::{Error, Result},
    input::Objects,
    output::{Explanation, Releases},
    tank::{Tank, run_for},
};

#[derive(Args)]
#[command(group(clap::ArgGroup::new("of a run").multiple(true).args(["cluster", "seed", "duration", "within"]).requires("paths")))]
pub(super) struct ExplainArgs {
    /// A job, Workload, pod or node, such as job/train; `*` stands for any text
    #[arg(value_name = "KIND/NAME", value_parser = parse_subject)]
    subject: Objects,
    /// A scenario file, or plain manifests: files, folders, or - for standard input [default: a served cluster]
    #[arg(value_name = "PATH", conflicts_with = "kubeconfig")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// How long to run after the last step, before explaining
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::input::limits::parse_wait)]
    duration: Option<Duration>,
    /// How far to run on, at most, to see it start
    #[arg(long, value_name = "DURATION", value_parser = crate::input::limits::parse_wait, default_value = "7d")]
    within: Duration,
    /// The object's namespace [default: any]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Output {
    format_version: u32,
    #[serde(flatten)]
    explanation: Explanation,
    releases: Releases,
    warnings: Vec<String>,
}

impl Output {
    pub fn new(tank: &Tank, explanation: Explanation, warnings: Vec<String>) -> Self {
        Self { format_version: JSON_FORMAT_VERSION, explanation, releases: tank.running.releases(), warnings }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: String = self.warnings.iter().map(|warning| format!("  {warning}\n")).collect();
        let warnings = if lines.is_empty() { lines } else { format!("\nWarnings\n{lines}") };
        write!(f, "{}{warnings}\n{}", self.explanation, self.releases.line())
    }
}

pub(super) fn parse_subject(text: &str) -> Result<Objects, &'static str> {
    let parts: Vec<&str> = text.split('/').collect();
    match parts[..] {
        [kind, name] if !kind.is_empty() && !name.is_empty() => Ok(Objects::of(kind).named(name)),
        _ => Err("write a kind and a name, such as job/train, and give a namespace with -n"),
    }
}

pub(super) fn explain(arguments: &ExplainArgs) -> Result {
    if arguments.paths.is_empty() {
        let subject = format!("{}/{}", arguments.subject.kind, arguments.subject.name.as_deref().unwrap_or_default());
        let query = [("subject", Some(&*subject)), ("namespace", arguments.namespace.as_deref())];
        return arguments.remote.show(Method::GET, "explain", &query, None);
    }
    let inputs = sides::read_runs(&arguments.paths, arguments.cluster.cluster.as_deref(), None)?;
    let [input] = &inputs[..] else {
        let error = Error::input(format!("explain takes one scenario, and these are {}", inputs.len()));
        return Err(error.help(format!("name one, such as {}", inputs.first().map_or("", |input| &input.name))));
    };
    let objects = Objects { namespace: arguments.namespace.clone(), ..arguments.subject.clone() };
    // Only on the fake is running on for days quick.
    let cluster = input.scenario.prepare(arguments.cluster.over(input.scenario.cluster.clone())?).target("fake")?;
    let output = run_for(&input.scenario.purpose(), &cluster, async |tank| {
        tank.play(&input.scenario).await?;
        tank.advance(arguments.duration.unwrap_or_default()).await;
        // A warning may say why there is no such object.
        let explanation =
            tank.forecast(&objects, arguments.within).await.map_err(|error| error.notes(tank.warnings()))?;
        Ok(Output::new(tank, explanation, tank.warnings()))
    })?;
    print(&match arguments.remote.output {
        Format::Text => output.to_string(),
        Format::Json => serde_json::to_string_pretty(&output).expect("an explanation has only string keys") + "\n",
    })
}
