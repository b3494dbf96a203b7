//! A pool's taints, which may be written as `kubectl taint` and the clouds' commands take them.

use std::fmt;

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use towtank_objects::Taint;

#[derive(JsonSchema)]
#[schemars(untagged, rename = "WrittenTaint")]
#[expect(dead_code, reason = "it only gives the schema")]
pub(crate) enum Schema {
    Short(String),
    Whole(Taint),
}

pub(crate) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Taint>, D::Error> {
    Ok(Vec::<Written>::deserialize(from)?.into_iter().map(|written| written.0).collect())
}

struct Written(Taint);

/// An untagged enum would lose the name of a misspelt key.
impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reader).map(Self)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Taint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a taint, such as key=value:NoSchedule")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Taint, E> {
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Taint::new(key, value, effect))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Taint, A::Error> {
        Taint::deserialize(MapAccessDeserializer::new(map))
    }
}
