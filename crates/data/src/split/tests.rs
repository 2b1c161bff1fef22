use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use esper_base::Stop;
use esper_base::random::{Key, Purpose, Stream};
use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};
use rand::RngExt;

use super::*;
use crate::tests::{assert_refused, write};
use crate::{Dataset, Part};

fn stream() -> Stream {
    Key::of_run(1).stream(Purpose::Tests)
}

fn load(source: String, settings: &[(&str, &str)]) -> Result<Dataset> {
    let fields: String = settings.iter().map(|(name, value)| format!("{name}: {value}, ")).collect();
    crate::tests::load(&format!("{fields}source: {source}"))
}

/// Each of the `rows` has the measurements and the class. The first column counts them.
fn table(header: &str, rows: &[String], settings: &[(&str, &str)]) -> Dataset {
    let file = tempfile::NamedTempFile::new().unwrap();
    let numbered: String = rows.iter().enumerate().map(|(number, row)| format!("{number},{row}\n")).collect();
    std::fs::write(&file, format!("id,{header},y\n{numbered}")).unwrap();
    load(format!(r#"Table(path: {:?}, label: "y")"#, file.path()), settings).unwrap()
}

fn tested(data: &Dataset) -> Vec<usize> {
    data.origins.iter().map(|origin| origin.cells().1.parse::<usize>().unwrap() - 1).collect()
}

fn row(values: &[f64], class: usize) -> String {
    values.iter().map(|value| format!("{value:.4},")).collect::<String>() + &class.to_string()
}

fn measurements(stream: &mut Stream) -> [f64; 6] {
    [(); 6].map(|()| stream.random_range(0.0..10.0))
}

#[test]
fn a_row_keeps_its_part_when_rows_are_added_or_reordered() {
    let mut stream = stream();
    let year = |index: usize| if index < 1_000 { 2024 } else { 2025 };
    let rows: Vec<String> = (0..2_000)
        .map(|index| format!("{},{}", year(index), row(&measurements(&mut stream), index % 3)))
        .collect();
    let test_set = |rows: &[String]| {
        let data = table("year,a,b,c,d,e,f", rows, &[]);
        (tested(&data).into_iter().map(|at| rows[at].clone()).collect::<BTreeSet<_>>(), data.hash())
    };
    let ((first, _), (all, hash)) = (test_set(&rows[..1_000]), test_set(&rows));
    assert!((80..120).contains(&first.len()));
    assert_eq!(all.into_iter().filter(|row| row.starts_with("2024")).collect::<BTreeSet<_>>(), first);
    assert_eq!(test_set(&Vec::from_iter(rows.into_iter().rev())).1, hash);
}

#[test]
fn copies_of_a_row_stay_together_with_noise_or_another_time_stamp() {
    let mut stream = stream();
    let sources: Vec<_> = (0..300).map(|_| measurements(&mut stream)).collect();
    for (noise, stamps, each) in [(0.0, false, 5), (0.1, false, 5), (0.1, false, 30), (0.0, true, 5)] {
        let mut copy = |index: usize| {
            let mut values = sources[index % 300].map(|value| value + noise * stream.random_range(-1.0..1.0));
            values[0] += if stamps { stream.random_range(0.0..50.0) } else { 0.0 };
            row(&values, index % 2)
        };
        let data = table("a,b,c,d,e,f", &(0..300 * each).map(&mut copy).collect::<Vec<_>>(), &[]);
        let mut copies = BTreeMap::<usize, usize>::new();
        tested(&data).into_iter().for_each(|index| *copies.entry(index % 300).or_default() += 1);
        assert!(
            (20..45).contains(&copies.len()) && copies.values().all(|&count| count == each),
            "{noise} {stamps}: {copies:?}"
        );
        assert!(data.part(Part::Validation).len().is_multiple_of(each));
    }
}

#[test]
fn rows_that_are_equal_because_few_are_possible_are_not_copies() {
    for levels in [2, 5] {
        let mut stream = stream();
        let rows: Vec<String> = (0..2_000)
            .map(|index| row(&[(); 3].map(|()| stream.random_range(0..levels).into()), index % 2))
            .collect();
        let data = table("a,b,c", &rows, &[]);
        assert!((160..240).contains(&data.origins.len()));
        assert_eq!(BTreeSet::from_iter(&data.test_groups).len(), data.origins.len());
    }
}

#[test]
fn a_named_group_is_in_one_part_and_one_fold() {
    // The measurement tells the patient.
    let rows: Vec<String> = (0..900)
        .map(|index| format!("P{0},{0}.{1}1,{2}", index * index % 61, index % 7, index % 2))
        .collect();
    let data = table("patient,a", &rows, &[("group", "\"Patient\""), ("stratify", "true")]);
    assert_eq!(data.columns.len(), 1);
    let features_of =
        |patient: usize| (0..7).map(move |tenth| format!("{patient}.{tenth}1").parse::<f64>().unwrap());
    let encoded =
        |value| super::super::table::features(&data.columns, &[vec![value]], 0..1, &Stop::default()).unwrap();
    let patients: BTreeMap<Vec<u8>, usize> = (0..61)
        .flat_map(|patient| features_of(patient).map(move |value| (value, patient)))
        .map(|(value, patient)| (encoded(value), patient))
        .collect();
    assert!(data.folds.len() > 4);
    for data in data.folds.iter().map(|fold| data.fold(fold.clone())).chain([data.clone()]) {
        let [train, validation, test] = data
            .parts
            .each_ref()
            .map(|part| BTreeSet::from_iter((0..part.len()).map(|at| patients[part.input(at)])));
        assert!(train.is_disjoint(&validation) && train.is_disjoint(&test) && validation.is_disjoint(&test));
    }
}

/// Soft patches of colour, with detail everywhere as in a photo.
fn photo(stream: &mut Stream) -> RgbImage {
    let patches = RgbImage::from_fn(6, 6, |_, _| Rgb([(); 3].map(|()| stream.random_range(20..230))));
    imageops::resize(&patches, 32, 32, FilterType::CatmullRom)
}

fn augmented(image: &RgbImage, stream: &mut Stream) -> RgbImage {
    let ((sin, cos), zoom) = (stream.random_range(-0.3..0.3_f32).sin_cos(), stream.random_range(0.92..1.0));
    let (mirror, gain) = (if stream.random() { 1.0 } else { -1.0 }, stream.random_range(0.85..1.1));
    RgbImage::from_fn(32, 32, |x, y| {
        let (x, y) = (zoom * mirror * (x as f32 - 15.5), zoom * (y as f32 - 15.5));
        let pixel = imageops::interpolate_bilinear(image, 15.5 + cos * x - sin * y, 15.5 + sin * x + cos * y);
        Rgb(pixel.map_or([0; 3], |pixel| pixel.0.map(|value| (gain * f32::from(value)) as u8)))
    })
}

fn disc(stream: &mut Stream) -> RgbImage {
    let [left, top] = [(); 2].map(|()| stream.random_range(9..15));
    let [ground, ink] =
        [0..60, 160..255].map(|range| Rgb([(); 3].map(|()| stream.random_range(range.clone()))));
    RgbImage::from_fn(24, 24, |x, y| {
        if x.abs_diff(left).pow(2) + y.abs_diff(top).pow(2) < 45 { ink } else { ground }
    })
}

fn roots(images: &[RgbImage]) -> Vec<u32> {
    let thumbnails: Vec<_> = images.iter().map(|image| Thumbnail::new(image, xxh3_64(image))).collect();
    Groups::of_pictures(&thumbnails, &vec![0; images.len()], &Stop::default()).unwrap().roots()
}

#[test]
fn augmented_images_are_copies_and_simple_ones_that_look_alike_are_not() {
    let mut stream = stream();
    let sources: Vec<_> = (0..100).map(|_| photo(&mut stream)).collect();
    let found = roots(&Vec::from_iter((0..400).map(|index| augmented(&sources[index % 100], &mut stream))));
    assert!(found.iter().zip(0..).all(|(root, index)| root % 100 == index % 100));
    let apart = found.iter().zip(0..).filter(|&(&root, index)| root != index % 100).count();
    assert!(apart <= 3, "{apart} copies were missed");

    let mut discs: Vec<_> = (0..400).map(|_| disc(&mut stream)).collect();
    discs.push(imageops::rotate90(&discs[7]));
    assert!(roots(&discs).into_iter().eq((0..400).chain([7])));
    let (demo, clothes) = (crate::demo::read().unwrap().test, 1_000);
    let large = |at| {
        imageops::resize(
            &RgbImage::from_fn(14, 14, |x, y| Rgb([demo.input(at)[(14 * y + x) as usize]; 3])),
            28,
            28,
            FilterType::Triangle,
        )
    };
    let joined = roots(&Vec::from_iter((0..clothes).map(large)))
        .into_iter()
        .zip(0..)
        .filter(|(root, index)| root != index)
        .count();
    assert!(joined <= clothes / 50, "{joined} clothes were taken for copies");
}

fn save(image: &RgbImage, path: impl AsRef<Path>) {
    write(&path, b"");
    image.save(path).unwrap();
}

fn folder(root: &Path, settings: &[(&str, &str)]) -> Result<Dataset> {
    load(format!("ImageFolder(path: {root:?}, size: 8)"), settings)
}

#[test]
fn training_images_that_copy_the_users_test_images_are_left_out() {
    let (root, mut stream) = (tempfile::tempdir().unwrap(), stream());
    for index in 0..40 {
        let (source, class) = (photo(&mut stream), ["a", "b"][index % 2]);
        save(&source, root.path().join(format!("train/{class}/{index}.png")));
        if index < 10 {
            save(&augmented(&source, &mut stream), root.path().join(format!("test/{class}/{index}.jpg")));
        }
    }
    let data = folder(root.path(), &[]).unwrap();
    assert_eq!(data.parts.each_ref().map(Examples::len), [27, 3, 10]);
    (10..40).for_each(|index| {
        std::fs::remove_file(root.path().join(format!("train/{}/{index}.png", ["a", "b"][index % 2])))
            .unwrap()
    });
    assert_refused(folder(root.path(), &[]), &["all 10 training examples are copies"]);
}

#[test]
fn an_image_keeps_its_part_under_any_name_and_size_and_a_pattern_names_its_group() {
    let (root, mut stream) = (tempfile::tempdir().unwrap(), stream());
    let images: Vec<_> = (0..240).map(|_| disc(&mut stream)).collect();
    let tested = |name: &str, count: usize, settings: &[(&str, &str)]| {
        let file = |index: usize| format!("{}/{name}{}_{index}.png", ["a", "b"][index % 2], index % 30);
        (0..count).for_each(|index| save(&images[index], root.path().join(name).join(file(index))));
        let files = Vec::from_iter(
            folder(&root.path().join(name), settings)?.origins.iter().map(|origin| origin.cells().1),
        );
        Ok(Vec::from_iter((0..count).filter(|&index| files.contains(&file(index)))))
    };
    let (first, all) = (tested("old", 160, &[]).unwrap(), tested("new", 240, &[("size", "12")]).unwrap());
    assert!(first.len() > 8 && all.starts_with(&first) && all[first.len()] >= 160, "{first:?} {all:?}");
    let grouped = tested("patient", 240, &[("group", r#""^(patient\\d+)_""#)]).unwrap();
    assert_eq!(grouped.len(), 8 * BTreeSet::from_iter(grouped.iter().map(|index| index % 30)).len());
    assert_refused(tested("scan", 9, &[("group", r#""patient""#)]), &["matches no file's name"]);
}
