//! Scenes as text: RON or JSON in, RON out.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ron::extensions::Extensions;
use ron::ser::PrettyConfig;

use super::source::with_named_fields;
use super::{FORMAT, Scene};
use crate::error::{Error, Result, refuse};

const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 32;

const BUILT_IN: &[(&str, &str)] = &[
    ("quick", include_str!("../../scenes/quick.ron")),
    ("cifar3slot", include_str!("../../scenes/cifar3slot.ron")),
    ("cifar5slot", include_str!("../../scenes/cifar5slot.ron")),
    ("cifar77", include_str!("../../scenes/cifar77.ron")),
    ("cifarquick", include_str!("../../scenes/cifarquick.ron")),
    ("text", include_str!("../../scenes/text.ron")),
];

impl Scene {
    /// Reads a RON or JSON scene file or, if there is no such file, the built-in scene of that name.
    ///
    /// The values are not checked until the scene is run.
    pub fn load(file_or_name: impl AsRef<Path>) -> Result<Self> {
        let path = file_or_name.as_ref();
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
        let text = String::from_utf8(crate::unicode::without_mark(bytes))
            .map_err(|_| Error::in_file(path, "a scene must be UTF-8 or UTF-16 text"))?;
        let mut scene = Self::parse(&text, &name)?;
        scene.anchor_paths(path.parent().unwrap_or(Path::new("")))?;
        Ok(scene)
    }

    pub(crate) fn built_in(name: &str) -> Result<Self> {
        let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| name == *built_in) else {
            refuse!(
                "`{name}` is neither a file nor a built-in scene; {}",
                suggest(name, BUILT_IN.iter().map(|(name, _)| *name))
            );
        };
        Self::parse(text, name)
    }

    /// `origin` names the text in errors.
    pub(crate) fn parse(text: &str, origin: &str) -> Result<Self> {
        let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut code = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
        let parsed = match code.next() {
            None => refuse!("{origin}: the scene is empty; `()` is one that takes every default"),
            Some(line) if line.starts_with('{') => from_json(text),
            Some(_) => from_ron(text),
        };
        // A newer format is the cause of any other complaint, so it is reported first.
        if let Some(format) = declared_format(text).filter(|format| !(1..=FORMAT).contains(format)) {
            refuse!("{origin}: scene format {format} is unknown; this esper-sim reads format {FORMAT}");
        }
        let scene = parsed.map_err(|(line, cause)| Error::Input(format!("{origin}:{line}: {cause}")))?;
        if let Some((slot, cause)) = scene.misspelt_slot() {
            let quoted = format!("\"{slot}\"");
            let line = text.lines().position(|line| line.contains(&quoted)).unwrap_or(0) + 1;
            refuse!("{origin}:{line}: {cause}");
        }
        Ok(scene)
    }

    /// Makes paths absolute, so that the resolved scene runs from anywhere.
    pub(crate) fn anchor_paths(&mut self, folder: &Path) -> Result<()> {
        let paths = [
            ("data.source", self.data.source.path_mut()),
            ("ppo.init_policy", self.ppo.init_policy.as_mut()),
        ];
        for (field, path) in paths {
            let Some(path) = path else { continue };
            let joined = match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&path),
            };
            *path =
                std::path::absolute(&joined).map_err(|cause| Error::Input(format!("{field}: {cause}")))?;
            if path.to_str().is_none() {
                refuse!("{field}: the path {} is not UTF-8", path.display());
            }
        }
        Ok(())
    }

    /// The scene with every field spelt out, as [`Scene::load`] reads it.
    pub fn to_ron(&self) -> Result<String> {
        let layout = PrettyConfig::new().depth_limit(1).new_line("\n");
        let text = options().to_string_pretty(self, layout);
        text.map(|text| text + "\n").map_err(|cause| Error::Input(format!("scene: {cause}")))
    }
}

fn options() -> ron::Options {
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME)
        .with_recursion_limit(MAX_NESTING)
}

fn declared_format(text: &str) -> Option<u32> {
    text.lines().find_map(|line| {
        let field = line.trim_start_matches([' ', '\t', '(', '{', '"']).strip_prefix("format")?;
        let value = field.trim_start_matches(['"', ' ']).strip_prefix(':')?.trim_start();
        value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

/// Fails with a line number and a cause.
pub(super) fn from_ron(text: &str) -> Result<Scene, (usize, String)> {
    let retry = |error| with_named_fields(text).map_or(Err(error), |text| options().from_str(&text));
    options().from_str(text).or_else(retry).map_err(|error| {
        let cause = match &error.code {
            ron::Error::NoSuchStructField { expected, found, .. } => {
                unknown("field", found, expected.iter().copied())
            }
            ron::Error::NoSuchEnumVariant { expected, found, .. } => {
                unknown("variant", found, expected.iter().copied())
            }
            ron::Error::ExceededRecursionLimit => format!("a scene may nest at most {MAX_NESTING} deep"),
            other => {
                let line = text.lines().nth(error.span.end.line.saturating_sub(1)).unwrap_or("").trim();
                format!("{other}, in `{}`", line.chars().take(120).collect::<String>())
            }
        };
        (error.span.end.line, cause)
    })
}

fn from_json(text: &str) -> Result<Scene, (usize, String)> {
    serde_json::from_str(text).map_err(|error| {
        // serde words it as "unknown field `x`, expected one of `a`, `b`".
        let message = error.to_string();
        let mut names = message.split('`').skip(1).step_by(2);
        let what =
            ["field", "variant"].into_iter().find(|what| message.starts_with(&format!("unknown {what}")));
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or("");
        let cause = match (what, names.next()) {
            _ if line.trim_start().starts_with("//") => "JSON has no comments; RON does".to_owned(),
            (Some(what), Some(found)) => unknown(what, found, names),
            _ => message.clone(),
        };
        (error.line(), cause)
    })
}

pub(super) fn unknown<'a>(what: &str, found: &str, valid: impl Iterator<Item = &'a str>) -> String {
    format!("unknown {what} `{}`; {}", shortened(found), suggest(found, valid))
}

fn shortened(name: &str) -> String {
    name.chars().take(64).collect()
}

fn suggest<'a>(found: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.collect();
    let found = shortened(found).to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&found, &shortened(name).to_lowercase());
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("did you mean `{nearest}`? (valid: {})", valid.join(", ")),
        None => "there is none to choose from".to_owned(),
    }
}
