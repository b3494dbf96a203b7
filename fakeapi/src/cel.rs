//! CEL expressions: compiled once in a process, and given only the parts of their variables that they read.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{EntryExpr, Expr, IdedExpr};
use kube_cel::cel::objects::{Key, Map};
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{self, ExecutionError};
use parking_lot::Mutex;
use serde_json::Value;

pub type CelValue = cel::Value;

/// These two keep the parser and the interpreter, which both recurse, within the stack.
const MAX_OPERATORS: usize = 1000;
const MAX_NESTING: usize = 64;
const MAX_STEPS: u64 = 20_000_000;
const MAX_CACHED: usize = 4096;
const TYPE_NAMES: [&str; 9] = ["int", "uint", "double", "string", "bytes", "bool", "list", "map", "null_type"];

pub struct Program {
    expression: IdedExpr,
    /// Its fields are the variables.
    pub reads: Reads,
}

/// The fields of a value that an expression selects.
#[derive(Default)]
pub struct Reads {
    /// The value itself is used, so all of it matters.
    pub whole: bool,
    pub fields: BTreeMap<String, Reads>,
}

pub static WHOLE: Reads = Reads { whole: true, fields: BTreeMap::new() };

impl Reads {
    pub fn field(&self, name: &str) -> Option<&Reads> {
        if self.whole { Some(&WHOLE) } else { self.fields.get(name) }
    }
}

static FUNCTIONS: LazyLock<cel::Context<'static>> = LazyLock::new(|| {
    let mut context = cel::Context::default().with_all();
    // The interpreter has no values for types, so their names stand in, which is enough for `type(self) == string`.
    context.add_function("type", |value: CelValue| -> Result<Arc<String>, ExecutionError> {
        Ok(Arc::new(match value {
            CelValue::Float(_) => "double".into(),
            CelValue::Null => "null_type".into(),
            other => other.type_of().to_string(),
        }))
    });
    context.add_function("dyn", |value: CelValue| -> Result<CelValue, ExecutionError> { Ok(value) });
    TYPE_NAMES.into_iter().for_each(|name| context.add_variable_from_value(name, name));
    context
});

pub fn compile(source: &str) -> Result<Arc<Program>, String> {
    static COMPILED: Mutex<BTreeMap<String, Arc<Program>>> = Mutex::new(BTreeMap::new());
    if let Some(program) = COMPILED.lock().get(source) {
        return Ok(program.clone());
    }
    if source.matches(['+', '-', '*', '/', '%', '.', '[', '(', '<', '>', '=', '?']).count() > MAX_OPERATORS {
        return Err(format!("the expression has more than {MAX_OPERATORS} operators"));
    }
    let parser = Parser::new().enable_optional_syntax(true).max_recursion_depth(MAX_NESTING as u16);
    let expression = parser.parse(source).map_err(|errors| errors.to_string())?;
    if nesting(&expression) > MAX_NESTING {
        return Err(format!("the expression nests deeper than {MAX_NESTING}"));
    }
    let mut reads = Reads::default();
    note_reads(&expression, &mut reads);
    reads.fields.retain(|name, _| !TYPE_NAMES.contains(&name.as_str()));
    let (program, mut compiled) = (Arc::new(Program { expression, reads }), COMPILED.lock());
    if compiled.len() == MAX_CACHED {
        compiled.clear();
    }
    compiled.insert(source.into(), program.clone());
    Ok(program)
}

impl Program {
    pub fn evaluate(&self, variables: Vec<(&str, CelValue)>) -> Result<CelValue, String> {
        let longest = variables.iter().map(|(_, value)| longest_collection(value)).max().unwrap_or(0);
        if steps(&self.expression, longest as u64) > MAX_STEPS {
            return Err("operation cancelled: actual cost limit exceeded".into());
        }
        let mut scope = FUNCTIONS.new_inner_scope();
        variables.into_iter().for_each(|(name, value)| scope.add_variable_from_value(name, value));
        scope.resolve(&self.expression).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
            ExecutionError::DivisionByZero(_) => "division by zero".into(),
            ExecutionError::NoSuchOverload
            | ExecutionError::ValuesNotComparable(..)
            | ExecutionError::UnsupportedBinaryOperator(..) => "no such overload".into(),
            ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
            ExecutionError::UndeclaredReference(name) => format!("undeclared reference to '{name}'"),
            ExecutionError::IndexOutOfBounds(_) => "index out of bounds".into(),
            ExecutionError::Overflow(..) => "integer overflow".into(),
            // The rest would print maps in the order of their hashes.
            _ => "unsupported operand".into(),
        })
    }
}

/// Evaluates a condition on values that have no schema.
pub fn holds(source: &str, variables: &[(&str, &Value)]) -> Result<bool, String> {
    let program = compile(source)?;
    let read = variables.iter().filter_map(|(name, value)| Some((*name, untyped(value, program.reads.field(name)?))));
    match program.evaluate(read.collect())? {
        CelValue::Bool(verdict) => Ok(verdict),
        _ => Err("it must evaluate to a bool".into()),
    }
}

