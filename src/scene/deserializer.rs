//! Settings from a tree of values. A variant's fields may come by position, in the order of their declaration.

use std::fmt::Display;

use esper_base::spelling::unknown;
use serde::de::value::SeqDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, Expected, IntoDeserializer, MapAccess, Unexpected,
    VariantAccess, Visitor,
};

use super::list_or::WORDS;
use super::syntax::{Field, Mistake, Node, Value};

/// Asked for a newtype of this name, it hands over the value's text, as the `ron` crate does.
pub(super) const RAW: &str = "$ron::private::RawValue";

type Names = &'static [&'static str];

impl Error for Mistake {
    fn custom<T: Display>(cause: T) -> Self {
        Self { line: 0, cause: cause.to_string() }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let expected = match &expected.to_string()[..] {
            "usize" | "u32" | "u64" => "a whole number, from 0".to_owned(),
            "f64" => "a number".to_owned(),
            "a string" | "path string" => "text in \"quotes\"".to_owned(),
            "a sequence" => "a list in [brackets]".to_owned(),
            other => other.to_owned(),
        };
        Self::custom(format_args!("expected {expected}, and found {found}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_field(found: &str, valid: Names) -> Self {
        Self::custom(unknown("field", found, valid.iter().copied()))
    }

    /// The blueprint `Noop` only holds an index.
    fn unknown_variant(found: &str, valid: Names) -> Self {
        Self::custom(unknown("variant", found, valid.iter().copied().filter(|&name| name != "Noop")))
    }
}

/// Puts a mistake on `line`, unless it has one.
fn on<T>(line: usize, result: Result<T, Mistake>) -> Result<T, Mistake> {
    result.map_err(|mistake| Mistake { line: if mistake.line == 0 { line } else { mistake.line }, ..mistake })
}

impl<'de> IntoDeserializer<'de, Mistake> for &'de Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Node<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let result = match &self.value {
            Value::None => visitor.visit_unit(),
            &Value::Bool(truth) => visitor.visit_bool(truth),
            &Value::Whole(whole) => match (whole.try_into(), whole.try_into()) {
                (Ok(whole), _) => visitor.visit_u64(whole),
                (_, Ok(whole)) => visitor.visit_i64(whole),
                _ => visitor.visit_f64(whole as f64),
            },
            &Value::Real(real) => visitor.visit_f64(real),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Value::Map(fields) | Value::Call(None | Some("Scene"), fields) => {
                visitor.visit_map(Fields::new(fields, &[]))
            }
            Value::Call(Some(name), fields) if fields.is_empty() && WORDS.contains(name) => {
                visitor.visit_str(name)
            }
            Value::Call(Some(name), _) => {
                Err(Mistake::invalid_type(Unexpected::Other(&format!("`{name}`")), &visitor))
            }
        };
        on(self.line, result)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if let Value::None = self.value { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        match self.text.filter(|_| name == RAW) {
            Some(text) => visitor.visit_str(text),
            None => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let result = match &self.value {
            Value::Call(Some(own), fields) if *own == name => visitor.visit_map(Fields::new(fields, &[])),
            Value::List(_) => {
                Err(Mistake::invalid_type(Unexpected::Other("a list"), &"fields in (round brackets)"))
            }
            _ => self.deserialize_any(visitor),
        };
        on(self.line, result)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> Result<V::Value, Mistake> {
        let result = match &self.value {
            Value::Text(name) => visitor.visit_enum(Variant { name, fields: &[], json: None }),
            Value::Call(Some(name), fields) => visitor.visit_enum(Variant { name, fields, json: None }),
            Value::Map(fields) if let [Field { name: Some(name), node, .. }] = &fields[..] => {
                visitor.visit_enum(Variant { name, fields: node.fields(), json: Some(node) })
            }
            _ => self.deserialize_any(visitor),
        };
        on(self.line, result)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

struct Fields<'de, 'a> {
    rest: &'de [Field<'a>],
    /// For those that come by position.
    names: Names,
}

impl<'de, 'a> Fields<'de, 'a> {
    fn new(rest: &'de [Field<'a>], names: Names) -> Self {
        Self { rest, names }
    }
}

impl<'de> MapAccess<'de> for Fields<'de, '_> {
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Mistake> {
        let Some(Field { name, line, node }) = self.rest.first() else { return Ok(None) };
        let name = name.as_deref().or_else(|| self.names.split_off_first().copied()).ok_or_else(|| {
            Mistake::custom(format_args!(
                "`{}` needs a field's name and a colon before it",
                node.text.unwrap_or("a value")
            ))
        });
        on(*line, name.and_then(|name| seed.deserialize(name.into_deserializer()).map(Some)))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Mistake> {
        let field = self.rest.split_off_first().ok_or_else(|| Mistake::custom("a value is missing"))?;
        seed.deserialize(&field.node)
    }
}

struct Variant<'de, 'a> {
    name: &'de str,
    fields: &'de [Field<'a>],
    /// What JSON has under its name.
    json: Option<&'de Node<'a>>,
}

impl<'de> EnumAccess<'de> for Variant<'de, '_> {
    type Error = Mistake;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Mistake> {
        seed.deserialize(self.name.into_deserializer()).map(|variant| (variant, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'de, '_> {
    type Error = Mistake;

    fn unit_variant(self) -> Result<(), Mistake> {
        match (self.fields, self.json) {
            ([], None | Some(Node { value: Value::None, .. })) => Ok(()),
            _ => Err(Mistake::custom(format_args!("`{}` takes no fields", self.name))),
        }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Mistake> {
        match (self.json, self.fields) {
            (Some(node), _) | (_, [Field { name: None, node, .. }]) => seed.deserialize(node),
            _ => Err(Mistake::custom(format_args!("`{}` takes one value, without a name", self.name))),
        }
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_seq(SeqDeserializer::new(self.fields.iter().map(|field| &field.node)))
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value, Mistake> {
        match self.json {
            Some(node) => node.deserialize_struct("", names, visitor),
            None => visitor.visit_map(Fields::new(self.fields, names)),
        }
    }
}
