//! Where a scene's examples come from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where the examples come from. Paths in a scene file are relative to that file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub enum Source {
    /// 6,000 Fashion-MNIST images of 14x14 pixels, built into the binary.
    Demo,
    /// CIFAR-10, from the data folder; downloaded if it is missing.
    Cifar10,
    /// MNIST's four IDX files, gzipped or not.
    #[non_exhaustive]
    Idx {
        /// The folder that holds them.
        path: PathBuf,
    },
    /// A folder of images for each class.
    #[non_exhaustive]
    ImageFolder {
        /// The folder that holds the class folders, or `train` and `test` folders of them.
        path: PathBuf,
        /// The side, in pixels, that every image is scaled and cropped to.
        #[serde(default = "default_image_size")]
        size: usize,
    },
    /// Text, for a transformer.
    #[non_exhaustive]
    Text {
        /// A text file, gzipped or not, or a folder of them.
        path: PathBuf,
    },
}

impl Source {
    /// IDX files in the folder `path`.
    pub fn idx(path: impl Into<PathBuf>) -> Self {
        Self::Idx { path: path.into() }
    }

    /// Class folders under `path`, whose images become `size` pixels square.
    pub fn image_folder(path: impl Into<PathBuf>, size: usize) -> Self {
        Self::ImageFolder { path: path.into(), size }
    }

    /// The text in the file or folder `path`.
    pub fn text(path: impl Into<PathBuf>) -> Self {
        Self::Text { path: path.into() }
    }

    pub(super) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Demo | Self::Cifar10 => None,
            Self::Idx { path } | Self::ImageFolder { path, .. } | Self::Text { path } => Some(path),
        }
    }
}

fn default_image_size() -> usize {
    32
}

/// Rewrites `ImageFolder("a", 8)` as `ImageFolder(path: "a", size: 8)`, and likewise for other
/// sources. serde takes a variant's fields by name or by position, but not either way.
pub(super) fn with_named_fields(text: &str) -> Option<String> {
    let positional = |at: usize| {
        let rest =
            ["Idx(", "ImageFolder(", "Text("].iter().find_map(|variant| text[at..].strip_prefix(variant))?;
        rest.trim_start().starts_with('"').then(|| text.split_at(text.len() - rest.len()))
    };
    let (before, rest) = code_offsets(text).find_map(positional)?;
    let path = *super::split_top_level(rest).first()?;
    let after = rest.trim_start().strip_prefix(path)?.trim_start();
    Some(
        match after
            .strip_prefix(',')
            .filter(|size| size.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        {
            Some(size) => format!("{before}path: {path}, size: {size}"),
            None => format!("{before}path: {rest}"),
        },
    )
}

/// Where each character of `text` starts, but for those inside comments and strings.
fn code_offsets(text: &str) -> impl Iterator<Item = usize> {
    let after = |at: &usize| {
        let (rest, mut escaped) = (&text[*at..], false);
        let ends_string = |c: char| {
            let ends = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        let length = match rest.as_bytes() {
            [b'/', b'/', ..] => rest.find('\n')?,
            [b'/', b'*', ..] => rest.find("*/")? + 2,
            [b'"', ..] => rest[1..].find(ends_string)? + 2,
            _ => rest.chars().next()?.len_utf8(),
        };
        Some(at + length)
    };
    std::iter::successors(Some(0), after)
}
