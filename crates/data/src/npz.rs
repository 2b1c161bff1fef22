//! NumPy's `.npz` archives, under the array names of Keras and of MedMNIST.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use esper_base::memory::Budget;
use esper_base::notes::{self, some_of};
use esper_base::{Error, Result};
use npyz::{DType, NpyFile, Order, TypeChar};
use zip::ZipArchive;

use crate::arrays::Gathered;
use crate::axes::Reading;
use crate::split::hashed;
use crate::table::is_quantity;
use crate::{Axes, Examples, Form, MAX_BYTES, Raw, Reader};

/// What the inputs and the labels of each part may be called, in any letter case.
const TRAINING: &[[&str; 2]] = &[["x_train", "y_train"], ["train_images", "train_labels"], ["x", "y"]];
const VALIDATION: &[[&str; 2]] = &[["x_val", "y_val"], ["x_valid", "y_valid"], ["val_images", "val_labels"]];
const TEST: &[[&str; 2]] = &[["x_test", "y_test"], ["test_images", "test_labels"]];

/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;
/// What each array takes for an example beside its values: a label, a group, and a place in the split.
const EXAMPLE_BYTES: f64 = 32.0;
const NOT_PLAIN: &str =
    "it holds Python objects or records; convert it with astype(float), or labels with astype(str)";

/// Sorts numbers by value, and names by spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Number(i64),
    Name(String),
}

struct Arrays {
    archive: ZipArchive<BufReader<File>>,
    /// The files that have not been read.
    unread: Vec<String>,
    /// The bytes of memory that are left.
    room: f64,
    /// What the arrays of groups are called.
    groups: String,
    axes: Axes,
}

/// One part of the data, before its labels become indices.
struct Labelled {
    reading: Reading,
    inputs: Vec<u8>,
    labels: Vec<Label>,
    /// The hash of each example's group.
    groups: Vec<Option<u64>>,
}

impl Label {
    fn name(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Name(name) => name.clone(),
        }
    }
}

pub(crate) fn read(path: &Path, reader: &Reader) -> Result<Raw> {
    let axes = match reader.settings.axes {
        Axes::Auto if reader.expects_images => Axes::Image,
        axes => axes,
    };
    let mut arrays = Arrays::in_file(path, axes, reader.budget)?;
    arrays.groups = reader.settings.group.clone().unwrap_or(arrays.groups);
    let gathered = arrays.gather().map_err(|cause| Error::in_file(path, cause))?;
    if reader.settings.group.is_some() && gathered.groups.iter().all(Option::is_none) {
        let cause = format!(
            "--group: there is no array `{}`; the others are {}",
            arrays.groups,
            some_of(&arrays.unread)
        );
        return Err(Error::in_file(path, cause));
    }
    if !arrays.unread.is_empty() {
        notes::warn(format!("{}: passing over {}", path.display(), some_of(&arrays.unread)));
    }
    gathered.divide(path, reader)
}

/// The archive's only array, or else its test inputs or `x`, without labels.
pub(crate) fn read_inputs(path: &Path, axes: Axes, budget: Budget) -> Result<(Reading, Vec<u8>)> {
    let mut arrays = Arrays::in_file(path, axes, budget)?;
    let named = TEST.iter().map(|[inputs, _]| *inputs).chain(["x"]).find_map(|name| arrays.find(name));
    let name = match (&arrays.unread[..], named) {
        ([only], _) => Ok(only.clone()),
        (_, Some(name)) => Ok(name),
        (all, None) => {
            Err(format!("it needs one array, or x_test, test_images or x; it has {}", some_of(all)))
        }
    };
    name.and_then(|name| arrays.inputs(&name)).map_err(|cause| Error::in_file(path, cause))
}

impl Labelled {
    fn append(&mut self, other: Self) {
        self.inputs.extend(other.inputs);
        self.labels.extend(other.labels);
        self.groups.extend(other.groups);
    }
}

