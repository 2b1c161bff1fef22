use std::io::Cursor;
use std::sync::LazyLock;

use esper_base::testing::{mangled, outside, seeded};
use image::{DynamicImage, GrayImage, ImageBuffer, ImageFormat, Luma, Rgba};
use proptest::prelude::*;

use super::*;
use crate::tests::{assert_refused, write};
use crate::{Data, demo};

static PICTURES: LazyLock<Vec<u8>> = LazyLock::new(|| demo::read().unwrap().test.inputs);

fn plain(size: usize) -> Preparation {
    Preparation::usual(size)
}

fn decode(file: &[u8], how: Preparation) -> Result<(Vec<u8>, decode::Traits), &'static str> {
    decode::decode(file, how, [how.size; 2])
}

fn read_with(root: &Path, settings: Data) -> Result<Raw> {
    crate::tests::with_reader(&Data { size: Some(8), ..settings }, |reader| read(root, reader))
}

fn encoded(image: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn picture(index: usize) -> DynamicImage {
    GrayImage::from_raw(14, 14, PICTURES[196 * index..][..196].to_vec()).unwrap().into()
}

#[test]
fn an_image_reads_the_same_in_any_form() {
    let (original, png) = (picture(1), ImageFormat::Png);
    let read = |bytes: Vec<u8>| decode(&bytes, plain(14)).unwrap().0;
    let expected = original.to_rgb8().into_raw();
    let mut wide = DynamicImage::new_rgb8(20, 14);
    image::imageops::overlay(&mut wide, &original, 3, 0);
    for image in [
        original.clone(),
        original.to_rgba8().into(),
        original.to_luma16().into(),
        original.to_rgb16().into(),
        wide,
    ] {
        assert_eq!(read(encoded(&image, png)), expected);
    }
    assert_eq!(read(encoded(&original.to_rgba8().into(), ImageFormat::Gif)), expected);
    // Orientation 6 asks for a quarter turn clockwise.
    let jpeg = encoded(&original.rotate270(), ImageFormat::Jpeg);
    let exif = b"\xff\xe1\x00\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let upright = image::load_from_memory(&jpeg).unwrap().rotate90().to_rgb8().into_raw();
    assert_eq!(read([&jpeg[..2], exif, &jpeg[2..]].concat()), upright);
}

#[test]
fn what_pillow_saves_reads_as_its_picture_or_is_refused_with_a_remedy() {
    let Some(mut save) = outside::python("save_images.py", "numpy, PIL") else { return };
    let root = tempfile::tempdir().unwrap();
    write(root.path().join("grey.png"), &encoded(&picture(1), ImageFormat::Png));
    outside::succeed(save.arg(root.path()));
    let read = |path: &Path| decode(&std::fs::read(path).unwrap(), plain(14)).map(|(pixels, _)| pixels);
    let files = Tree::scan(&root.path().join("same")).unwrap().images;
    assert_eq!(files.len(), 14);
    for file in files {
        let pairs = read(&file).unwrap().into_iter().zip(picture(1).to_rgb8().into_raw());
        assert!(pairs.into_iter().all(|(found, expected)| found.abs_diff(expected) <= 2), "{file:?}");
    }
    assert!(read(&root.path().join("palette.tif")).unwrap_err().contains("convert it to PNG"));
}

/// A `test` set of a tenth is one that the images' contents decide, so it is only about that.
#[track_caller]
fn assert_sizes(raw: &Raw, train: usize, test: usize, what: &str) {
    let sizes = if 9 * test == train { raw.classes.len()..=train / 3 } else { test..=test };
    assert!(
        raw.train.len() + raw.test.len() == train + test && sizes.contains(&raw.test.len()),
        "{what}: {}",
        raw.test.len()
    );
}

#[test]
fn image_folders_load_with_or_without_a_test_split() {
    let layouts: [(&[&str], usize, usize); 5] = [
        (&[""], 27, 3),
        (&["train"], 27, 3),
        (&["train", "test"], 30, 30),
        (&["Train", "val"], 30, 30),
        (&["train", "val", "test"], 60, 30),
    ];
    for (splits, train, test) in layouts {
        let root = tempfile::tempdir().unwrap();
        let folders = splits.iter().flat_map(|split| ["café", "car", "train"].map(|class| (split, class)));
        for ((split, class), first) in folders.zip((0..).step_by(10)) {
            let folder = root.path().join(split).join(class);
            (0..10).for_each(|index| {
                write(
                    folder.join(format!("é{index}.JPG")),
                    &encoded(
                        &picture(first + index).resize_exact(9 + index as u32, 20, image::imageops::Nearest),
                        ImageFormat::Jpeg,
                    ),
                )
            });
            [".DS_Store", "._x.jpg", "Thumbs.db", "../.ipynb_checkpoints/a.jpg"]
                .iter()
                .for_each(|litter| write(folder.join(litter), b"litter"));
        }
        let read = || read_with(root.path(), Data::default());
        let raw = read().unwrap();
        assert_sizes(&raw, train, test, &format!("{splits:?}"));
        assert_eq!(raw.shape, Shape { height: 8, width: 8, channels: 1 });
        assert_eq!(raw.classes, ["café", "car", "train"]);
        assert!((0..3).all(|class| raw.test.labels.contains(&class)) && !raw.train.labels.is_sorted());
        let class = root.path().join(splits[0]).join("car");
        let red = encoded(&image::RgbImage::from_pixel(4, 4, [200, 0, 0].into()).into(), ImageFormat::Png);
        ["red.png", "red2.png"].iter().for_each(|name| write(class.join(name), &red));
        assert_eq!(read().unwrap().shape.channels, 3);
        write(class.join("broken.png"), &red[..30]);
        assert_refused(read(), &["broken.png", "unreadable"]);
    }
}

/// Ten pictures in each of the space-separated `folders`, as `draw` renders them.
fn drawn(folders: &str, draw: impl Fn(usize, DynamicImage) -> DynamicImage) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (index, folder) in folders.split(' ').flat_map(|folder| [folder; 10]).enumerate() {
        write(
            root.path().join(folder).join(format!("{index:03}.png")),
            &encoded(&draw(index, picture(index)), ImageFormat::Png),
        );
    }
    root
}

