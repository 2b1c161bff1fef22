//! Scenes as text: RON or JSON in, RON out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ron::extensions::Extensions;
use ron::ser::PrettyConfig;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::json::Json;
use super::migration::{is_format_1, reader_in, without_reader};
use super::paths::MAX_NAMED_SCENES;
use super::spelling::{misspelling, suggest};
use super::{FORMAT, Scene};
use crate::error::{Error, Result, refuse};

const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 32;
/// The text is read again for each value that is given by position.
const MAX_REREAD_BYTES: usize = 32 << 20;

const BUILT_IN: &[(&str, &str)] = &[
    ("quick", include_str!("../../scenes/quick.ron")),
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
        Ok(scene)
    }

    /// `origin` names the text in errors.
    pub(crate) fn parse(text: &str, origin: &str) -> Result<Self> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let mut code = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
        let Parsed { scene, written } = match code.next() {
            None => refuse!("{origin}: the scene is empty; `()` is one that takes every default"),
            Some(line) if line.starts_with('{') => from_json(text),
            Some(_) => from_ron(text, true),
        };
        // A newer format is the cause of any other complaint, so it is reported first.
        if let Some(format) =
            written["format"].as_u64().filter(|format| !(1..=FORMAT.into()).contains(format))
        {
            refuse!("{origin}: scene format {format} is unknown; this esper-sim reads up to format {FORMAT}");
        }
        let mut scene = scene.map_err(|(line, cause)| Error::Input(format!("{origin}:{line}: {cause}")))?;
        scene.note_written(&written);
        if let Some((slot, cause)) = scene.misspelt_slot() {
            let quoted = format!("\"{slot}\"");
            let line = text.lines().position(|line| line.contains(&quoted)).unwrap_or(0) + 1;
            refuse!("{origin}:{line}: {cause}");
        }
        scene.upgrade();
        Ok(scene)
    }

    /// Remembers which of the fields that a host may decide were `written`.
    fn note_written(&mut self, written: &Value) {
        self.slots_written.0 = written.get("slots").is_some();
        self.note_rate(written.pointer("/training/lr").is_some());
    }

    /// For `deserialize_with` on a scene that is stored inside a JSON file.
    pub(crate) fn stored<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let written = without_reader(Value::deserialize(json)?);
        let mut scene = Self::deserialize(&written).map_err(serde::de::Error::custom)?;
        scene.note_written(&written);
        scene.upgrade();
        Ok(scene)
    }

    /// The scene with every field spelt out, as [`Scene::load`] reads it. Slots that its host has yet to
    /// decide are left out.
    pub fn to_ron(&self) -> Result<String> {
        let layout = PrettyConfig::new().depth_limit(1).new_line("\n");
        let text = options()
            .to_string_pretty(self, layout)
            .map_err(|cause| Error::Input(format!("scene: {cause}")))?;
        let is_undecided = |line: &str| line.starts_with("    slots:") && self.lacks_slots();
        Ok(text.lines().filter(|line| !is_undecided(line)).flat_map(|line| [line, "\n"]).collect())
    }
}

pub(super) fn options() -> ron::Options {
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME)
        .with_recursion_limit(MAX_NESTING)
}

pub(super) struct Parsed {
    /// Fails with a line number and a cause.
    pub scene: Result<Scene, (usize, String)>,
    /// The fields that the text gives; null if its syntax is wrong.
    pub written: Value,
}

/// The fields of a variant that may be given by position.
fn positional(variant: &str) -> &'static [&'static str] {
    match variant {
        "Idx" | "Text" | "ImageFolder" | "Npz" | "Onnx" => &["path", "size"],
        "Table" => &["path", "label"],
        "Conv" => &["channels", "kernel"],
        "Depthwise" | "MaxPool" | "AvgPool" => &["kernel", "stride"],
        "Embedding" => &["channels", "context"],
        "Residual" => &["layers"],
        "Custom" => &["name", "layers"],
        _ => &[],
    }
}

