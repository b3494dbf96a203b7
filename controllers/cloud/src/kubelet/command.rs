//! How long a container's command would run, as far as can be told from its words.

use std::time::Duration;

use towtank_runtime::{duration, objects::Container};

/// How a run of a container ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Ending {
    pub after: Duration,
    pub exit_code: i32,
}

/// Nothing for a container that gives no sign of ending.
pub(crate) fn ending(container: &Container) -> Option<Ending> {
    if let [argument] = &container.args[..]
        && argument.ends_with(['s', 'm', 'h'])
        && let Ok(after) = duration::parse(argument)
    {
        return Some(Ending { after, exit_code: 0 });
    }
    let words: Vec<&str> = container.command.iter().chain(&container.args).map(String::as_str).collect();
    match words.iter().position(|word| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c')) {
        Some(flag) => script_ending(&words[flag + 1..].join(" ")),
        None => script_ending(&words.join(" ")),
    }
}

/// Adds up the sleeps that are sure to run. One inside a loop says nothing of the whole.
fn script_ending(script: &str) -> Option<Ending> {
    let (mut slept, mut depth) = (None::<Duration>, 0usize);
    let statements = script.split([';', '\n']).flat_map(|line| line.split("&&"));
    for (index, statement) in statements.filter(|statement| !statement.trim().is_empty()).enumerate() {
        let certain = statement.split("||").next().unwrap_or_default();
        let words: Vec<&str> = certain.split_whitespace().skip_while(|word| *word == "exec").collect();
        let Some((program, arguments)) = words.split_first() else { continue };
        match program.rsplit('/').next().unwrap_or_default() {
            "if" | "case" | "for" | "while" | "until" => depth += 1,
            "fi" | "esac" | "done" => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            "sleep" => slept = Some(slept.unwrap_or_default().saturating_add(interval(arguments.first()?)?)),
            "exit" if slept.is_some() || index == 0 => {
                let exit_code = arguments.first().and_then(|code| code.parse().ok()).unwrap_or_default();
                return Some(Ending { after: slept.unwrap_or_default(), exit_code });
            }
            _ => {}
        }
    }
    slept.map(|after| Ending { after, exit_code: 0 })
}

fn interval(word: &str) -> Option<Duration> {
    let word = word.trim_matches(['"', '\'', '&']);
    duration::parse(word).or_else(|_| duration::parse(&format!("{word}s"))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(command: &[&str], args: &[&str]) -> Option<(u64, i32)> {
        let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
        let container = Container { command: owned(command), args: owned(args), ..Container::default() };
        ending(&container).map(|ending| (ending.after.as_secs(), ending.exit_code))
    }

    #[test]
    fn a_plain_command_or_a_sole_argument_gives_the_time() {
        assert_eq!(read(&["sleep", "3600"], &[]), Some((3_600, 0)));
        assert_eq!(read(&["/bin/sleep"], &["2m"]), Some((120, 0)));
        assert_eq!(read(&[], &["30s"]), Some((30, 0)));
        assert_eq!(read(&["train"], &["30"]), None);
        assert_eq!(read(&[], &[]), None);
    }

    #[test]
    fn a_script_ends_after_the_sleeps_that_are_sure_to_run() {
        let cases = [
            ("echo running on $(hostname); sleep 30", Some((30, 0))),
            ("sleep 8; exit 42", Some((8, 42))),
            ("sleep 5 && work && sleep 7", Some((12, 0))),
            ("exit 3", Some((0, 3))),
            ("sleep 5; work || exit 1", Some((5, 0))),
            ("if broken; then\n exit 1\nfi\nsleep 9", Some((9, 0))),
            ("while true; do\n sleep 5\ndone", None),
            ("sleep infinity", None),
            ("work; exit 0", None),
        ];
        for (script, expected) in cases {
            assert_eq!(read(&["sh", "-ec"], &[script]), expected, "{script}");
        }
    }
}