fn laid_out(folders: &str) -> tempfile::TempDir {
    drawn(folders, |_, picture| picture)
}

#[test]
fn the_true_classes_are_found_in_each_layout() {
    for (folders, classes, train, test) in [
        (
            "training_set/training_set/a training_set/training_set/b test_set/test_set/a test_set/test_set/b",
            "a b",
            20,
            20,
        ),
        ("x/y/TrainImages/a x/y/TrainImages/b x/y/eval/a", "a b", 20, 10),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b seg_pred/seg_pred", "a b", 20, 10),
        ("train/a train/b test1/test1", "a b", 18, 2),
        ("train/a train/b val/images test/images", "a b", 18, 2),
        ("train/a train/b valid/a valid/b test", "a b", 20, 20),
        ("train/a train/b val/A val/b test/a test/B", "a b", 40, 20),
        ("train/A train/a test/a", "A a", 20, 10),
        ("train/a train/b train_more/a train_more/b test/a", "a b", 20, 10),
        ("train/a train/b check/a check/b", "a b", 20, 20),
        ("learn/a learn/b test/a test/b", "a b", 20, 20),
        ("PetImages/a PetImages/b", "a b", 18, 2),
        ("a b test", "a b", 18, 2),
        ("a b test/a test/b", "a b", 20, 20),
        ("a/train a/val a/test b/train b/test", "a b", 30, 20),
        ("a/x a/y b/z b/w", "a b", 36, 4),
        ("invalid valid", "invalid valid", 18, 2),
        ("bullet_train car owl pen test_tube", "bullet_train car owl pen test_tube", 45, 5),
    ] {
        let raw = read_with(laid_out(folders).path(), Data::default())
            .unwrap_or_else(|error| panic!("{folders}: {error}"));
        assert_eq!(raw.classes.join(" "), classes, "{folders}");
        assert_sizes(&raw, train, test, folders);
    }
}

