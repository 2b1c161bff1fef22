//! Scenes of format 1, brought up to date. Format 2 has no `data.reader`, spells out every field, gives imported
//! hosts their norms back, offers the reshaping blueprints and a kernel of 3 by default, and knows series.
//!
//! Progress files know their work by its scene as format 1 had it, so that form is also made here.

use std::path::Path;

use esper_base::Result;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::menu::BRANCHES;
use super::syntax::{Node, Value};
use super::variety::{Listed, Written};
use super::{Axes, Blueprint, ControllerKind, FORMAT, Host, LrSchedule, Planting, Scene};

const READER: &str = "reader";
/// Format 1 let these be `None`, for their defaults.
const WERE_OPTIONAL: [(&str, &str); 3] =
    [("engine", "deterministic"), ("engine", "tf32"), ("telemetry", "every")];
/// Format 1 leaves these out while they have their defaults. A new field belongs here too.
const LEFT_OUT: &str = "/envs_per_task /max_parameters /interim_validation /blueprints /variety /training/lr_drops \
    /training/batches_by_epoch /ppo/policy /ppo/lr_anneal_updates /ppo/prior /ppo/relative_returns \
    /ppo/init_temperature /engine/deterministic /engine/tf32 /telemetry/every /data/resize /data/layout \
    /data/skip_unreadable /data/size /data/classes /data/shift /data/flip /data/stratify /data/balance /data/group \
    /data/steps /reuse_slots /channel_init /max_multiply_adds /training/identity_start /training/alternate_flips \
    /data/zoom /training/host_lr_scale /training/teacher /training/label_smoothing /max_activations /data/axes /data/jitter";

/// Takes what format 2 lacks from a scene of format 1, as one that names no format may be.
pub(super) fn upgrade_tree(scene: &mut Node) {
    if scene.get("format").is_some_and(|format| !matches!(format.value, Value::Whole(1))) {
        return;
    }
    let mut remove = |group: &str, name: &str, is_gone: fn(&Value) -> bool| {
        let fields = scene.get_mut(group).and_then(Node::fields_mut);
        fields
            .into_iter()
            .for_each(|fields| fields.retain(|field| !(field.is(name) && is_gone(&field.node.value))));
    };
    remove("data", READER, |value| matches!(value, Value::Whole(1 | 2)));
    for (group, name) in WERE_OPTIONAL {
        remove(group, name, |value| matches!(value, Value::None));
    }
    if let Some(Node { value: Value::List(listed), .. }) =
        scene.get_mut("variety").and_then(|own| own.get_mut("scenes"))
    {
        listed.iter_mut().for_each(upgrade_tree);
    }
}

/// Whether a `host` gives its kernel, by name or as its second field.
pub(super) fn names_kernel(host: &Node) -> bool {
    host.at("kernel").is_some() || host.variant().unwrap_or(host).fields().len() > 1
}

/// A variety's lists, in which each value spells out the defaults that format 1 had.
pub(super) fn with_first_defaults(keys: &[(String, Vec<Written>)]) -> Vec<(String, Vec<Written>)> {
    let spelt_out = |key: &str, value: &Written| match (key, value.text_for(key)) {
        ("blueprints", text) if ["None", "null"].contains(&text.trim()) => Written::new("Branches"),
        ("training", text) if !text.contains("lr_schedule") => Written::new(&match text.starts_with('{') {
            true => text.replacen('{', r#"{"lr_schedule": "Constant", "#, 1),
            false => text.replacen('(', "(lr_schedule: Constant, ", 1),
        }),
        ("host", text) => match Node::parse(&text)
            .ok()
            .filter(|host| !names_kernel(host))
            .map(|host| Host::deserialize(&host))
        {
            Some(Ok(Host::Cnn { widths, .. })) => {
                Written::new(&format!("Cnn(widths: {widths:?}, kernel: 1)"))
            }
            _ => value.clone(),
        },
        _ => value.clone(),
    };
    keys.iter()
        .map(|(key, values)| (key.clone(), values.iter().map(|value| spelt_out(key, value)).collect()))
        .collect()
}

/// Removes the field at `pointer` if it has this `value`.
fn remove_if(tree: &mut Json, pointer: &str, value: Option<&Json>) {
    let (parent, name) = pointer.rsplit_once('/').unwrap_or_default();
    if tree.pointer(pointer) == value {
        tree.pointer_mut(parent).and_then(Json::as_object_mut).map(|fields| fields.shift_remove(name));
    }
}

fn downgrade(scene: &mut Json, defaults: &Json) {
    let listed = scene.pointer_mut("/variety/scenes").and_then(Json::as_array_mut);
    listed.into_iter().flatten().for_each(|listed| downgrade(listed, defaults));
    scene["format"] = 1.into();
    LEFT_OUT.split_whitespace().for_each(|pointer| remove_if(scene, pointer, defaults.pointer(pointer)));
    remove_if(scene, "/host/Onnx/restore_norms", Some(&json!(false)));
    remove_if(scene, "/data/axes", Some(&json!(Axes::Image)));
    let plain = json!(Planting::new("", Blueprint::Noop));
    for planting in
        scene.pointer_mut("/controller/Schedule").and_then(Json::as_array_mut).into_iter().flatten()
    {
        for choice in ["/style", "/tempo", "/target"] {
            remove_if(planting, choice, plain.pointer(choice));
        }
    }
    if let Some(data) = scene["data"].as_object_mut().filter(|data| data["source"]["Idx"].is_object()) {
        data.shift_insert(3, READER.to_owned(), 2.into());
    }
}

impl ControllerKind {
    /// What progress files know it by.
    pub(crate) fn identity(&self) -> String {
        let Self::Schedule(plantings) = self else { return format!("{self:?}") };
        let entry = |planting @ Planting { slot, blueprint, from_epoch, .. }: &Planting| {
            let (blueprint, custom) = match blueprint {
                Blueprint::Custom(_) => (&Blueprint::Noop, Some(blueprint.name())),
                _ => (blueprint, None),
            };
            let choices = planting.choices().join(" ");
            format!(
                "Planting {{ slot: {slot:?}, blueprint: {blueprint:?}, from_epoch: {from_epoch}, custom: {custom:?} }}{choices}"
            )
        };
        format!("Schedule([{}])", plantings.iter().map(entry).collect::<Vec<_>>().join(", "))
    }
}

impl Scene {
    /// The scene that format 1 made of `()`.
    pub(crate) fn first_defaults() -> Self {
        let mut scene = Self { host: Host::cnn([4, 8, 16], 1), blueprints: BRANCHES, ..Self::default() };
        (scene.training.lr_schedule, scene.ppo.entropy_anneal_updates) = (LrSchedule::Constant, Some(100));
        scene
    }

    /// Finishes the migration of a scene that has been parsed.
    pub(super) fn upgrade(&mut self) {
        if self.format == 1 {
            self.host.restore_norms_or(Some(false));
            self.data.read_arrays_as_images();
            self.keep_defaults_of(&Self::first_defaults());
            self.blueprints = self.blueprints.take().or(BRANCHES);
            self.variety.keys = with_first_defaults(&self.variety.keys);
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
    pub(crate) fn to_format_1(&self) -> Result<Json> {
        let mut tree = self.to_tree()?;
        downgrade(&mut tree, &Self::first_defaults().to_tree()?);
        Ok(tree)
    }
}
