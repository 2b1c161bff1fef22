//! Dotted keys: setting a field by its key, and naming the fields in which two scenes differ.
//!
//! `ron::Value` forgets enum names, so a value is parsed in place instead: inside the RON text of a
//! scene that sets nothing else. The typed result is then grafted on through JSON, which keeps them.

use std::fmt;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::json::Json;
use super::parse::{Parsed, from_ron, options};
use super::spelling::{misspelling, unknown};
use super::variety::is_within;
use super::{Data, Scene};
use crate::error::{Error, Result};
use crate::notes::{self, excerpt};

/// A field in which two scenes differ.
#[derive(Debug)]
pub(crate) struct Difference {
    pub key: String,
    pub ours: Value,
    pub theirs: Value,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} there, {} here)", self.key, self.ours, self.theirs)
    }
}

impl Scene {
    /// Sets the field at a dotted `key` to a RON `value`, as `--set KEY=VALUE` does.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.assign_everywhere(key, value).map(drop)
    }

    /// Sets a value that a variety lists, whose paths are relative to `folder`. In a JSON scene it may be JSON.
    pub(super) fn set_varied(&mut self, key: &str, value: &str, folder: &Path) -> Result<()> {
        let Err(error) = self.assign(key, value, folder) else { return Ok(()) };
        let from_json = self.tree_with_json(key, value).and_then(|tree| serde_json::from_value(tree).ok());
        let blame = || Error::Input(error.to_string().replacen("--set ", "", 1));
        self.replace_with(from_json.ok_or_else(blame)?, key, folder).map(drop)
    }

    /// This scene's tree with `value` at `key`, if that is JSON and there is such a field.
    fn tree_with_json(&self, key: &str, value: &str) -> Option<Value> {
        let mut tree = self.to_full_tree().ok()?;
        let field = key.split('.').try_fold(&mut tree, |node, name| {
            let variant = variant_of(node).map(|(variant, _)| variant.clone());
            if let Some(variant) = variant { node[variant].get_mut(name) } else { node.get_mut(name) }
        });
        *field? = serde_json::from_str(value).ok()?;
        Some(tree)
    }

    /// For a list or an object that RON refuses with this `error`, and that a JSON scene might hold.
    fn assign_json(&mut self, key: &str, value: &str, error: Error) -> Result<()> {
        let tree = self.tree_with_json(key, value).filter(|_| value.trim_start().starts_with(['[', '{']));
        let Some(tree) = tree else { return Err(error) };
        match Self::deserialize(&tree) {
            Ok(scene) => self.replace_with(scene, key, Path::new("")).map(drop),
            Err(_) => {
                let cause = Self::deserialize(Json(&tree)).err().and_then(|cause| misspelling(&cause));
                Err(cause.map_or(error, |cause| Error::Input(format!("--set {}: {cause}", excerpt(key)))))
            }
        }
    }

    /// [`Scene::assign`], in this scene and in every task of its variety.
    fn assign_everywhere(&mut self, key: &str, value: &str) -> Result<Vec<Difference>> {
        let resets = (self.assign(key, value, Path::new("")))
            .or_else(|error| self.assign_json(key, value, error).map(|()| Vec::new()))?;
        self.variety.pin(key, value);
        // A variety's own paths are relative to its file.
        let host = self.host.path_mut().map(|path| &**path);
        for (field, path) in [("data.source.path", self.data.source.path()), ("host.path", host)] {
            if let Some(path) = path.filter(|_| is_within(field, key)) {
                self.variety.pin(field, &format!("{path:?}"));
            }
        }
        Ok(resets)
    }

    /// Sets each key in turn, and warns of the fields that one resets and no later one sets.
    pub(crate) fn set_all(&mut self, settings: &[(&str, &str)]) -> Result<()> {
        for (index, (key, value)) in settings.iter().enumerate() {
            let mut resets = self.assign_everywhere(key, value)?;
            resets.retain(|reset| settings[index..].iter().all(|(later, _)| *later != reset.key));
            for Difference { key: field, ours, theirs } in resets {
                let [from, to] = [ours, theirs]
                    .map(|value| if value.is_null() { "None".to_owned() } else { value.to_string() });
                notes::warn(format!(
                    "setting {key} resets {field} from {from} to {to}; set {field} after it to keep that"
                ));
            }
        }
        Ok(())
    }

    /// [`Scene::set`], which returns the fields that changed although `value` does not name them.
    fn assign(&mut self, key: &str, value: &str, folder: &Path) -> Result<Vec<Difference>> {
        let blame = |cause: String| Error::Input(format!("--set {}: {cause}", excerpt(key)));
        self.check_finite()?;
        let mut tree = self.to_full_tree()?;
        let (mut opening, mut closing, mut pointer) = (String::new(), String::new(), String::new());
        let mut node = &tree;
        for name in key.split('.') {
            let variant = variant_of(node);
            if let Some((variant, fields)) = variant {
                opening += variant;
                pointer += &format!("/{variant}");
                node = fields;
            }
            let Some(fields) = node.as_object() else {
                return Err(blame(format!("there is no `{name}` here; set the enclosing field whole")));
            };
            node = fields
                .get(name)
                .ok_or_else(|| blame(unknown("key", name, fields.keys().map(String::as_str))))?;
            opening += "(";
            // A variant's path has no default, so it has to be present for the text to parse.
            if variant.is_some() && name != "path" && fields.contains_key("path") {
                opening += "path: \"\", ";
            }
            opening += &format!("{name}:\n");
            closing += "\n)";
            pointer += &format!("/{name}");
        }
        let Parsed { scene: patch, written } = from_ron(&format!("{opening}{value}{closing}"), false);
        let has_more = options()
            .from_str::<IgnoredAny>(value)
            .is_err_and(|error| error.code == ron::Error::TrailingCharacters);
        let is_beside = |field: &String| !key.split('.').chain(["path"]).any(|name| name == field);
        let mut enclosing =
            key.split('.').scan(&written, |node, name| Some(std::mem::replace(node, &node[name])));
        if has_more
            || enclosing.any(|node| node.as_object().is_some_and(|fields| fields.keys().any(is_beside)))
        {
            return Err(blame(format!(
                "`{}` is more than one value; a list goes in [brackets]",
                excerpt(value)
            )));
        }
        let patch = patch.map_err(|(_, cause)| blame(cause))?;
        patch.check_finite()?;
        match (tree.pointer_mut(&pointer), patch.to_full_tree()?.pointer_mut(&pointer)) {
            (Some(field), Some(value)) => *field = value.take(),
            _ => return Err(blame(format!("`{}` is not a value of this field", excerpt(value)))),
        }
        let scene = serde_json::from_value(tree).map_err(|cause| blame(cause.to_string()))?;
        let mut resets = self.replace_with(scene, key, folder)?;
        if key == "training" {
            self.note_rate(written.pointer("/training/lr").is_some());
        }
        resets.retain(|change| written.pointer(&format!("/{}", change.key.replace('.', "/"))).is_none());
        Ok(resets)
    }

    /// Becomes `scene`, in which `key` was set, and returns the fields that changed.
    fn replace_with(&mut self, mut scene: Self, key: &str, folder: &Path) -> Result<Vec<Difference>> {
        scene.anchor_paths(folder)?;
        scene.slots_written.0 = self.slots_written.0 || key == "slots";
        scene.unchosen_rate.0 = self.unchosen_rate.0.filter(|_| !is_within("training.lr", key));
        let changes = self.differences(&scene)?;
        *self = scene;
        Ok(changes)
    }

    /// Splits the `A,B` of `--vary KEY=A,B` at each comma that ends a whole value.
    pub(crate) fn split_values<'a>(&self, key: &str, values: &'a str) -> Vec<&'a str> {
        let (mut found, mut start) = (Vec::new(), 0);
        for (comma, _) in values.match_indices(',') {
            let value = values[start..comma].trim();
            let is_mixed_source = || value.ends_with(')') && self.clone().set(key, value).is_ok();
            if value.is_empty() || options().from_str::<IgnoredAny>(value).is_ok() || is_mixed_source() {
                found.push(value);
                start = comma + 1;
            }
        }
        found.push(values[start..].trim());
        found
    }

    pub(crate) fn differences(&self, other: &Self) -> Result<Vec<Difference>> {
        // A variety is compared whole, since its keys hold dots and their order counts.
        let tree = |scene: &Self| {
            let mut tree = scene.to_full_tree()?;
            let checksum = Sha256::digest(json!(scene.variety.without_paths()).to_string());
            tree["variety"] = json!(scene.has_variety().then(|| hex::encode(&checksum[..4])));
            Ok::<_, Error>(tree)
        };
        let mut found = Vec::new();
        collect_differences("", &tree(self)?, &tree(other)?, &mut found);
        Ok(found)
    }

    /// With the settings that a resolved scene leaves out while they are not in use.
    fn to_full_tree(&self) -> Result<Value> {
        let (mut tree, Data { resize, layout, skip_unreadable, size, classes, .. }) =
            (self.to_tree()?, &self.data);
        tree["slots"] = json!(self.slots);
        tree["max_parameters"] = json!(self.max_parameters);
        tree["envs_per_task"] = json!(self.envs_per_task);
        tree["interim_validation"] = json!(self.interim_validation);
        tree["variety"] = json!(self.variety);
        tree["ppo"]["policy"] = json!(self.ppo.policy);
        tree["ppo"]["lr_anneal_updates"] = json!(self.ppo.lr_anneal_updates);
        tree["ppo"]["relative_returns"] = json!(self.ppo.relative_returns);
        tree["ppo"]["prior"] = json!(self.ppo.prior);
        tree["ppo"]["init_temperature"] = json!(self.ppo.init_temperature);
        tree["engine"]["deterministic"] = json!(self.engine.deterministic);
        tree["engine"]["tf32"] = json!(self.engine.tf32);
        tree["telemetry"]["every"] = json!(self.telemetry.every);
        tree["blueprints"] = json!(self.blueprints);
        tree["training"]["lr_drops"] = json!(self.training.lr_drops);
        let data = &mut tree["data"];
        data["resize"] = json!(resize);
        data["layout"] = json!(layout);
        data["size"] = json!(size);
        data["shift"] = json!(self.data.shift);
        data["flip"] = json!(self.data.flip);
        data["stratify"] = json!(self.data.stratify);
        data["balance"] = json!(self.data.balance);
        data["group"] = json!(self.data.group);
        data["steps"] = json!(self.data.steps);
        data["classes"] = json!(classes);
        data["skip_unreadable"] = json!(skip_unreadable);
        tree["training"]["batches_by_epoch"] = json!(self.training.batches_by_epoch);
        Ok(tree)
    }

    pub(crate) fn to_tree(&self) -> Result<Value> {
        let mut tree = serde_json::to_value(self).map_err(|cause| Error::Input(format!("scene: {cause}")))?;
        if let Some(fields) = tree.as_object_mut().filter(|_| self.lacks_slots()) {
            fields.shift_remove("slots");
        }
        Ok(tree)
    }
}

/// The name and contents of an enum variant that has any.
fn variant_of(node: &Value) -> Option<(&String, &Value)> {
    node.as_object()?.iter().next().filter(|(name, _)| name.starts_with(char::is_uppercase))
}

fn collect_differences(key: &str, ours: &Value, theirs: &Value, found: &mut Vec<Difference>) {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b))
            if a.len() == b.len() && a.keys().all(|name| b.contains_key(name)) =>
        {
            for (name, value) in a {
                let key = if variant_of(ours).is_some() { key.to_owned() } else { format!("{key}.{name}") };
                collect_differences(key.trim_start_matches('.'), value, &b[name], found);
            }
        }
        _ if ours != theirs => {
            found.push(Difference { key: key.to_owned(), ours: ours.clone(), theirs: theirs.clone() })
        }
        _ => {}
    }
}
