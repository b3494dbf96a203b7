//! The formula of `scalingModifiers`: the arithmetic part of the Expr language. Truth is 1 and falsehood 0.

use std::{iter::Peekable, sync::LazyLock};

use regex::Regex;

/// It bounds the depth of the tree, and so of the stack.
const MOST_TOKENS: usize = 400;
/// Their operands, loosest first. `**` groups to the right.
const OPERATORS: [&[&str]; 7] =
    [&["||", "or"], &["&&", "and"], &["==", "!=", "<", "<=", ">", ">="], &["+", "-"], &["*", "/"], &[], &["**", "^"]];
const UNARY_LEVEL: usize = 5;
const OF_ONE: [&str; 6] = ["abs", "ceil", "floor", "round", "float", "int"];
const OF_MANY: [&str; 5] = ["min", "max", "sum", "mean", "median"];
const OF_A_TEST: [&str; 4] = ["count", "any", "all", "none"];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?|[A-Za-z_][A-Za-z0-9_]*|\*\*|&&|\|\||\?\?|[=!<>]=|[^ \t\r\n]")
        .expect("a valid pattern")
});

#[derive(Debug)]
pub enum Formula {
    Number(f64),
    /// The value of the trigger at this index.
    Trigger(usize),
    /// `#`, the item that a test is applied to.
    Item,
    /// An operator or a function. A test comes last, after the items.
    Apply(String, Vec<Formula>),
}

impl Formula {
    /// `names` are the triggers'.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self, String> {
        let tokens: Vec<_> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
        if tokens.len() > MOST_TOKENS {
            return Err(format!("the formula has more than {MOST_TOKENS} parts"));
        }
        let mut parser = Parser { tokens: tokens.into_iter().peekable(), names };
        let formula = parser.conditional()?;
        parser.expect("").map(|()| formula)
    }

    pub fn evaluate(&self, triggers: &[f64]) -> f64 {
        self.evaluate_for(triggers, 0.0)
    }

    fn evaluate_for(&self, triggers: &[f64], item: f64) -> f64 {
        let (name, operands) = match self {
            Self::Number(number) => return *number,
            Self::Trigger(index) => return triggers[*index],
            Self::Item => return item,
            Self::Apply(name, operands) => (name.as_str(), operands.as_slice()),
        };
        let value = |operand: &Formula| operand.evaluate_for(triggers, item);
        match operands.split_last() {
            Some((test, items)) if OF_A_TEST.contains(&name) => {
                let passed = items.iter().filter(|one| test.evaluate_for(triggers, value(one)) != 0.0).count();
                match name {
                    "count" => passed as f64,
                    "any" => f64::from(passed > 0),
                    "all" => f64::from(passed == items.len()),
                    _ => f64::from(passed == 0),
                }
            }
            _ => apply(name, &mut operands.iter().map(value).collect::<Vec<_>>()),
        }
    }
}

fn apply(name: &str, values: &mut [f64]) -> f64 {
    match (name, &*values) {
        ("?", &[test, then, otherwise]) => {
            if test != 0.0 {
                then
            } else {
                otherwise
            }
        }
        ("||" | "or", &[a, b]) => f64::from(a != 0.0 || b != 0.0),
        ("&&" | "and", &[a, b]) => f64::from(a != 0.0 && b != 0.0),
        ("!" | "not", &[a]) => f64::from(a == 0.0),
        ("==", &[a, b]) => f64::from(a == b),
        ("!=", &[a, b]) => f64::from(a != b),
        ("<", &[a, b]) | (">", &[b, a]) => f64::from(a < b),
        ("<=", &[a, b]) | (">=", &[b, a]) => f64::from(a <= b),
        ("-", &[a]) => -a,
        ("-", &[a, b]) => a - b,
        ("*", &[a, b]) => a * b,
        ("/", &[a, b]) => a / b,
        ("**" | "^", &[a, b]) => a.powf(b),
        ("abs", &[a]) => a.abs(),
        ("ceil", &[a]) => a.ceil(),
        ("floor", &[a]) => a.floor(),
        ("round", &[a]) => a.round(),
        ("int", &[a]) => a.trunc(),
        ("min", all) => all.iter().copied().fold(f64::INFINITY, f64::min),
        ("max", all) => all.iter().copied().fold(f64::NEG_INFINITY, f64::max),
        ("mean", all) => all.iter().sum::<f64>() / all.len() as f64,
        ("median", _) => {
            values.sort_by(f64::total_cmp);
            (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
        }
        // `+`, `sum` and `float`.
        (_, all) => all.iter().sum(),
    }
}

struct Parser<'a> {
    tokens: Peekable<std::vec::IntoIter<&'a str>>,
    names: &'a [&'a str],
}

