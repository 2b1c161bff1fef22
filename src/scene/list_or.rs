//! A setting that is a list, or a word that stands for one.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Every such word. A scene needs no quotes round them.
pub(super) const WORDS: [&str; 2] = ["Branches", "Everywhere"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ListOr<W, T> {
    List(Vec<T>),
    Word(W),
}

/// The word goes as text, since serde's readers of RON drop a bare one where a list could stand too.
impl<W: Serialize, T: Serialize> Serialize for ListOr<W, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::List(items) => items.serialize(serializer),
            Self::Word(word) => serde_json::json!(word).serialize(serializer),
        }
    }
}

struct Either<W, T>(PhantomData<(W, T)>);

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Either<W, T> {
    type Value = ListOr<W, T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let word = std::any::type_name::<W>().rsplit("::").next().unwrap_or_default();
        write!(f, "a list in [brackets], or {word}")
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Self::Value, E> {
        W::deserialize(StrDeserializer::new(word)).map(ListOr::Word)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(ListOr::List)
    }
}

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for ListOr<W, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}