impl Arrays {
    fn in_file(path: &Path, axes: Axes, budget: Budget) -> Result<Self> {
        let file = File::open(path).map_err(|cause| Error::in_file(path, cause))?;
        let archive = ZipArchive::new(BufReader::new(file)).map_err(|cause| {
            Error::in_file(
                path,
                format!("this is no .npz file, or it is cut short ({cause}); write it with numpy.savez"),
            )
        })?;
        let unread = archive.file_names().flatten().map(String::from).collect();
        // A share is left for the copies that reordering and holding out make.
        Ok(Self {
            archive,
            unread,
            room: (budget.check(&[])? / 3.0).min(MAX_BYTES as f64),
            groups: "groups".to_owned(),
            axes,
        })
    }

    fn find(&self, name: &str) -> Option<String> {
        self.unread.iter().find(|file| file.eq_ignore_ascii_case(&format!("{name}.npy"))).cloned()
    }

    fn gather(&mut self) -> Result<Gathered, String> {
        let Some(mut training) = self.part(TRAINING)? else {
            return Err(format!(
                "it needs the arrays x_train and y_train, train_images and train_labels, or x and y; it has {}",
                some_of(&self.unread)
            ));
        };
        let mut others: Vec<Labelled> =
            [self.part(VALIDATION)?, self.part(TEST)?].into_iter().flatten().collect();
        let Reading { shape, form, axes, .. } = training.reading;
        if let Some(other) =
            others.iter().map(|other| &other.reading).find(|other| (other.shape, other.form) != (shape, form))
        {
            let [own, other] = [form.describe(shape), other.form.describe(other.shape)];
            return Err(format!("its parts differ: {own} for training, and {other}"));
        }
        // As with folders, validation arrays join the training set, unless they are all there is to test on.
        let testing = others.pop();
        others.into_iter().for_each(|other| training.append(other));
        let mut known = training.labels.clone();
        known.sort_unstable();
        known.dedup();
        if form == Form::Features && matches!(known[0], Label::Number(_)) {
            let mut counts: Vec<(String, usize)> = known.iter().map(|label| (label.name(), 0)).collect();
            training
                .labels
                .iter()
                .flat_map(|label| known.binary_search(label))
                .for_each(|class| counts[class].1 += 1);
            if is_quantity(
                &Vec::from_iter(counts.iter().map(|(name, count)| (&name[..], *count))),
                training.labels.len(),
            ) {
                return Err(format!(
                    "its {} different labels are a quantity, and not classes; sort them into ranges or, if they are classes, convert them with astype(str)",
                    known.len()
                ));
            }
        }
        let first_tested = testing.is_some().then_some(training.labels.len());
        testing.into_iter().for_each(|testing| training.append(testing));
        let Labelled { inputs, labels, groups, .. } = training;
        let index = |label: &Label| {
            let found = known.binary_search(label).map(|index| index as u32);
            found.map_err(|_| format!("only the test set has the class {}", label.name()))
        };
        let all = Examples { inputs, labels: labels.iter().map(index).collect::<Result<_, _>>()? };
        Ok(Gathered {
            shape,
            form,
            axes,
            classes: known.iter().map(Label::name).collect(),
            all,
            groups,
            first_tested,
        })
    }

    /// The first of these pairs of arrays that the archive has.
    fn part(&mut self, names: &[[&str; 2]]) -> Result<Option<Labelled>, String> {
        let pair = |[inputs, labels]: &[&str; 2]| Some([self.find(inputs)?, self.find(labels)?]);
        let Some(files) = names.iter().find_map(pair) else { return Ok(None) };
        self.unread.retain(|file| !files.contains(file));
        let (reading, inputs) = self.inputs(&files[0])?;
        let labels = self.open(&files[1], labels)?;
        let examples = inputs.len() / (reading.shape.len() * reading.form.raw_bytes());
        let refuse_other = |file: &str, count: usize| match count == examples {
            true => Ok(()),
            false => Err(format!("{} has {examples} examples, but {file} has {count} labels", files[0])),
        };
        refuse_other(&files[1], labels.len())?;
        let mut groups = vec![None; examples];
        if let Some(file) = self.groups_beside(&files[1], names == TRAINING) {
            self.unread.retain(|other| *other != file);
            groups =
                self.open(&file, self::labels)?.iter().map(|group| Some(hashed(&group.name()))).collect();
            refuse_other(&file, groups.len())?;
        }
        Ok(Some(Labelled { reading, inputs, labels, groups }))
    }

