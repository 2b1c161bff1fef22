//! Which kind of source a path holds.

use std::fs;
use std::path::Path;

use esper_base::memory::Budget;
use esper_base::notes::some_of;
use esper_base::{Error, Result, refuse};

use crate::files::{has_extension, name_of};
use crate::{Source, cifar, images, table};

/// The source at `given`, which may also be `cifar10` or `demo`. Only a table has a `label` column.
pub fn source_at(given: &Path, label: Option<&str>, budget: Budget) -> Result<Source> {
    let path = given.to_owned();
    let source = match (fs::metadata(given), &given.to_string_lossy().to_lowercase()[..]) {
        (Err(_), "cifar10" | "cifar-10") => Source::Cifar10,
        (Err(_), "demo") => Source::Demo,
        (Err(cause), _) => return Err(Error::in_file(given, cause)),
        (Ok(found), _) if found.is_dir() => folder_source(given),
        (_, name) if name.ends_with(".tar.gz") && name.contains("cifar") => Source::Cifar10At { path },
        _ if has_extension(given, &["npz"]) => Source::Npz { path },
        _ if is_idx(given) || images::is_image(given) || has_extension(given, &["zip", "tar", "tgz"]) => {
            return Err(Error::in_file(given, "give the folder that holds all of the data, unpacked"));
        }
        _ => {
            let Some(label) = label else {
                let columns = some_of(table::column_names(given, budget)?);
                refuse!(
                    "{}: say with --label which column holds the classes; it has {columns}",
                    given.display()
                )
            };
            return Ok(Source::table(path, label));
        }
    };
    if label.is_some() {
        refuse!(
            "--label names a table's column, and {} is no table; give the CSV file, or no --label",
            given.display()
        );
    }
    Ok(source)
}

fn folder_source(folder: &Path) -> Source {
    let holds_idx = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| is_idx(&entry.path()))
    };
    if cifar::locate(folder).is_some() {
        Source::Cifar10At { path: folder.to_owned() }
    } else if holds_idx(folder) || holds_idx(&folder.join("raw")) {
        Source::idx(folder)
    } else {
        // `data.size` has the last word on the size.
        Source::image_folder(folder, 32)
    }
}

fn is_idx(path: &Path) -> bool {
    let name = name_of(path).to_lowercase().replace(['.', '_'], "-");
    ["-images-idx", "-labels-idx"].iter().any(|mark| name.contains(mark))
}
