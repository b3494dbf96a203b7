//! Reads the protobuf bodies that Go clients send for built-in kinds. Replies are always JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use towtank_machinery::json::{self, Map, Value};

use crate::schema::{Field, Scalar, Schema, Shape, Struct};

const MAGIC: &[u8] = b"k8s\0";
const MAX_DEPTH: usize = 48;
const TRUNCATED: &str = "unexpected EOF";

type Result<T> = std::result::Result<T, String>;

/// Gives the object as JSON. Zero values are still in it, for `schema::decode` to drop.
pub fn decode(body: &[u8]) -> Result<Value> {
    let envelope = body
        .strip_prefix(MAGIC)
        .ok_or("provided data does not appear to be a protobuf message, expected prefix [107 56 115 0]")?;
    let type_meta = part(envelope, 1)?.bytes()?;
    let (api_version, kind) = (part(type_meta, 1)?.text()?, part(type_meta, 2)?.text()?);
    let schema = if kind == "DeleteOptions" {
        Schema::named("meta.v1.DeleteOptions")
    } else {
        Schema::builtin(&api_version, &kind)
    };
    let definition = schema
        .and_then(Schema::as_struct)
        .ok_or_else(|| format!("no kind {kind:?} is registered for version {api_version:?}"))?;
    let mut object = Map::new();
    read_fields(definition, &[], part(envelope, 2)?.bytes()?, &mut object, 0)?;
    object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    Ok(object.into())
}

/// `outer` holds the numbers of the embedded structs being read, whose fields belong to `definition` in JSON.
fn read_fields(definition: &Struct, outer: &[u32], mut bytes: &[u8], object: &mut Map, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err("the protobuf message is nested too deeply".into());
    }
    while !bytes.is_empty() {
        let (number, wire) = next_field(&mut bytes)?;
        let leads_here =
            |field: &&Field| field.numbers.starts_with(outer) && field.numbers.get(outer.len()) == Some(&number);
        let Some(field) = definition.fields.iter().find(leads_here) else { continue };
        if field.numbers.len() > outer.len() + 1 {
            read_fields(definition, &field.numbers[..=outer.len()], wire.bytes()?, object, depth + 1)?;
            continue;
        }
        let slot = object.entry(&field.name).or_insert(Value::Null);
        match field.schema.shape() {
            Shape::List(of) => read_items(of, &field.name, wire, slot, depth)?,
            Shape::Map(of) => {
                let entry = wire.bytes()?;
                let value = read_value(of, &field.name, part(entry, 2)?, depth)?;
                json::object_at(slot, &[]).insert(part(entry, 1)?.text()?.into(), value);
            }
            _ => *slot = read_value(&field.schema, &field.name, wire, depth)?,
        }
    }
    Ok(())
}

fn read_items(of: &Schema, name: &str, wire: Wire<'_>, list: &mut Value, depth: usize) -> Result<()> {
    let mut items = if let Value::Array(items) = list.take() { items.into() } else { Vec::new() };
    match (of.shape(), wire) {
        (Shape::Scalar(Scalar::Int32 | Scalar::Int64), Wire::Bytes(mut packed)) => {
            while !packed.is_empty() {
                items.push((varint(&mut packed)? as i64).into());
            }
        }
        _ => items.push(read_value(of, name, wire, depth)?),
    }
    *list = items.into();
    Ok(())
}

fn read_value(schema: &Schema, name: &str, wire: Wire<'_>, depth: usize) -> Result<Value> {
    match schema.shape() {
        Shape::Scalar(scalar) => read_scalar(*scalar, wire),
        Shape::Any => read_untyped(name, wire.bytes()?, depth),
        // A map's value cannot repeat, so a list there is wrapped in a message.
        Shape::List(of) => {
            let (mut list, mut bytes) = (json::json!([]), wire.bytes()?);
            while !bytes.is_empty() {
                read_items(of, name, next_field(&mut bytes)?.1, &mut list, depth + 1)?;
            }
            Ok(list)
        }
        _ => {
            let mut object = Map::new();
            if let Some(definition) = schema.as_struct() {
                read_fields(definition, &[], wire.bytes()?, &mut object, depth + 1)?;
            }
            Ok(object.into())
        }
    }
}

/// Raw JSON in a message, except for three fields of a CRD's schema, which hold a schema or something simpler.
fn read_untyped(name: &str, bytes: &[u8], depth: usize) -> Result<Value> {
    let nested = |bytes| {
        let schema = Schema::named("apiextensions.v1.JSONSchemaProps").unwrap_or(Schema::any());
        read_value(schema, "", Wire::Bytes(bytes), depth + 1)
    };
    match (name, part(bytes, 1)?, part(bytes, 2)?) {
        ("additionalProperties" | "additionalItems", _, Wire::Bytes(schema))
        | ("items" | "dependencies", Wire::Bytes(schema), _) => nested(schema).map(without_zero_values),
        (_, Wire::Number(allows), _) => Ok((allows != 0).into()),
        (_, Wire::Bytes(raw), _) if !raw.is_empty() => json::parse(raw).map_err(|error| error.to_string()),
        _ => Ok(Value::Null),
    }
}

/// `schema::decode` does not look inside an untyped value.
fn without_zero_values(mut nested: Value) -> Value {
    if let Some(schema) = Schema::named("apiextensions.v1.JSONSchemaProps") {
        let _ = crate::schema::decode(schema, &mut nested);
    }
    nested
}

