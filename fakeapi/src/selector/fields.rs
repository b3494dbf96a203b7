//! The text of a field selector: `spec.nodeName=a,status.phase!=Failed`.

#[derive(Debug, PartialEq)]
pub struct Term<'a> {
    pub name: &'a str,
    pub value: String,
    pub equal: bool,
}

pub fn parse(selector: &str) -> Result<Vec<Term<'_>>, String> {
    let mut escaped = false;
    let at_bare_comma = |c: char| {
        let splits = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        splits
    };
    let terms = selector.split(at_bare_comma).filter(|term| !matches!(*term, "" | "="));
    terms
        .map(|term| {
            let malformed = || format!("invalid selector: '{selector}'; can't understand '{term}'");
            let (name, value) = term.split_once('=').ok_or_else(malformed)?;
            Ok(match name.strip_suffix('!') {
                Some(name) => Term { name, value: unescape(value)?, equal: false },
                None => Term { name, value: unescape(value.strip_prefix('=').unwrap_or(value))?, equal: true },
            })
        })
        .collect()
}

fn unescape(text: &str) -> Result<String, String> {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => match characters.next() {
                Some(escaped @ ('\\' | ',' | '=')) => escaped,
                other => {
                    return Err(format!(
                        "invalid field selector: invalid escape sequence: \\{}",
                        String::from_iter(other)
                    ));
                }
            },
            '=' => return Err("invalid field selector: unescaped character in value: 61".into()),
            plain => plain,
        });
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn escaped_values_read_back(terms in prop::collection::vec(("[a-z.]{1,6}", r"[a,=!\\ é]{0,6}", any::<bool>()), 0..4)) {
            let written: Vec<String> = terms.iter().map(|(name, value, equal)| {
                let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
                format!("{name}{}{value}", if *equal { "=" } else { "!=" })
            }).collect();
            let expected = terms.iter().map(|(name, value, equal)| Term { name, value: value.clone(), equal: *equal });
            let written = written.join(",");
            prop_assert_eq!(parse(&written), Ok(expected.collect()));
        }
    }

    #[test]
    fn a_term_needs_an_operator_and_proper_escapes() {
        assert_eq!(parse("a=b,c").unwrap_err(), "invalid selector: 'a=b,c'; can't understand 'c'");
        assert_eq!(parse(r"a=\x").unwrap_err(), r"invalid field selector: invalid escape sequence: \x");
        assert!(parse("a=b=c").is_err());
    }
}
