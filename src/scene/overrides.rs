//! Dotted keys: setting a field by its key, and naming the fields in which two scenes differ.
//!
//! `ron::Value` forgets enum names, so a value is parsed in place instead: inside the RON text of a
//! scene that sets nothing else. The typed result is then grafted on through JSON, which keeps them.

use std::path::Path;

use serde_json::Value;

use super::Scene;
use super::parse::{from_ron, unknown};
use crate::error::{Error, Result, refuse};

impl Scene {
    /// Sets the field at a dotted `key` to a RON `value`, as `--set KEY=VALUE` does.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let blame = |cause: String| Error::Input(format!("--set {key}: {cause}"));
        self.check_finite()?;
        let mut tree = self.to_tree()?;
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
        if split_top_level(value).len() != 1 {
            return Err(blame(format!("`{value}` is more than one value; a list goes in [brackets]")));
        }
        let patch = from_ron(&format!("{opening}{value}{closing}")).map_err(|(_, cause)| blame(cause))?;
        patch.check_finite()?;
        match (tree.pointer_mut(&pointer), patch.to_tree()?.pointer_mut(&pointer)) {
            (Some(field), Some(value)) => *field = value.take(),
            _ => refuse!("--set {key}: `{value}` is not a value of this field"),
        }
        let mut scene: Self = serde_json::from_value(tree).map_err(|cause| blame(cause.to_string()))?;
        scene.anchor_paths(Path::new(""))?;
        *self = scene;
        Ok(())
    }

    /// Describes each field in which `other` differs, as `key (ours, theirs)`.
    pub(crate) fn differences(&self, other: &Self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        collect_differences("", &self.to_tree()?, &other.to_tree()?, &mut found);
        Ok(found)
    }

    pub(crate) fn to_tree(&self) -> Result<Value> {
        serde_json::to_value(self).map_err(|cause| Error::Input(format!("scene: {cause}")))
    }
}

/// The name and contents of an enum variant that has any.
fn variant_of(node: &Value) -> Option<(&String, &Value)> {
    node.as_object()?.iter().next().filter(|(name, _)| name.starts_with(char::is_uppercase))
}

fn collect_differences(key: &str, ours: &Value, theirs: &Value, found: &mut Vec<String>) {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            for (name, value) in a {
                let key = if variant_of(ours).is_some() { key.to_owned() } else { format!("{key}.{name}") };
                collect_differences(key.trim_start_matches('.'), value, &b[name], found);
            }
        }
        _ if ours != theirs => found.push(format!("{key} ({ours} there, {theirs} here)")),
        _ => {}
    }
}

/// Splits RON values at the commas that are outside every bracket and string.
pub(crate) fn split_top_level(text: &str) -> Vec<&str> {
    let (mut depth, mut quoted, mut escaped) = (0_isize, false, false);
    let separates = |c: char| {
        match c {
            _ if escaped => escaped = false,
            '\\' if quoted => escaped = true,
            '"' => quoted = !quoted,
            '(' | '[' | '{' if !quoted => depth += 1,
            ')' | ']' | '}' if !quoted => depth -= 1,
            ',' => return !quoted && depth <= 0,
            _ => {}
        }
        false
    };
    text.split(separates).map(str::trim).collect()
}
