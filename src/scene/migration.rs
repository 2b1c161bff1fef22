//! Scenes of format 1, brought up to date. Format 2 has no `data.reader`, and gives imported hosts their norms back.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;

use super::variety::Listed;
use super::{FORMAT, Scene};
use crate::error::Result;

const READER: &str = "reader";

/// Whether a scene's `written` fields are of format 1, as those that name no format may be.
pub(super) fn is_format_1(written: &Value) -> bool {
    written["format"].as_u64().is_none_or(|format| format == 1)
}

/// Calls `change` on a scene's `tree`, and on the tree of each scene in its variety.
fn for_each_scene(tree: &mut Value, change: &impl Fn(&mut Value)) {
    let listed = tree.pointer_mut("/variety/scenes").and_then(Value::as_array_mut);
    listed.into_iter().flatten().for_each(|listed| for_each_scene(listed, change));
    if tree.is_object() {
        change(tree);
    }
}

/// A JSON scene of format 1, without the field that is gone.
pub(super) fn without_reader(mut tree: Value) -> Value {
    for_each_scene(&mut tree, &|scene| {
        scene.get_mut("data").and_then(Value::as_object_mut).map(|data| data.shift_remove(READER));
    });
    tree
}

/// What to cut from a RON scene of format 1, if that field is the `error`, which ends at the byte `end`.
pub(super) fn reader_in(text: &str, error: &ron::Error, end: usize) -> Option<Range<usize>> {
    let ron::Error::NoSuchStructField { found, outer: Some(outer), .. } = error else { return None };
    let value = text[end..].trim_start().strip_prefix(':')?.trim_start().strip_prefix(['1', '2'])?;
    let rest = value.trim_start().strip_prefix(',').unwrap_or(value);
    (found == READER && outer == "Data").then(|| end - READER.len()..text.len() - rest.len())
}

impl Scene {
    /// Finishes the migration of a scene that has been parsed.
    pub(super) fn upgrade(&mut self) {
        if self.format == 1 {
            self.host.restore_norms_or(Some(false));
        }
        self.format = FORMAT;
        self.variety.keys.retain(|(key, _)| key != "data.reader");
        for listed in &mut self.variety.scenes {
            if let Listed::Whole(scene) = listed {
                scene.upgrade();
            }
        }
    }

    /// The scene in a run's folder. Since 0.2.0 it spells out `ppo.prior`; before, there was none.
    pub(crate) fn load_stored(path: &Path) -> Result<Self> {
        let mut scene = Self::load(path)?;
        scene.ppo.prior = scene.ppo.prior.or(Some(0.0));
        Ok(scene)
    }

    /// The tree that format 1 had, which progress files are named by.
    pub(crate) fn to_format_1(&self) -> Result<Value> {
        let mut tree = self.to_tree()?;
        for_each_scene(&mut tree, &|scene| {
            scene["format"] = 1.into();
            if let Some(host) = scene.pointer_mut("/host/Onnx").and_then(Value::as_object_mut) {
                host.retain(|name, value| name != "restore_norms" || *value != false);
            }
            if let Some(data) = scene["data"].as_object_mut().filter(|data| data["source"]["Idx"].is_object())
            {
                data.shift_insert(3, READER.to_owned(), 2.into());
            }
        });
        Ok(tree)
    }
}
