//! `towtank explain`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::{ClusterArgs, inputs, output::JSON_FORMAT_VERSION, print};
use crate::{
    error::{Error, Result},
    input::Objects,
    output::{Explanation, Releases},
    tank::run_for,
};

#[derive(Args)]
pub(super) struct ExplainArgs {
    /// A job, Workload, pod or node, such as job/train; `*` stands for any text
    #[arg(value_name = "KIND/NAME", value_parser = parse_subject)]
    subject: Objects,
    /// A scenario file, or plain manifests: files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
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
    /// How to print the explanation
    #[arg(long, short, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    format_version: u32,
    #[serde(flatten)]
    explanation: Explanation,
    releases: Releases,
    warnings: Vec<String>,
}

fn parse_subject(text: &str) -> Result<Objects, &'static str> {
    let parts: Vec<&str> = text.split('/').collect();
    match parts[..] {
        [kind, name] if !kind.is_empty() && !name.is_empty() => Ok(Objects::of(kind).named(name)),
        _ => Err("write a kind and a name, such as job/train, and give a namespace with -n"),
    }
}

pub(super) fn explain(arguments: &ExplainArgs) -> Result {
    let inputs = inputs::read(&arguments.paths, arguments.cluster.cluster.as_deref())?;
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
        Ok(Output {
            format_version: JSON_FORMAT_VERSION,
            explanation,
            releases: tank.running.releases(),
            warnings: tank.warnings(),
        })
    })?;
    print(&match arguments.output {
        Format::Text => {
            let lines: String = output.warnings.iter().map(|warning| format!("  {warning}\n")).collect();
            let warnings = if lines.is_empty() { lines } else { format!("\nWarnings\n{lines}") };
            format!("{}{warnings}\n{}", output.explanation, output.releases.line())
        }
        Format::Json => serde_json::to_string_pretty(&output).expect("an explanation has only string keys") + "\n",
    })
}
