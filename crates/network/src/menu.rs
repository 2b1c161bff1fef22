//! The blueprints that a scene offers.

use std::fmt;

use serde::de::{self, EnumAccess, VariantAccess, Visitor};
use serde::ser::SerializeStructVariant;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Blueprint, Entry, HostKind};

/// An item of a scene's `blueprints`: a built-in one's name, or `Custom(name, layers)`.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    pub blueprint: Blueprint,
    /// Those of a `Custom` one.
    pub layers: Vec<Entry>,
}

impl From<Blueprint> for Offer {
    fn from(blueprint: Blueprint) -> Self {
        Self { blueprint, layers: Vec::new() }
    }
}

/// The blueprints of one scene.
#[derive(Debug, Clone, PartialEq)]
pub struct Menu {
    pub kind: HostKind,
    /// What a controller may grow, in index order.
    pub offered: Vec<Blueprint>,
    /// By index: [`Blueprint::ALL`], offered or not, and then the others on offer.
    pub indexed: Vec<Blueprint>,
    /// Those that the scene defines, in its order.
    pub custom: Vec<Offer>,
}

impl Menu {
    pub fn new(kind: HostKind, offers: Vec<Offer>) -> Self {
        let (custom, built_in): (Vec<_>, Vec<_>) =
            offers.into_iter().partition(|offer| matches!(offer.blueprint, Blueprint::Custom(_)));
        let mut offered: Vec<_> = built_in.iter().map(|offer| offer.blueprint).collect();
        offered.sort_unstable();
        offered.extend(custom.iter().map(|offer| offer.blueprint));
        let others = offered.iter().filter(|blueprint| !Blueprint::ALL.contains(blueprint));
        let indexed = Blueprint::ALL.iter().chain(others).copied().collect();
        Self { kind, offered, indexed, custom }
    }

    /// By index.
    pub fn names(&self) -> Vec<String> {
        self.indexed.iter().map(|blueprint| blueprint.name().to_owned()).collect()
    }

    pub fn find(&self, name: &str) -> Option<Blueprint> {
        self.indexed.iter().copied().find(|blueprint| blueprint.name() == name)
    }
}

const CUSTOM: &str = "Custom";
const FIELDS: &[&str] = &["name", "layers"];

impl Serialize for Offer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Blueprint::Custom(name) = self.blueprint else { return self.blueprint.serialize(serializer) };
        let index = Blueprint::BUILT_IN.len() as u32;
        let mut fields = serializer.serialize_struct_variant("Blueprint", index, CUSTOM, FIELDS.len())?;
        fields.serialize_field(FIELDS[0], &name)?;
        fields.serialize_field(FIELDS[1], &self.layers)?;
        fields.end()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    name: String,
    layers: Vec<Entry>,
}

/// A variant's name.
#[derive(Deserialize)]
#[serde(field_identifier)]
enum Variant {
    Custom,
    Other(String),
}

struct OfferVisitor;

impl<'de> Visitor<'de> for OfferVisitor {
    type Value = Offer;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a blueprint")
    }

    fn visit_enum<A: EnumAccess<'de>>(self, written: A) -> Result<Offer, A::Error> {
        match written.variant()? {
            (Variant::Custom, fields) => fields.struct_variant(FIELDS, self),
            (Variant::Other(name), fields) => {
                let blueprint = Blueprint::deserialize(de::value::StringDeserializer::new(name))?;
                fields.unit_variant().map(|()| blueprint.into())
            }
        }
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Offer, A::Error> {
        let Definition { name, layers } =
            Definition::deserialize(de::value::MapAccessDeserializer::new(fields))?;
        Ok(Offer { blueprint: Blueprint::custom(&name), layers })
    }
}

impl<'de> Deserialize<'de> for Offer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_enum("Blueprint", &[], OfferVisitor)
    }
}