#[test]
fn classes_are_read_from_the_names_of_files_unless_a_camera_gave_those() {
    let read = |patterns: &str| {
        let root = tempfile::tempdir().unwrap();
        for (index, pattern) in patterns.split('|').flat_map(|pattern| [pattern; 10]).enumerate() {
            write(
                root.path().join(pattern.replace('#', &index.to_string())),
                &encoded(&picture(index), ImageFormat::Png),
            );
        }
        read_with(root.path(), Data::default())
    };
    for (patterns, classes, train, test) in [
        ("train/cat.#.png|train/dog.#.png|test1/#.png", "cat dog", 20, None),
        ("train/train/cat.#.png|train/train/dog.#.png|test/Cat_#.png", "cat dog", 30, Some(10)),
        ("images/great_dane_#.png|images/Pug (#).png", "Pug great_dane", 20, None),
        ("#_cat.png|IMG_#-dog.png", "cat dog", 20, None),
    ] {
        let raw = read(patterns).unwrap();
        assert_eq!(
            (&raw.classes.join(" ")[..], raw.train.len() + raw.test.len()),
            (classes, train),
            "{patterns}"
        );
        assert!(test.is_none_or(|test| raw.test.len() == test));
    }
    assert_refused(read("IMG_#.png|DSC_#.png"), &["no class folders"]);
}

#[test]
fn a_layout_with_two_readings_is_refused_and_the_remedy_works() {
    for (folders, classes) in [
        ("one/a one/b two/a two/b", "one two"),
        ("test train", "test train"),
        ("test/a train/a", "test train"),
        ("control test", "control test"),
        ("car/saloon car/van train/diesel train/steam", "car train"),
        ("images/a images/b samples", "images samples"),
        ("train1/a train1/b train2/a train2/b", "train1 train2"),
    ] {
        let root = laid_out(folders);
        assert_refused(
            read_with(root.path(), Data::default()),
            &["point data.source", "data.layout=Classes"],
        );
        let raw = read_with(root.path(), Data { layout: FolderLayout::Classes, ..Data::default() }).unwrap();
        assert_eq!(raw.classes.join(" "), classes);
    }
    let root = laid_out("train/a train/b test/a test/owl test/pen");
    assert_refused(read_with(root.path(), Data::default()), &["only the test set", "owl, pen"]);
    std::os::unix::fs::symlink("..", root.path().join("train/a/up")).unwrap();
    assert_refused(read_with(root.path(), Data::default()), &["up", "loop"]);
}

#[test]
fn transparent_and_narrow_images_read_as_a_viewer_shows_them() {
    let inputs = |draw: &dyn Fn(usize, GrayImage) -> DynamicImage| {
        let root = drawn("a b", |index, picture| {
            let mut picture = picture.into_luma8();
            (*picture)[..2].copy_from_slice(&[0, 255]);
            draw(index, picture)
        });
        // Sorted, since their order follows from their contents.
        let raw = read_with(root.path(), Data::default())?;
        let mut images: Vec<&[u8]> =
            [&raw.train, &raw.test].iter().flat_map(|part| part.inputs.chunks(64)).collect();
        images.sort_unstable();
        Ok(images.concat())
    };
    let ink = |ink: u8| {
        move |_, picture: GrayImage| {
            ImageBuffer::from_fn(14, 14, |x, y| Rgba([ink, ink, ink, picture[(x, y)][0]])).into()
        }
    };
    let deep = |offset: fn(usize) -> u16| {
        move |index, picture: GrayImage| {
            ImageBuffer::from_fn(14, 14, |x, y| Luma([offset(index) + u16::from(picture[(x, y)][0])])).into()
        }
    };
    let light = inputs(&|_, picture| picture.into()).unwrap();
    let dark = inputs(&|_, mut picture| {
        image::imageops::invert(&mut picture);
        picture.into()
    });
    assert!(inputs(&ink(0)).unwrap() == dark.unwrap());
    assert!(inputs(&ink(255)).unwrap() == light);
    assert!(inputs(&deep(|_| 1_000)).unwrap() == light);
    assert!(inputs(&deep(|index| 3_000 * index as u16)).unwrap() == light);
    let dim_and_bright = inputs(&deep(|index| 255 * (index as u16 % 2))).unwrap();
    assert!(
        dim_and_bright
            .chunks(64)
            .all(|image| image.iter().all(|&value| value <= 128) || image.iter().all(|&value| value >= 127))
    );
    assert_refused(inputs(&|_, _| DynamicImage::new_rgba8(9, 9)), &["blank"]);
}

