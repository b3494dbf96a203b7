//! Writes a value as compact JSON. The bytes are those that `serde_json` gives.

use super::Value;

pub fn to_bytes(value: &Value) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    write(&mut out, value);
    out
}

/// An object with the fields in the order given.
pub fn write_fields<'a>(out: &mut Vec<u8>, fields: impl Iterator<Item = (&'a str, &'a Value)>) {
    out.push(b'{');
    for (key, field) in fields {
        write_text(out, key);
        out.push(b':');
        write(out, field);
        out.push(b',');
    }
    close(out, b'}');
}

fn write(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::String(text) => write_text(out, text),
        Value::Object(fields) => write_fields(out, fields.fields().iter().map(|(key, field)| (key.as_str(), field))),
        Value::Array(items) => {
            out.push(b'[');
            for item in items {
                write(out, item);
                out.push(b',');
            }
            close(out, b']');
        }
        scalar => serde_json::to_writer(out, scalar).expect("writing to memory cannot fail"),
    }
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    // With no early exit, this is done many bytes at a time.
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return serde_json::to_writer(out, text).expect("writing to memory cannot fail");
    }
    out.reserve(text.len() + 3);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
