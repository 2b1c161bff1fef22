//! What a folder's images are like, from some of their headers.

use std::path::Path;

use esper_base::Result;

use super::tree::Tree;

const SAMPLE: usize = 256;

pub struct Survey {
    /// Those that the user has not set aside for testing.
    pub images: usize,
    /// 0 if they are not known yet.
    pub classes: usize,
    /// The median of their shorter sides, if any can be read.
    pub side: Option<usize>,
    /// Whether a centre crop would drop half of a tenth of them.
    pub are_long: bool,
}

impl Survey {
    pub fn of(root: &Path) -> Result<Self> {
        Tree::scan(root).map(|tree| Self::of_files(&Vec::from_iter(tree.images.iter().map(AsRef::as_ref))))
    }

    pub(super) fn of_files(files: &[&Path]) -> Self {
        let sizes = files.iter().step_by(files.len().div_ceil(SAMPLE).max(1)).flat_map(imagesize::size);
        let mut sides: Vec<_> =
            sizes.map(|size| (size.width.min(size.height), size.width.max(size.height))).collect();
        sides.sort_unstable();
        let long = sides.iter().filter(|&&(short, long)| long >= short.saturating_mul(2)).count();
        Self {
            images: files.len(),
            classes: 0,
            side: sides.get(sides.len() / 2).map(|&(short, _)| short.max(1)),
            are_long: 10 * long >= sides.len().max(1),
        }
    }
}
