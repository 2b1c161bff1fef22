//! JSON that fails as RON does: with the name that was found and those that were expected, which
//! `serde_json` only words into a message.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

pub(super) struct Json<'a>(pub &'a Value);

fn entries(fields: &Map<String, Value>) -> impl MapAccess<'_, Error = ron::Error> {
    MapDeserializer::new(fields.iter().map(|(name, value)| (name.as_str(), Json(value))))
}

impl<'a> IntoDeserializer<'a, ron::Error> for Json<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Json<'a> {
    type Error = ron::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> ron::Result<V::Value> {
        match self.0 {
            Value::Object(fields) => visitor.visit_map(entries(fields)),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Json))),
            scalar => scalar.deserialize_any(visitor).map_err(Error::custom),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> ron::Result<V::Value> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> ron::Result<V::Value> {
        match self.0 {
            Value::String(name) => visitor.visit_enum(name.as_str().into_deserializer()),
            Value::Object(fields) => visitor.visit_enum(MapAccessDeserializer::new(entries(fields))),
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