impl Parser<'_> {
    fn conditional(&mut self) -> Result<Formula, String> {
        let test = self.binary(0)?;
        if !self.skip("?") {
            return Ok(test);
        }
        let then = self.conditional()?;
        self.expect(":")?;
        Ok(Formula::Apply("?".into(), vec![test, then, self.conditional()?]))
    }

    /// Operands joined by operators of this level or a tighter one.
    fn binary(&mut self, level: usize) -> Result<Formula, String> {
        let mut left = self.operand()?;
        while let Some(found) = self.tokens.peek().and_then(|next| OPERATORS.iter().position(|all| all.contains(next)))
            && found >= level
        {
            let operator = self.tokens.next().unwrap_or_default();
            let right = self.binary(if found > UNARY_LEVEL { found } else { found + 1 })?;
            left = Formula::Apply(operator.into(), vec![left, right]);
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Formula, String> {
        let token = self.tokens.next().unwrap_or_default();
        let is_name = token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        match token {
            "-" | "+" | "!" | "not" => Ok(Formula::Apply(token.into(), vec![self.binary(UNARY_LEVEL)?])),
            "(" | "{" => {
                let inner = self.conditional()?;
                self.expect(if token == "(" { ")" } else { "}" }).map(|()| inner)
            }
            "#" => Ok(Formula::Item),
            "true" | "false" => Ok(Formula::Number(f64::from(token == "true"))),
            _ if is_name && self.skip("(") => self.call(token),
            _ if is_name => {
                let index = self.names.iter().position(|name| *name == token);
                index.map(Formula::Trigger).ok_or_else(|| format!("unknown name {token}"))
            }
            _ => token.parse().map(Formula::Number).map_err(|_| unexpected(token)),
        }
    }

    fn call(&mut self, function: &str) -> Result<Formula, String> {
        let operands = self.list(")")?;
        match operands.len() {
            1 if OF_ONE.contains(&function) => {}
            1.. if OF_MANY.contains(&function) => {}
            2.. if OF_A_TEST.contains(&function) => {}
            count => return Err(format!("the function {function} of {count} values is not modelled")),
        }
        Ok(Formula::Apply(function.into(), operands))
    }

    /// An array among the arguments stands for its items.
    fn list(&mut self, end: &str) -> Result<Vec<Formula>, String> {
        let mut operands = Vec::new();
        loop {
            if self.skip("[") {
                operands.extend(self.list("]")?);
            } else {
                operands.push(self.conditional()?);
            }
            if !self.skip(",") {
                return self.expect(end).map(|()| operands);
            }
        }
    }

    fn skip(&mut self, token: &str) -> bool {
        self.tokens.next_if(|next| *next == token).is_some()
    }

    /// The empty token is the end.
    fn expect(&mut self, token: &str) -> Result<(), String> {
        let next = self.tokens.next().unwrap_or_default();
        if next == token { Ok(()) } else { Err(unexpected(next)) }
    }
}

fn unexpected(token: &str) -> String {
    if token.is_empty() { "unexpected token EOF".into() } else { format!("unexpected token {token:?}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(text: &str) -> Result<f64, String> {
        Formula::parse(text, &["orders", "rate"]).map(|formula| formula.evaluate(&[12.0, 3.0]))
    }

    #[test]
    fn formulas_follow_the_precedence_and_functions_of_expr() {
        for (text, wanted) in [
            ("(orders + rate)/2", 7.5),
            ("orders - rate - 1 * 2", 7.0),
            ("-2 ** 2 + 2 ** 3 ** 2", 508.0),
            ("orders < 2 ? 1 : orders + rate >= 15 && not (rate == 0) ? 5 : 10", 5.0),
            ("count([orders, rate, 1], {# > 1}) > 1 ? 5 : 0", 5.0),
            ("max(ceil(orders / 5), 1.5) + median([1, rate, 4, orders])", 6.5),
        ] {
            assert_eq!(evaluate(text), Ok(wanted), "{text}");
        }
    }

    #[test]
    fn a_bad_formula_is_refused_with_its_fault() {
        assert_eq!(evaluate("order + 1"), Err("unknown name order".into()));
        assert_eq!(evaluate("orders +"), Err("unexpected token EOF".into()));
        assert_eq!(evaluate("orders rate"), Err("unexpected token \"rate\"".into()));
        assert_eq!(evaluate("len(orders)"), Err("the function len of 1 values is not modelled".into()));
        assert_eq!(evaluate(&"(".repeat(MOST_TOKENS)), Err("unexpected token EOF".into()));
        assert!(evaluate(&"(".repeat(100_000)).unwrap_err().contains("more than 400 parts"));
    }
}