fn read_scalar(scalar: Scalar, wire: Wire<'_>) -> Result<Value> {
    Ok(match scalar {
        Scalar::String => wire.text()?.into(),
        Scalar::Bool => (wire.number()? != 0).into(),
        Scalar::Int32 => (wire.number()? as i32).into(),
        Scalar::Int64 => (wire.number()? as i64).into(),
        Scalar::Float => match f64::from_bits(wire.number()?) {
            whole if whole.fract() == 0.0 && whole.abs() < 9e15 => (whole as i64).into(),
            float => float.into(),
        },
        Scalar::Bytes => BASE64_STANDARD.encode(wire.bytes()?).into(),
        Scalar::Quantity => Some(part(wire.bytes()?, 1)?.text()?).filter(|text| !text.is_empty()).into(),
        Scalar::IntOrString => match wire.bytes()? {
            message if part(message, 1)?.number()? == 0 => (part(message, 2)?.number()? as i32).into(),
            message => part(message, 3)?.text()?.into(),
        },
        Scalar::Time | Scalar::MicroTime => match wire.bytes()? {
            [] => Value::Null,
            message => {
                let (seconds, nanos) = (part(message, 1)?.number()? as i64, part(message, 2)?.number()? as i32);
                let time = Timestamp::new(seconds, nanos).map_err(|error| error.to_string())?;
                let layout = if scalar == Scalar::Time { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%.6fZ" };
                time.strftime(layout).to_string().into()
            }
        },
    })
}

#[derive(Clone, Copy)]
enum Wire<'a> {
    Absent,
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    fn bytes(self) -> Result<&'a [u8]> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err("proto: wrong wireType = 0 for a field that has a length".into()),
        }
    }

    fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    fn number(self) -> Result<u64> {
        match self {
            Self::Absent => Ok(0),
            Self::Number(number) => Ok(number),
            Self::Bytes(_) => Err("proto: wrong wireType = 2 for a number".into()),
        }
    }
}

/// The last field of a message that has this number.
fn part(mut message: &[u8], wanted: u32) -> Result<Wire<'_>> {
    let mut found = Wire::Absent;
    while !message.is_empty() {
        let (number, wire) = next_field(&mut message)?;
        if number == wanted {
            found = wire;
        }
    }
    Ok(found)
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Wire<'a>)> {
    let tag = varint(bytes)?;
    let wire = match tag & 7 {
        0 => Wire::Number(varint(bytes)?),
        fixed @ (1 | 5) => {
            let little_endian = bytes.split_off(..if fixed == 1 { 8 } else { 4 }).ok_or(TRUNCATED)?;
            Wire::Number(little_endian.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        }
        2 => {
            let length = usize::try_from(varint(bytes)?).unwrap_or(usize::MAX);
            Wire::Bytes(bytes.split_off(..length).ok_or(TRUNCATED)?)
        }
        other => return Err(format!("proto: illegal wireType {other}")),
    };
    Ok((u32::try_from(tag >> 3).unwrap_or(u32::MAX), wire))
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first().ok_or(TRUNCATED)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err("proto: integer overflow".into())
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use towtank_machinery::json::json;

    use super::*;

    fn varint_of(mut number: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
        bytes
    }

    fn number(field: u64, value: i64) -> Vec<u8> {
        [varint_of(field << 3), varint_of(value as u64)].concat()
    }

    fn sized(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
        [&varint_of(field << 3 | 2), &varint_of(content.as_ref().len() as u64), content.as_ref()].concat()
    }

    fn body(api_version: &str, kind: &str, object: &[u8]) -> Vec<u8> {
        [MAGIC, &sized(1, [sized(1, api_version), sized(2, kind)].concat()), &sized(2, object)].concat()
    }

    #[test]
    fn embedded_structs_flatten_into_their_parent() {
        let source = sized(19, [sized(1, sized(1, "settings")), number(3, 0)].concat());
        let pod =
            decode(&body("v1", "Pod", &sized(2, sized(1, [sized(1, "config"), sized(2, source)].concat())))).unwrap();
        assert_eq!(
            pod["spec"]["volumes"],
            json!([{"name": "config", "configMap": {"name": "settings", "defaultMode": 0}}])
        );
    }

    #[test]
    fn endless_nesting_is_refused() {
        let schema = (0..200).fold(Vec::new(), |inner, _| sized(28, inner));
        let crd = body(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &sized(2, sized(7, sized(4, sized(1, schema)))),
        );
        assert!(decode(&crd).unwrap_err().contains("nested too deeply"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn encoded_values_read_back(name in ".*", labels in btree_map(".*", ".*", 1..4), priority: i32, grace: i64) {
            let entries = labels.iter().flat_map(|(key, value)| sized(11, [sized(1, key), sized(2, value)].concat()));
            let metadata: Vec<u8> = sized(1, &name).into_iter().chain(entries).collect();
            let spec = [number(25, priority.into()), number(999, 1), number(4, grace)].concat();
            let pod = decode(&body("v1", "Pod", &[sized(1, metadata), sized(2, spec)].concat())).unwrap();
            prop_assert_eq!(&pod["metadata"], &json!({"name": name, "labels": labels}));
            prop_assert_eq!(&pod["spec"], &json!({"priority": priority, "terminationGracePeriodSeconds": grace}));
        }

        #[test]
        fn noise_gives_an_error_or_an_object_of_the_right_shape(noise in vec(0u8..48, 0..12), field in 1u64..42) {
            if let Ok(mut pod) = decode(&body("v1", "Pod", &sized(2, sized(field, noise)))) {
                let outcome = crate::schema::decode(Schema::builtin("v1", "Pod").unwrap(), &mut pod);
                match outcome {
                    Ok(unknown) => prop_assert!(unknown.is_empty()),
                    Err(error) => prop_assert!(!error.0.contains("cannot unmarshal")),
                }
            }
        }
    }
}