#[test]
fn a_wide_image_is_cropped_padded_or_stretched() {
    let wide = GrayImage::from_fn(8, 4, |x, _| Luma([if x < 2 { 200 } else { 100 }]));
    let first_column = |resize| {
        let (pixels, _) =
            decode(&encoded(&wide.clone().into(), ImageFormat::Png), Preparation { resize, ..plain(8) })
                .unwrap();
        pixels.into_iter().step_by(24).collect::<Vec<_>>()
    };
    assert_eq!(first_column(Resize::Crop), [100; 8]);
    assert_eq!(first_column(Resize::Pad), [0, 0, 200, 200, 200, 200, 0, 0]);
    assert_eq!(first_column(Resize::Stretch), [200; 8]);
}

#[test]
fn every_unreadable_file_is_named_and_skipping_is_as_if_they_were_not_there() {
    let (root, large) = (
        laid_out("a b"),
        DynamicImage::from(picture(0).resize_exact(64, 64, image::imageops::Triangle).to_rgb8()),
    );
    let clean = read_with(root.path(), Data::default()).unwrap();
    let jpeg = encoded(&large, ImageFormat::Jpeg);
    let mut files =
        vec![("empty.png".to_owned(), Vec::new()), ("phone.heic".to_owned(), b"\0\0\0\x18ftypheic".into())];
    files.push(("huge.pgm".to_owned(), b"P5 40000 40000 255 ".into()));
    // A thumbnail's end marker is not the file's.
    files.push((
        "thumbnail.jpg".to_owned(),
        [&jpeg[..2], b"\xff\xe2\0\x06\xff\xd8\xff\xd9", &jpeg[2..jpeg.len() - 99]].concat(),
    ));
    for ending in ["jpg", "png", "bmp", "gif", "tif", "webp", "ppm"] {
        let whole = encoded(&large, ImageFormat::from_extension(ending).unwrap());
        assert!(decode(&[&whole[..], b"more"].concat(), plain(4)).is_ok(), "{ending}");
        files.push((format!("cut.{ending}"), whole[..whole.len() * 3 / 4].into()));
    }
    files.iter().for_each(|(name, bytes)| write(root.path().join("a").join(name), bytes));
    std::os::unix::fs::symlink("nowhere", root.path().join("b/link.png")).unwrap();
    let mut words: Vec<&str> = files.iter().map(|(name, _)| &name[..]).collect();
    words.extend(["link.png", "convert it to PNG", "512 MiB", "data.skip_unreadable"]);
    assert_refused(read_with(root.path(), Data::default()), &words);
    assert!(read_with(root.path(), Data { skip_unreadable: true, ..Data::default() }).unwrap() == clean);
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn any_image_is_decoded_or_refused(bytes in prop_oneof![mangled(encoded(&picture(0), ImageFormat::Png)), mangled(encoded(&picture(0), ImageFormat::Jpeg))]) {
        if let Ok((pixels, _)) = decode(&bytes, plain(4)) {
            prop_assert_eq!(pixels.len(), 48);
        }
    }
}
