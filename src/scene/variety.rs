//! `variety` as it is written and stored: lists of values for dotted keys, and of whole scenes.

use super::deserializer::RAW;
use std::fmt;
use std::path::{Path, PathBuf};

use esper_base::{Result, refuse};
use ron::value::RawValue;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Scene;

/// The keys that name no field.
pub(super) const SCENES: &str = "scenes";
const FOLDER: &str = "folder";
/// The fields that belong to a whole run, and not to one of its tasks.
const RUN_FIELDS: [&str; 10] = [
    "format",
    "seed",
    "rounds",
    "envs",
    "envs_per_task",
    "controller",
    "ppo",
    "engine",
    "telemetry",
    "variety",
];
const ENVS_PER_TASK: usize = 4;
const MAX_VALUES: usize = 1_000;
const MAX_DEPTH: usize = 4;

/// What the tasks of a scene are drawn from. It is empty in a scene of one task.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Variety {
    pub(super) scenes: Vec<Listed>,
    /// In the order that they are set.
    pub(super) keys: Vec<(String, Vec<Written>)>,
    /// What the paths among the values are relative to.
    pub(super) folder: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Listed {
    /// A file or a built-in scene, until it has been read.
    Named(String),
    Whole(Box<Scene>),
}

/// A value as text. Text that RON cannot pass over, such as `Conv(8, bias: false)`, is kept in quotes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Written(Box<RawValue>);

impl Written {
    pub fn new(text: &str) -> Self {
        let raw = |text: &str| RawValue::from_ron(text.trim()).map(RawValue::to_owned);
        let quoted = || raw(&ron::to_string(text).ok()?).ok();
        Self(raw(text).ok().or_else(quoted).expect("a quoted string is a RON value"))
    }

    /// As `--set key=` would take it.
    pub fn text_for(&self, key: &str) -> String {
        let (raw, is_string) = (
            self.0.get_ron(),
            [".path", ".label"].iter().any(|ending| key.ends_with(ending))
                || (key == "data.group" && self.0.get_ron().trim() != "None"),
        );
        match ron::from_str::<String>(raw) {
            Ok(unquoted) if !is_string => unquoted,
            Err(_) if is_string => format!("{raw:?}"),
            _ => raw.to_owned(),
        }
    }
}

fn is_run_field(key: &str) -> bool {
    RUN_FIELDS.contains(&key.split('.').next().unwrap_or(key))
}

/// Whether `key` is `field`, or lies within it.
pub(super) fn is_within(key: &str, field: &str) -> bool {
    key.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Variety {
    pub fn is_empty(&self) -> bool {
        self.scenes.is_empty() && self.keys.is_empty()
    }

    pub(super) fn whole_scenes(&self) -> impl Iterator<Item = &Scene> {
        self.scenes
            .iter()
            .filter_map(|listed| if let Listed::Whole(scene) = listed { Some(&**scene) } else { None })
    }

    /// Gives every task this `value`, whatever else is listed.
    pub(super) fn pin(&mut self, key: &str, value: &str) {
        if !self.is_empty() && !is_run_field(key) {
            self.keys.retain(|(varied, _)| !is_within(varied, key));
            self.keys.push((key.to_owned(), vec![Written::new(value)]));
        }
    }

    /// Reads the scenes that it names, from `folder`, and makes its paths absolute. `files_left` bounds the reading.
    pub(super) fn anchor(&mut self, folder: &Path, files_left: &mut usize) -> Result<()> {
        for listed in &mut self.scenes {
            match listed {
                Listed::Whole(scene) => scene.anchor_within(folder, files_left)?,
                Listed::Named(name) => {
                    if *files_left == 0 {
                        refuse!("variety: `{name}` is one scene too many; does a scene list itself?");
                    }
                    *files_left -= 1;
                    let file = Some(folder.join(&name)).filter(|file| file.is_file());
                    *listed = Listed::Whole(Box::new(Scene::load_within(
                        &file.unwrap_or(name.as_str().into()),
                        files_left,
                    )?));
                }
            }
        }
        let may_hold_paths = |(key, _): &(String, _)| is_within(key, "data") || is_within(key, "host");
        if self.folder.is_some() || self.keys.iter().any(may_hold_paths) {
            let joined = folder.join(self.folder.as_deref().unwrap_or(Path::new(".")));
            let absolute =
                std::path::absolute(&joined).map_err(|cause| esper_base::Error::in_file(&joined, cause))?;
            self.folder = Some(absolute);
        }
        Ok(())
    }

    pub(super) fn without_paths(&self) -> Self {
        let scenes = self.whole_scenes().map(|scene| Listed::Whole(Box::new(scene.without_paths())));
        Self { scenes: scenes.collect(), keys: self.keys.clone(), folder: None }
    }

    fn check(&self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            refuse!("variety: scenes may lie at most {MAX_DEPTH} deep within others");
        }
        for (index, (key, values)) in self.keys.iter().enumerate() {
            if is_run_field(key) {
                refuse!(
                    "variety: {key} belongs to the whole run, so tasks cannot differ in it; `sweep --vary` can"
                );
            }
            if key == "scene" {
                refuse!("variety: unknown key `scene`; did you mean `{SCENES}`?");
            }
            if values.is_empty() {
                refuse!("variety: {key} has no value; list at least one");
            }
            if let Some((later, _)) = self.keys[index + 1..].iter().find(|(later, _)| is_within(key, later)) {
                refuse!(
                    "variety: {later} comes after {key}, and would replace it; list each once, the larger field first"
                );
            }
        }
        self.whole_scenes().try_for_each(|scene| scene.variety.check(depth + 1))
    }

    fn values(&self) -> usize {
        let own: usize = self.keys.iter().map(|(_, values)| values.len().max(1)).sum();
        own + self.whole_scenes().map(|scene| 1 + scene.variety.values()).sum::<usize>()
    }
}

