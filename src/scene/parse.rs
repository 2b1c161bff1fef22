//! Scenes as text: RON or JSON in, RON out.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use esper_base::spelling::suggest;
use esper_base::{Error, Result, refuse};
use ron::extensions::Extensions;
use ron::ser::PrettyConfig;
use serde::{Deserialize, Deserializer};

use super::migration::upgrade_tree;
use super::paths::MAX_NAMED_SCENES;
use super::syntax::{Mistake, Node, Value};
use super::{FORMAT, Scene};

const MAX_BYTES: usize = 1 << 20;

const BUILT_IN: &[(&str, &str)] = &[
    ("quick", include_str!("../../scenes/quick.ron")),
    ("reshape", include_str!("../../scenes/reshape.ron")),
    ("cifar3slot", include_str!("../../scenes/cifar3slot.ron")),
    ("cifar5slot", include_str!("../../scenes/cifar5slot.ron")),
    ("cifar77", include_str!("../../scenes/cifar77.ron")),
    ("cifarquick", include_str!("../../scenes/cifarquick.ron")),
    ("cifarwide", include_str!("../../scenes/cifarwide.ron")),
    ("text", include_str!("../../scenes/text.ron")),
    ("smallnet", include_str!("../../scenes/smallnet.ron")),
    ("resnet8", include_str!("../../scenes/resnet8.ron")),
    ("resnet20", include_str!("../../scenes/resnet20.ron")),
    ("general", include_str!("../../scenes/general.ron")),
    ("unseen", include_str!("../../scenes/unseen.ron")),
    ("unseen-trained", include_str!("../../scenes/unseen-trained.ron")),
];

impl Scene {
    /// Reads a RON or JSON scene file or, if there is no such file, the built-in scene of that name.
    ///
    /// The values are not checked until the scene is run.
    pub fn load(file_or_name: impl AsRef<Path>) -> Result<Self> {
        Self::load_within(file_or_name.as_ref(), &mut { MAX_NAMED_SCENES })
    }

    /// [`Scene::load`], which may read `files_left` more scenes.
    pub(super) fn load_within(path: &Path, files_left: &mut usize) -> Result<Self> {
        let name = path.to_string_lossy();
        if !path.exists() || path.is_dir() {
            return Self::built_in(&name);
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::in_file(path, cause))?;
        if bytes.len() > MAX_BYTES {
            refuse!("{name}: a scene may be at most {MAX_BYTES} bytes");
        }
        let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
            refuse!("{name}: a scene must be UTF-8 or UTF-16 text");
        };
        let mut scene = Self::parse(&text, &name)?;
        scene.anchor_within(path.parent().unwrap_or(Path::new("")), files_left)?;
        Ok(scene)
    }

    pub(crate) fn built_in(name: &str) -> Result<Self> {
        let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| name == *built_in) else {
            refuse!(
                "`{name}` is neither a file nor a built-in scene; {}",
                suggest(name, BUILT_IN.iter().map(|(name, _)| *name))
            );
        };
        let mut scene = Self::parse(text, name)?;
        scene.note_rate(false);
        scene.written = Default::default();
        Ok(scene)
    }

    /// `origin` names the text in errors.
    pub(crate) fn parse(text: &str, origin: &str) -> Result<Self> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let blame = |Mistake { line, cause }| Error::Input(format!("{origin}:{line}: {cause}"));
        let Some(tree) = Node::parse_scene(text).map_err(blame)? else {
            refuse!("{origin}: the scene is empty; `()` is one that takes every default")
        };
        // A newer format is the cause of any other complaint, so it is reported first.
        if let Some(&Node { value: Value::Whole(format), .. }) = tree.get("format")
            && !(1..=FORMAT.into()).contains(&format)
        {
            refuse!("{origin}: scene format {format} is unknown; this esper-sim reads up to format {FORMAT}");
        }
        let scene = Self::from_tree(tree).map_err(blame)?;
        if let Some((slot, cause)) = scene.misspelt_slot() {
            let quoted = format!("\"{slot}\"");
            let line = text.lines().position(|line| line.contains(&quoted)).unwrap_or(0) + 1;
            refuse!("{origin}:{line}: {cause}");
        }
        Ok(scene)
    }

    fn from_tree(mut tree: Node) -> Result<Self, Mistake> {
        upgrade_tree(&mut tree);
        let mut scene = Self::deserialize(&tree)?;
        // A host may decide these, unless they are written.
        scene.slots_written.0 = tree.get("slots").is_some();
        scene.note_rate(tree.at("training.lr").is_some());
        scene.note_written(&tree, None);
        scene.note_recipe(&tree, None, scene.training.optimizer);
        scene.upgrade();
        Ok(scene)
    }

    /// For `deserialize_with` on a scene that is stored inside a JSON file.
    pub(crate) fn stored<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Self::from_tree((&serde_json::Value::deserialize(json)?).into()).map_err(serde::de::Error::custom)
    }

    /// The scene with every field spelt out, as [`Scene::load`] reads it. Slots that its host has yet to
    /// decide are left out.
    pub fn to_ron(&self) -> Result<String> {
        let layout = PrettyConfig::new().depth_limit(1).new_line("\n");
        let text = ron::Options::default()
            .with_default_extension(Extensions::IMPLICIT_SOME)
            .without_recursion_limit()
            .to_string_pretty(self, layout)
            .map_err(|cause| Error::Input(format!("scene: {cause}")))?;
        let text = text.replace(r#"blueprints: "Branches""#, "blueprints: Branches");
        let is_undecided = |line: &str| line.starts_with("    slots:") && self.lacks_slots();
        Ok(text.lines().filter(|line| !is_undecided(line)).flat_map(|line| [line, "\n"]).collect())
    }
}
