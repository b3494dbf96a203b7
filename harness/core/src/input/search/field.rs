//! The path of a field that a search varies, such as `nodePools[gpu].maxCount`.

use towtank_runtime::json::Value;

/// A field of one object. Its last keys may be absent still.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field(Vec<Turn>);

#[derive(Clone, Debug, PartialEq)]
enum Turn {
    Key(String),
    Index(usize),
}

impl Field {
    /// A path that starts with `..` may start at any depth, and must then fit one place.
    pub fn find(path: &str, object: &Value) -> Result<Self, String> {
        let Some(tail) = path.strip_prefix("..") else {
            return follow(&segments(path.strip_prefix('.').unwrap_or(path))?, object, Vec::new());
        };
        let (segments, mut found) = (segments(tail)?, Vec::new());
        search(&segments, object, &mut Vec::new(), &mut found);
        let (fitting, failed): (Vec<_>, Vec<_>) = found.into_iter().partition(Result::is_ok);
        let mut fitting: Vec<Self> = fitting.into_iter().flatten().collect();
        match fitting.len() {
            0 => failed.into_iter().next().unwrap_or_else(|| Err(format!("it has no `{}` at any depth", segments[0]))),
            1 => Ok(fitting.remove(0)),
            _ => Err(format!("it fits several places: {}", Vec::from_iter(fitting.iter().map(Self::path)).join(", "))),
        }
    }

    /// With every item by its number.
    pub fn path(&self) -> String {
        let turn = |turn: &Turn| match turn {
            Turn::Key(key) if key.contains('.') => format!("[{key}]"),
            Turn::Key(key) => format!(".{key}"),
            Turn::Index(index) => format!("[{index}]"),
        };
        self.0.iter().map(turn).collect::<String>().trim_start_matches('.').to_owned()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0) || other.0.starts_with(&self.0)
    }

    pub fn get<'a>(&self, object: &'a Value) -> &'a Value {
        self.0.iter().fold(object, |value, turn| match turn {
            Turn::Key(key) => &value[key.as_str()],
            Turn::Index(index) => &value[*index],
        })
    }

    /// Null takes a key away.
    pub fn set(&self, object: &mut Value, value: &Value) {
        fn enter<'a>(part: &'a mut Value, turn: &Turn) -> &'a mut Value {
            match turn {
                Turn::Key(key) => &mut part[key.as_str()],
                Turn::Index(index) => &mut part[*index],
            }
        }
        match self.0.split_last() {
            _ if self.get(object) == value => {}
            Some((Turn::Key(key), above)) if value.is_null() => {
                above.iter().fold(object, enter).as_object_mut().map(|fields| fields.remove(key.as_str()));
            }
            _ => *self.0.iter().fold(object, enter) = value.clone(),
        }
    }
}

/// Each keeps its opening bracket, if it has one.
fn segments(path: &str) -> Result<Vec<&str>, String> {
    let (mut rest, mut segments) = (path, Vec::new());
    loop {
        let (segment, after) = match rest.starts_with('[') {
            true => rest.split_once(']').ok_or("a `[` is not closed")?,
            false => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
        };
        if matches!(segment, "" | "[") || segments.len() > towtank_runtime::yaml::MAX_DEPTH {
            return Err("this is no path of a field, such as nodePools[gpu].maxCount".to_owned());
        }
        segments.push(segment);
        if after.is_empty() {
            return Ok(segments);
        }
        rest = after.strip_prefix('.').unwrap_or(after);
    }
}

fn follow(segments: &[&str], value: &Value, mut turns: Vec<Turn>) -> Result<Field, String> {
    let Some((segment, rest)) = segments.split_first() else { return Ok(Field(turns)) };
    let (name, above) = (segment.trim_start_matches('['), Field(turns.clone()).path());
    let (turn, below) = match value {
        Value::Array(items) => {
            let named = items.iter().position(|item| item["name"].as_str() == Some(name));
            let Some(index) = named.or(name.parse().ok().filter(|index| *index < items.len())) else {
                let known = items.iter().enumerate().map(|(index, item)| match item["name"].as_str() {
                    Some(name) => format!("[{name}]"),
                    None => format!("[{index}]"),
                });
                return Err(format!("{above} has no item [{name}], but: {}", Vec::from_iter(known).join(", ")));
            };
            (Turn::Index(index), &items[index])
        }
        Value::Object(_) | Value::Null => (Turn::Key(name.to_owned()), &value[name]),
        _ => return Err(format!("{above} is one value, and has no `{name}`")),
    };
    turns.push(turn);
    follow(rest, below, turns)
}

fn search(segments: &[&str], value: &Value, turns: &mut Vec<Turn>, found: &mut Vec<Result<Field, String>>) {
    let parts: Vec<(Turn, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, part)| (Turn::Key(key.to_string()), part)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, part)| (Turn::Index(index), part)).collect(),
        _ => return,
    };
    if !value[segments[0].trim_start_matches('[')].is_null() {
        found.push(follow(segments, value, turns.clone()));
    }
    for (turn, part) in parts {
        turns.push(turn);
        search(segments, part, turns, found);
        turns.pop();
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use towtank_runtime::json::json;

    use super::*;

    fn queue() -> Value {
        let flavor = |name: &str| json!({"name": name, "resources": [{"name": "a.com/gpu", "quota": 4}]});
        json!({"spec": {"groups": [{"flavors": [flavor("spot"), flavor("own")]}], "labels": {"a.com/b": "c"}}})
    }

    #[rstest]
    #[case("spec.groups[0].flavors[own].resources[a.com/gpu].quota", "spec.groups[0].flavors[1].resources[0].quota")]
    #[case("..flavors[spot].resources[0].limit", "spec.groups[0].flavors[0].resources[0].limit")]
    #[case(".spec.labels[a.com/b]", "spec.labels[a.com/b]")]
    #[case("spec.preemption.policy", "spec.preemption.policy")]
    fn a_field_is_found_set_and_taken_away(#[case] path: &str, #[case] whole: &str) {
        let (field, mut object) = (Field::find(path, &queue()).unwrap(), queue());
        assert_eq!(field.path(), whole);
        field.set(&mut object, &json!(7));
        assert_eq!(*field.get(&object), 7);
        field.set(&mut object, &Value::Null);
        assert!(!object.to_string().contains("null") && field.get(&object).is_null(), "{object}");
    }

    #[rstest]
    #[case("..quota", "fits several places")]
    #[case("..qouta", "no `qouta` at any depth")]
    #[case("..flavors[gpu].name", "has no item [gpu], but: [spot], [own]")]
    #[case("spec.labels[a.com/b].c", "is one value")]
    #[case("spec..groups", "no path")]
    #[case("..", "no path")]
    #[case("spec.groups[0", "not closed")]
    fn a_path_that_fits_no_one_place_says_why(#[case] path: &str, #[case] cause: &str) {
        let error = Field::find(path, &queue()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