impl Scene {
    #[doc(hidden)]
    pub fn has_variety(&self) -> bool {
        !self.variety.is_empty()
    }

    /// The environments that play one task of a round.
    pub(crate) fn group_size(&self) -> usize {
        if self.has_variety() {
            self.envs_per_task.unwrap_or(ENVS_PER_TASK).min(self.envs)
        } else {
            self.envs
        }
    }

    pub(super) fn check_variety(&self) -> Result<()> {
        match self.envs_per_task {
            Some(_) if !self.has_variety() => refuse!("envs_per_task needs a variety; leave it out"),
            Some(0) => refuse!("envs_per_task is 0; it must be at least 1"),
            _ if self.has_variety() && self.telemetry.record && self.ppo.policy.is_flat() => {
                refuse!(
                    "a variety's episodes can be recorded only for a PerSlot policy; set ppo.policy=PerSlot"
                )
            }
            _ if self.variety.values() > MAX_VALUES => {
                refuse!("variety: it may list at most {MAX_VALUES} values and scenes in all")
            }
            _ => self.variety.check(0),
        }
    }
}

impl Serialize for Variety {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if !self.scenes.is_empty() {
            map.serialize_entry(SCENES, &self.scenes)?;
        }
        for (key, values) in &self.keys {
            map.serialize_entry(key, &values.iter().map(|value| &value.0).collect::<Vec<_>>())?;
        }
        self.folder.iter().try_for_each(|folder| map.serialize_entry(FOLDER, folder))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Variety {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;

        impl<'de> Visitor<'de> for Entries {
            type Value = Variety;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(r#"a map such as {"reward.rent": [1, 4]}"#)
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Variety, A::Error> {
                let mut variety = Variety::default();
                while let Some(key) = map.next_key::<String>()? {
                    match &key[..] {
                        SCENES => variety.scenes.extend(map.next_value::<Vec<Listed>>()?),
                        FOLDER => variety.folder = Some(map.next_value()?),
                        _ => variety.keys.push((key, map.next_value()?)),
                    }
                }
                Ok(variety)
            }
        }

        deserializer.deserialize_map(Entries)
    }
}

impl<'de> Deserialize<'de> for Listed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrScene;

        impl<'de> Visitor<'de> for NameOrScene {
            type Value = Listed;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a scene, or its file or name in quotes")
            }

            fn visit_str<E: Error>(self, name: &str) -> Result<Listed, E> {
                Ok(Listed::Named(name.to_owned()))
            }

            fn visit_unit<E: Error>(self) -> Result<Listed, E> {
                Ok(Listed::Whole(Box::default()))
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Listed, A::Error> {
                Scene::deserialize(MapAccessDeserializer::new(fields))
                    .map(|scene| Listed::Whole(Box::new(scene)))
            }
        }

        deserializer.deserialize_any(NameOrScene)
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl<'de> Visitor<'de> for Text {
            type Value = Written;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Written, E> {
                Ok(Written::new(text))
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, json: D) -> Result<Written, D::Error> {
                let value = serde_json::Value::deserialize(json)?;
                Ok(value.as_str().map_or_else(|| Written::new(&value.to_string()), Written::new))
            }
        }

        deserializer.deserialize_newtype_struct(RAW, Text)
    }
}