    /// The array of groups that is named as the one of `labels` is: `groups_test` beside `y_test`.
    fn groups_beside(&self, labels: &str, is_training: bool) -> Option<String> {
        let labels = labels.to_lowercase();
        let part = labels.trim_end_matches(".npy").trim_start_matches("y_").trim_end_matches("_labels");
        let names = [format!("{}_{part}", self.groups), format!("{part}_{}", self.groups)];
        names.iter().chain(is_training.then_some(&self.groups)).find_map(|name| self.find(name))
    }

    fn inputs(&mut self, name: &str) -> Result<(Reading, Vec<u8>), String> {
        let axes = self.axes;
        self.open(name, |array, sizes| inputs(array, sizes, axes))
    }

    /// Hands `decode` an array that fits in memory, with its sizes.
    fn open<T>(
        &mut self,
        name: &str,
        decode: impl FnOnce(NpyFile<&mut dyn Read>, &[usize]) -> io::Result<T>,
    ) -> Result<T, String> {
        let read = || {
            let mut entry = BufReader::new(self.archive.by_name(name)?);
            let mut entry = io::Cursor::new(plain_header(&mut entry)?).chain(entry);
            let array = NpyFile::new(&mut entry as &mut dyn Read)?;
            let sizes: Vec<usize> = array.shape().iter().map(|&size| size as usize).collect();
            let values: f64 = sizes.iter().map(|&size| size as f64).product();
            let each = match element(&array)? {
                (TypeChar::ByteStr | TypeChar::UnicodeStr, length) => 4.0 * length as f64,
                _ if sizes.len() <= 2 => 8.0,
                (TypeChar::Uint, 1)
                    if self.axes.reading(&sizes, true).is_ok_and(|own| own.form == Form::Pixels) =>
                {
                    1.0
                }
                _ => 4.0,
            };
            self.room -= values * each + EXAMPLE_BYTES * sizes.first().map_or(0.0, |&count| count as f64);
            if values == 0.0 || self.room < 0.0 {
                return Err(io::Error::other(format!(
                    "its shape {sizes:?} is empty, or with values of {each} bytes is past the limit of {} GiB or what fits in memory",
                    MAX_BYTES >> 30
                )));
            }
            let decoded = decode(array, &sizes)?;
            // The checksum is tested at the end.
            io::copy(&mut entry, &mut io::sink()).map(|_| decoded)
        };
        read().map_err(|cause: io::Error| format!("{name}: {cause}"))
    }
}

/// The start of an array's file. A header that no plain array has is refused, as parsing it can take all the memory,
/// or a time that doubles with each bracket.
fn plain_header(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut take = |count: usize| {
        let start = bytes.len();
        bytes.resize(start + count, 0);
        file.read_exact(&mut bytes[start..]).map(|()| bytes[start..].to_vec())
    };
    let length_bytes = if take(8)?[6] == 1 { 2 } else { 4 };
    let length = take(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(io::Error::other(format!(
            "its header has {length} bytes, and may have {MAX_HEADER_BYTES}"
        )));
    }
    let header = String::from_utf8_lossy(&take(length)?).into_owned();
    // One for the dictionary, one for the shape, and one for a date's unit.
    if header.matches(['{', '(', '[']).count() > 3 {
        return Err(io::Error::other(NOT_PLAIN));
    }
    // The parser's own product would overflow.
    let numbers = header.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    if numbers.map(|number| number.max(1.0)).product::<f64>() > i64::MAX as f64 {
        return Err(io::Error::other("its shape is far past what fits in memory"));
    }
    Ok(bytes)
}

/// The kind and the size of an array's values.
fn element(array: &NpyFile<impl Read>) -> io::Result<(TypeChar, u64)> {
    match array.dtype() {
        DType::Plain(plain) if plain.type_char() != TypeChar::Object => {
            Ok((plain.type_char(), plain.size_field()))
        }
        _ => Err(io::Error::other(NOT_PLAIN)),
    }
}