pub fn untyped(value: &Value, reads: &Reads) -> CelValue {
    match value {
        Value::Null => CelValue::Null,
        Value::Bool(flag) => CelValue::Bool(*flag),
        Value::Number(number) => number.as_i64().map_or(CelValue::Float(number.as_f64().unwrap_or(0.0)), CelValue::Int),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => list(items.iter().filter(|_| reads.whole).map(|item| untyped(item, reads))),
        Value::Object(fields) => {
            map(fields.iter().filter_map(|(key, field)| Some((key.clone(), untyped(field, reads.field(key)?)))))
        }
    }
}

pub fn list(items: impl Iterator<Item = CelValue>) -> CelValue {
    CelValue::List(Arc::new(items.collect()))
}

pub fn map(entries: impl Iterator<Item = (String, CelValue)>) -> CelValue {
    CelValue::Map(Map { map: Arc::new(entries.map(|(key, value)| (Key::String(Arc::new(key)), value)).collect()) })
}

/// A string in one of the formats that CEL has a type for.
pub fn formatted(format: &str, text: &str) -> Option<CelValue> {
    use base64::Engine;
    match format {
        "date-time" => cel::functions::time::timestamp(Arc::new(text.into())).ok(),
        "date" => formatted("date-time", &format!("{text}T00:00:00Z")),
        "duration" => cel::functions::time::duration(Arc::new(text.into())).ok(),
        "byte" => base64::prelude::BASE64_STANDARD.decode(text).ok().map(|bytes| CelValue::Bytes(Arc::new(bytes))),
        _ => None,
    }
}

pub fn optional(value: Option<CelValue>) -> CelValue {
    use cel::objects::OptionalValue;
    CelValue::Opaque(Arc::new(value.map_or_else(OptionalValue::none, OptionalValue::of)))
}

fn operands(expression: &IdedExpr) -> Vec<&IdedExpr> {
    match &expression.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Map(map) => {
            let pairs = map.entries.iter().filter_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(pair) => Some([&pair.key, &pair.value]),
                EntryExpr::StructField(_) => None,
            });
            pairs.flatten().collect()
        }
        _ => Vec::new(),
    }
}

fn nesting(expression: &IdedExpr) -> usize {
    1 + operands(expression).into_iter().map(nesting).max().unwrap_or(0)
}

fn note_reads(expression: &IdedExpr, reads: &mut Reads) {
    if let Some(selected) = selection(expression, reads) {
        selected.whole |= !matches!(&expression.expr, Expr::Select(select) if select.test);
        return;
    }
    operands(expression).into_iter().for_each(|operand| note_reads(operand, reads));
    if let Expr::Comprehension(each) = &expression.expr {
        reads.fields.retain(|name, _| *name != each.iter_var && *name != each.accu_var || name == "self");
    }
}

/// Where a chain such as `self.spec.size` leads.
fn selection<'a>(expression: &IdedExpr, reads: &'a mut Reads) -> Option<&'a mut Reads> {
    match &expression.expr {
        Expr::Ident(name) => Some(reads.fields.entry(name.clone()).or_default()),
        Expr::Select(select) => {
            Some(selection(&select.operand, reads)?.fields.entry(select.field.clone()).or_default())
        }
        _ => None,
    }
}

/// An upper bound, were every loop over data to run `longest` times.
fn steps(expression: &IdedExpr, longest: u64) -> u64 {
    let once = operands(expression).into_iter().map(|operand| steps(operand, longest)).fold(1, u64::saturating_add);
    match &expression.expr {
        Expr::Comprehension(each) => match &each.iter_range.expr {
            Expr::List(literal) => once.saturating_mul(literal.elements.len() as u64),
            _ => once.saturating_add(steps(&each.loop_step, longest).saturating_mul(longest)),
        },
        _ => once,
    }
}

fn longest_collection(value: &CelValue) -> usize {
    match value {
        CelValue::List(items) => items.iter().map(longest_collection).fold(items.len(), usize::max),
        CelValue::Map(entries) => entries.map.values().map(longest_collection).fold(entries.map.len(), usize::max),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_expression_sees_what_it_selects() {
        let object = json!({"spec": {"size": 2, "parts": [{"name": "a"}], "port": "http"}});
        let holds = |source| holds(source, &[("self", &object)]);
        assert_eq!(holds("has(self.spec.parts) && !has(self.spec.other) && self.spec.size == 2"), Ok(true));
        assert_eq!(holds("self.spec.parts.all(p, p.name == 'a') && size(self.spec) == 3"), Ok(true));
        assert_eq!(holds("type(self.spec.port) == string && type(self.spec.size) == int"), Ok(true));
        assert_eq!(holds("self.?spec.?other.orValue(1) == 1"), Ok(true));
        assert_eq!(holds("self.spec.other > 1"), Err("no such key: other".into()));
    }

    #[test]
    fn an_expression_that_would_not_end_or_not_fit_is_refused() {
        let many = Value::from_iter(0..1000);
        let cubic = holds("self.all(a, self.all(b, self.all(c, a + b + c >= 0)))", &[("self", &many)]);
        assert_eq!(cubic, Err("operation cancelled: actual cost limit exceeded".into()));
        for length in [MAX_OPERATORS - 1, 100_000] {
            assert!(compile(&format!("1{}", "+1".repeat(length))).is_err());
            assert!(compile(&format!("{}1{}", "(".repeat(length), ")".repeat(length))).is_err());
        }
    }
}
