//! The text of a label selector: `app=web,tier in (1, 2),!canary`.

use std::iter::Peekable;

use crate::labels::{LabelSelector, Operator, Requirement};

use crate::field::FieldError;
use crate::names;

const SYMBOLS: [&str; 9] = ["!=", "==", "!", "=", "(", ")", ",", "<", ">"];

/// A symbol or a word. The empty token is the end.
struct Tokens<'a>(Peekable<std::vec::IntoIter<&'a str>>);

impl<'a> Tokens<'a> {
    fn new(text: &'a str) -> Self {
        let (mut tokens, mut rest) = (Vec::new(), text.trim_ascii_start());
        while !rest.is_empty() {
            let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)).map(|symbol| symbol.len());
            let word = || rest.find(|c: char| c.is_ascii_whitespace() || "!=(),<>".contains(c)).unwrap_or(rest.len());
            let (token, after) = rest.split_at(symbol.unwrap_or_else(word));
            tokens.push(token);
            rest = after.trim_ascii_start();
        }
        Self(tokens.into_iter().peekable())
    }

    fn peek(&mut self) -> &'a str {
        self.0.peek().copied().unwrap_or_default()
    }

    fn take(&mut self) -> &'a str {
        self.0.next().unwrap_or_default()
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !SYMBOLS.contains(token))
    }

    fn unexpected<T>(&mut self, expected: &str) -> Result<T, String> {
        Err(format!("found '{}', expected: {expected}", self.peek()))
    }
}

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    Ok(LabelSelector { match_expressions: parse_requirements(text)?, ..LabelSelector::default() })
}

pub fn parse_requirements(text: &str) -> Result<Vec<Requirement>, String> {
    let (mut tokens, mut requirements) = (Tokens::new(text), Vec::new());
    while !tokens.peek().is_empty() {
        if tokens.peek() != "!" && SYMBOLS.contains(&tokens.peek()) {
            return tokens.unexpected("!, identifier, or 'end of string'");
        }
        requirements.push(requirement(&mut tokens).map_err(|why| format!("unable to parse requirement: {why}"))?);
        if !matches!(tokens.peek(), "" | ",") {
            return tokens.unexpected("',' or 'end of string'");
        }
        if tokens.take() == "," && tokens.peek().is_empty() {
            return tokens.unexpected("identifier after ','");
        }
    }
    Ok(requirements)
}

fn requirement(tokens: &mut Tokens<'_>) -> Result<Requirement, String> {
    let negated = tokens.0.next_if_eq(&"!").is_some();
    let Some(key) = tokens.word() else { return tokens.unexpected("identifier") };
    check(names::qualified_name(key), "<nil>".into(), key)?;
    let operator = match tokens.peek() {
        _ if negated => Operator::DoesNotExist,
        "" | "," => Operator::Exists,
        "=" | "==" | "in" => Operator::In,
        "!=" | "notin" => Operator::NotIn,
        ">" => Operator::Gt,
        "<" => Operator::Lt,
        _ => return tokens.unexpected("in, notin, =, ==, !=, gt, lt"),
    };
    let values = match operator {
        Operator::Exists | Operator::DoesNotExist => Vec::new(),
        _ if matches!(tokens.take(), "in" | "notin") => value_set(tokens)?,
        _ if matches!(tokens.peek(), "" | ",") => vec![""],
        _ => vec![tokens.word().map_or_else(|| tokens.unexpected("identifier"), Ok)?],
    };
    for (index, value) in values.iter().enumerate() {
        if matches!(operator, Operator::Gt | Operator::Lt) && value.parse::<i64>().is_err() {
            let problem = "for 'Gt', 'Lt' operators, the value must be an integer";
            check(vec![problem.into()], format!("values[{index}]"), value)?;
        }
        check(names::label_value(value), format!("values[{index}][{key}]"), value)?;
    }
    Ok(Requirement { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() })
}

fn value_set<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<&'a str>, String> {
    if tokens.0.next_if_eq(&"(").is_none() {
        return Err(format!("found '{}' expected: '('", tokens.peek()));
    }
    let mut values = Vec::new();
    loop {
        values.push(tokens.word().unwrap_or_default());
        if !matches!(tokens.peek(), "," | ")") {
            return tokens.unexpected("',' or ')'");
        }
        if tokens.take() == ")" {
            return Ok(values);
        }
    }
}

fn check(problems: Vec<String>, field: String, value: &str) -> Result<(), String> {
    if problems.is_empty() { Ok(()) } else { Err(FieldError::invalid(field, value, problems.join("; ")).to_string()) }
}

/// As Go prints a selector: sorted by key.
pub fn format(selector: &LabelSelector) -> String {
    let mut terms: Vec<_> = selector.match_labels.iter().map(|(key, value)| (key, format!("{key}={value}"))).collect();
    for Requirement { key, operator, values } in &selector.match_expressions {
        let mut values = values.clone();
        values.sort();
        let values = values.join(",");
        let term = match operator {
            Operator::In => format!("{key} in ({values})"),
            Operator::NotIn => format!("{key} notin ({values})"),
            Operator::Gt => format!("{key}>{values}"),
            Operator::Lt => format!("{key}<{values}"),
            Operator::DoesNotExist => format!("!{key}"),
            Operator::Exists | Operator::Invalid => key.clone(),
        };
        terms.push((key, term));
    }
    terms.sort_by_key(|(key, _)| *key);
    terms.into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn requirements() -> impl Strategy<Value = Requirement> {
        let values = prop::collection::btree_set("[a-c]{0,2}", 1..3).prop_map(Vec::from_iter);
        let test = prop_oneof![
            (prop::sample::select(vec![Operator::In, Operator::NotIn]), values),
            (prop::sample::select(vec![Operator::Gt, Operator::Lt]), prop::collection::vec("[0-9]{1,3}", 1)),
            (prop::sample::select(vec![Operator::Exists, Operator::DoesNotExist]), Just(Vec::new())),
        ];
        ("(a\\.io/)?(in|notin|[a-c]{1,2})", test).prop_map(|(key, (operator, values))| Requirement {
            key,
            operator,
            values,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_printed_selector_reads_back(mut terms in prop::collection::vec(requirements(), 0..4)) {
            terms.sort_by(|a, b| a.key.cmp(&b.key));
            let printed = format(&LabelSelector { match_expressions: terms.clone(), ..LabelSelector::default() });
            prop_assert_eq!(parse_requirements(&printed), Ok(terms));
        }

        #[test]
        fn whatever_parses_has_valid_keys(text in "(in|notin|[ab1é/ !=(),<>]){0,10}") {
            for requirement in parse_requirements(&text).unwrap_or_default() {
                prop_assert!(names::qualified_name(&requirement.key).is_empty());
            }
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["a in b", "=x", "a=b c", "a>x", "a,", "a in (b", "!a=b", "a=b/c", "a b"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