/// The values of an array of any numeric type, with its axes in this `order`.
fn numbers<T: Copy>(
    array: NpyFile<&mut dyn Read>,
    sizes: &[usize],
    order: &[usize],
    convert: fn(f64) -> T,
) -> io::Result<Vec<T>> {
    fn each<E: npyz::Deserialize, T>(
        array: NpyFile<&mut dyn Read>,
        convert: impl Fn(E) -> T,
    ) -> io::Result<Vec<T>> {
        array.data::<E>().map_err(io::Error::other)?.map(|value| value.map(&convert)).collect()
    }
    let stride = |axis: usize| {
        if array.order() == Order::C { &sizes[axis + 1..] } else { &sizes[..axis] }.iter().product()
    };
    let axes: Vec<(usize, usize)> = order.iter().map(|&axis| (sizes[axis], stride(axis))).collect();
    let is_in_order = array.order() == Order::C && order.is_sorted();
    macro_rules! by_type {
        ($($kind:ident $size:literal $type:ty),*) => {
            match element(&array)? {
                $((TypeChar::$kind, $size) => each(array, |value: $type| convert(value as f64))?,)*
                (TypeChar::Bool, _) => each(array, |value: bool| convert(f64::from(value)))?,
                (kind, size) => return Err(io::Error::other(format!("its values are {kind:?} of {size} bytes; convert it with astype('float32')"))),
            }
        };
    }
    let values = by_type!(Uint 1 u8, Uint 2 u16, Uint 4 u32, Uint 8 u64, Int 1 i8, Int 2 i16, Int 4 i32, Int 8 i64, Float 4 f32, Float 8 f64);
    if is_in_order {
        return Ok(values);
    }
    let stored_at = |index: usize| {
        axes.iter()
            .rev()
            .fold((index, 0), |(rest, at), (size, stride)| (rest / size, at + rest % size * stride))
            .1
    };
    Ok((0..values.len()).map(|index| values[stored_at(index)]).collect())
}

fn inputs(array: NpyFile<&mut dyn Read>, sizes: &[usize], axes: Axes) -> io::Result<(Reading, Vec<u8>)> {
    let reading @ Reading { shape, form, order, .. } =
        axes.reading(sizes, element(&array)? == (TypeChar::Uint, 1)).map_err(io::Error::other)?;
    if form == Form::Pixels {
        return Ok((reading, numbers(array, sizes, order, |value| value as u8)?));
    }
    let refuse = |(at, value): (usize, f64)| {
        let example = at / shape.len();
        let other = if form == Form::Features { ", or give a Table, which takes blanks" } else { "" };
        Err(io::Error::other(format!("example {example} holds {value}; fill it in{other}")))
    };
    let is_wrong = |(_, value): &(usize, f64)| !(*value as f32).is_finite();
    if form == Form::Features {
        let values = numbers(array, sizes, order, f64::to_le_bytes)?;
        values.iter().copied().map(f64::from_le_bytes).enumerate().find(is_wrong).map_or(Ok(()), refuse)?;
        return Ok((reading, values.into_flattened()));
    }
    let values = numbers(array, sizes, order, |value| (value as f32).to_le_bytes())?;
    values
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes).into())
        .enumerate()
        .find(is_wrong)
        .map_or(Ok(()), refuse)?;
    Ok((reading, values.into_flattened()))
}

/// Whole numbers, names, or one-hot rows.
fn labels(array: NpyFile<&mut dyn Read>, sizes: &[usize]) -> io::Result<Vec<Label>> {
    let width = match *sizes {
        [_] => 1,
        [_, width] => width,
        _ => {
            return Err(io::Error::other(format!(
                "its shape {sizes:?} is not that of a label for each example"
            )));
        }
    };
    if width == 1 && matches!(element(&array)?.0, TypeChar::UnicodeStr | TypeChar::ByteStr) {
        return Ok(array.into_vec::<String>()?.into_iter().map(Label::Name).collect());
    }
    let label = |(example, row): (usize, &[f64])| {
        let mut marked = (0..width).filter(|&class| row[class] != 0.0);
        match (row, marked.next(), marked.next()) {
            ([number], ..) if number.fract() == 0.0 => Ok(Label::Number(*number as i64)),
            ([_, _, ..], Some(class), None) => Ok(Label::Number(class as i64)),
            _ => Err(io::Error::other(format!(
                "example {example} has the label `{row:?}`, which is not one class"
            ))),
        }
    };
    numbers(array, sizes, &[0, 1][..sizes.len()], |value| value)?
        .chunks(width)
        .enumerate()
        .map(label)
        .collect()
}