/// A whole scene `may_be_older`, and the value of a `--set` may not.
pub(super) fn from_ron(text: &str, may_be_older: bool) -> Parsed {
    // ron reads a variant's fields all by name or all by position, and a scene may mix the two. So
    // where the parser finds a value and wants a name, it is given that variant's next one.
    let (mut named, mut names, mut reread) = (text.to_owned(), BTreeMap::new(), 0);
    let scene = loop {
        let (error, path) = match from_named_ron(&named) {
            Ok(scene) => break Ok(scene),
            Err(failure) => failure,
        };
        let steps = path.iter().rposition(|step| matches!(step, Segment::Enum { .. }));
        let variant: Vec<String> =
            path.iter().take(steps.map_or(0, |last| last + 1)).map(Segment::to_string).collect();
        let in_variety = matches!(path.first(), Some(Segment::Map { key }) if key == "variety");
        let ron::error::Position { line, col } = error.span.end;
        let wants_name =
            matches!(error.code, ron::Error::ExpectedIdentifier | ron::Error::SuggestRawIdentifier(_));
        let unused = names
            .entry(variant.clone())
            .or_insert_with(|| positional(variant.last().map_or("", String::as_str)).iter());
        let before: usize = named.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let end = before + named[before..].chars().take(col - 1).map(char::len_utf8).sum::<usize>();
        let outdated = reader_in(&named, &error.code, end)
            .filter(|_| may_be_older && is_format_1(&options().from_str(&named).unwrap_or_default()));
        let missing = unused.next().filter(|_| wants_name).map(|name| (end..end, format!("{name}: ")));
        if let Some((place, replacement)) = missing.or(outdated.map(|place| (place, String::new()))) {
            reread += named.len();
            if reread > MAX_REREAD_BYTES {
                break Err((line, "so long a scene must give its layers' fields by name".to_owned()));
            }
            named.replace_range(place, &replacement);
            continue;
        }
        let quoted: String = text.lines().nth(line - 1).unwrap_or("").trim().chars().take(120).collect();
        let cause = match error.code {
            ron::Error::ExceededRecursionLimit => format!("a scene may nest at most {MAX_NESTING} deep"),
            ron::Error::ExpectedComma if in_variety => format!(
                "Expected comma, in `{quoted}`; a variety's value goes in quotes if it gives fields both by position and by name"
            ),
            other => misspelling(&other).unwrap_or_else(|| format!("{other}, in `{quoted}`")),
        };
        break Err((line, cause));
    };
    Parsed { scene, written: options().from_str(&named).unwrap_or_default() }
}

/// A failure comes with the path to where it lies.
fn from_named_ron(text: &str) -> Result<Scene, (Box<ron::error::SpannedError>, Vec<Segment>)> {
    let mut parser = ron::Deserializer::from_str_with_options(text, &options())
        .map_err(|error| (error.into(), Vec::new()))?;
    let scene = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        let path = error.path().iter().cloned().collect();
        (parser.span_error(error.into_inner()).into(), path)
    })?;
    parser.end().map(|()| scene).map_err(|error| (parser.span_error(error).into(), Vec::new()))
}

fn from_json(text: &str) -> Parsed {
    let written: Value = serde_json::from_str(text).unwrap_or_default();
    let upgraded =
        || Scene::deserialize(without_reader(written.clone())).ok().filter(|_| is_format_1(&written));
    let is_outdated = without_reader(written.clone()) != written;
    let scene = serde_json::from_str(text).or_else(|error| upgraded().filter(|_| is_outdated).ok_or(error));
    let scene = scene.map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or("");
        let cause = match Scene::deserialize(Json(&written)).err().and_then(|error| misspelling(&error)) {
            Some(cause) => cause,
            None if line.trim_start().starts_with("//") => "JSON has no comments; RON does".to_owned(),
            None => error.to_string(),
        };
        (error.line(), cause)
    });
    Parsed { scene, written }
}
