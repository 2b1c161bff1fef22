//! Dotted keys: setting a field by its key, and naming the fields in which two scenes differ.

use std::fmt;
use std::path::Path;

use esper_base::notes::{self, excerpt};
use esper_base::spelling::unknown;
use esper_base::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Scene;
use super::syntax::Node;
use super::variety::is_within;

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

    /// Sets a value that a variety lists, whose paths are relative to `folder`.
    pub(super) fn set_varied(&mut self, key: &str, value: &str, folder: &Path) -> Result<()> {
        let blame = |error: Error| Error::Input(error.to_string().replacen("--set ", "", 1));
        self.assign(key, value, folder).map(drop).map_err(blame)
    }

    /// [`Scene::assign`], in this scene and in every task of its variety.
    fn assign_everywhere(&mut self, key: &str, value: &str) -> Result<Vec<Difference>> {
        let resets = self.assign(key, value, Path::new(""))?;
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
        let mut tree = Node::from(&self.to_json()?);
        *field_at(&mut tree, key).map_err(blame)? =
            Node::parse(value).map_err(|mistake| blame(mistake.cause))?;
        let mut scene = Self::deserialize(&tree).map_err(|mistake| blame(mistake.cause))?;
        scene.check_finite()?;
        scene.anchor_paths(folder)?;
        scene.slots_written.0 = self.slots_written.0 || key == "slots";
        (scene.unchosen_rate, scene.written, scene.named_parts) =
            (self.unchosen_rate, self.written, self.named_parts);
        scene.note_written(&tree, Some(key));
        if is_within("training.lr", key) {
            scene.note_rate(tree.at("training.lr").is_some());
        }
        scene.note_recipe(&tree, Some(key), self.training.optimizer);
        let mut resets = self.differences(&scene)?;
        // A variant's first fields may have come by position.
        let is_named = |changed: &str| {
            let parent = changed.rsplit_once('.').and_then(|(parent, _)| tree.at(parent));
            let by_position =
                parent.map_or(0, |parent| parent.fields().iter().filter(|own| own.name.is_none()).count());
            tree.at(changed).is_some()
                || scene.position_of(changed).is_some_and(|position| position < by_position)
        };
        resets.retain(|change| !is_named(&change.key));
        *self = scene;
        Ok(resets)
    }

    /// How many fields are declared before the one at `key`.
    fn position_of(&self, key: &str) -> Option<usize> {
        let ((parent, name), tree) = (key.rsplit_once('.')?, Node::from(&self.to_json().ok()?));
        tree.at(parent)?.variant()?.fields().iter().position(|field| field.is(name))
    }

    /// Splits the `A,B` of `--vary KEY=A,B` into its values.
    pub(crate) fn split_values<'a>(key: &str, values: &'a str) -> Result<Vec<&'a str>> {
        let nodes = Node::parse_list(values)
            .map_err(|mistake| Error::Input(format!("--vary {}: {mistake}", excerpt(key))))?;
        Ok(nodes.into_iter().filter_map(|node| node.text).collect())
    }

    pub(crate) fn differences(&self, other: &Self) -> Result<Vec<Difference>> {
        // A variety is compared whole, since its keys hold dots and their order counts.
        let tree = |scene: &Self| {
            let mut tree = scene.to_json()?;
            let checksum = Sha256::digest(json!(scene.variety.without_paths()).to_string());
            tree["variety"] = json!(scene.has_variety().then(|| hex::encode(&checksum[..4])));
            Ok::<_, Error>(tree)
        };
        let mut found = Vec::new();
        collect_differences("", &tree(self)?, &tree(other)?, &mut found);
        Ok(found)
    }

    fn to_json(&self) -> Result<Value> {
        serde_json::to_value(self).map_err(|cause| Error::Input(format!("scene: {cause}")))
    }

    /// As JSON, without slots that its host has yet to decide.
    pub(crate) fn to_tree(&self) -> Result<Value> {
        let mut tree = self.to_json()?;
        if let Some(fields) = tree.as_object_mut().filter(|_| self.lacks_slots()) {
            fields.shift_remove("slots");
        }
        Ok(tree)
    }
}

/// The field at a dotted `key`, which passes through variants.
fn field_at<'t, 'a>(tree: &'t mut Node<'a>, key: &str) -> Result<&'t mut Node<'a>, String> {
    key.split('.').try_fold(tree, |mut node, name| {
        let no_fields = || format!("there is no `{name}` here; set the enclosing field whole");
        if node.variant().is_some() {
            node = &mut node.fields_mut().ok_or_else(no_fields)?[0].node;
        }
        let fields = node.fields_mut().ok_or_else(no_fields)?;
        let at = fields.iter().position(|field| field.is(name));
        let at =
            at.ok_or_else(|| unknown("key", name, fields.iter().filter_map(|field| field.name.as_deref())))?;
        Ok(&mut fields[at].node)
    })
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
