//! `.npz` files, and the subsets that any source can be cut to.

use esper_base::testing::{assert_close, mangled, outside, refusal, seeded};
use proptest::prelude::*;

use super::*;

#[test]
fn arrays_read_the_same_however_numpy_saved_them_or_are_refused_with_the_cause() {
    let Some(mut save) = outside::python("save_arrays.py", "numpy") else { return };
    let folder = tempfile::tempdir().unwrap();
    outside::succeed(save.arg(folder.path()));
    let load = |name: &str, settings: &[&str]| {
        let path = folder.path().join(format!("{name}.npz"));
        tests::load(&format!("source: Npz(path: {path:?}), {}", settings.join(", ")))
    };
    let [images, rows, floats, unsplit] =
        ["images", "rows", "floats", "unsplit"].map(|name| load(name, &[]).unwrap());
    assert_eq!((images.form, images.shape), (Form::Pixels, Shape { height: 6, width: 7, channels: 3 }));
    assert_eq!(
        (rows.form, rows.shape, unsplit.parts.iter().map(Examples::len).sum()),
        (Form::Features, Shape::vector(5), 60)
    );
    let grouped = load("grouped", &[]).unwrap();
    assert!(grouped.parts.iter().all(|part| part.len().is_multiple_of(4)));
    assert_eq!(load("wearers", &[r#"group: "wearer""#]).unwrap().hash(), grouped.hash());
    assert!(refusal(load("grouped", &[r#"group: "wearer""#])).contains("no array `wearer`"));
    assert_eq!(load("leaky", &[]).unwrap().outline().examples, 48);
    let offset = load("offset", &[]).unwrap();
    assert!(
        offset.columns[0].needs_float64 && offset.parts[0].floats().step_by(5).any(|value| value.abs() > 1.0)
    );
    assert!(
        rows.test_cells[..5]
            .iter()
            .copied()
            .eq(images.part(Part::Test).inputs[..5].iter().map(|&byte| f64::from(byte)))
    );
    for name in
        ["images-first", "images-fortran", "images-named", "images-medmnist", "rows-fortran", "rows-bytes"]
    {
        assert_eq!(
            load(name, &[]).unwrap().hash(),
            if name.starts_with("rows") { &rows } else { &images }.hash(),
            "{name}"
        );
    }
    // Of the test part, since other bytes put other images into validation.
    let moments = |data: &Dataset| {
        let tested = Dataset { parts: [(); 3].map(|()| data.parts[2].clone()), ..data.clone() };
        Vec::from_iter((0..3).flat_map(|channel| <[f32; 2]>::from(tested.moments(channel))))
    };
    assert_close(&moments(&floats), &moments(&images), 1e-5, "moments");
    let [bytes, floats] = ["images", "floats"].map(|name| load(name, &["size: 4"]).unwrap().parts[2].clone());
    assert_close(
        &bytes.inputs.iter().map(|&byte| f32::from(byte) / 255.0).collect::<Vec<_>>(),
        &floats.floats().collect::<Vec<_>>(),
        3e-3,
        "scaled",
    );

    for (name, expected) in [
        ("blank", "holds NaN"),
        ("prices", "a quantity, and not classes"),
        ("objects", "Python objects"),
        ("several", "which is not one class"),
        ("unseen", "only the test set has the class 3"),
        ("short", "x_test.npy has 12 examples, but y_test.npy has 2 labels"),
        ("unnamed", "it has a.npy, b.npy"),
        ("cut", "cut short"),
        ("damaged", "x_train.npy: "),
    ] {
        let message = refusal(load(name, &[]));
        assert!(message.contains(expected), "{name}: {message}");
    }
    assert!(refusal(load("rows", &["augment: true"])).contains("is for images and series"));
}

#[test]
fn classes_are_kept_in_the_order_given_and_size_scales_each_image() {
    let (whole, cut) =
        (tests::load("").unwrap(), tests::load(r#"classes: ["Bag", "Trouser"], size: 7"#).unwrap());
    let test = whole.part(Part::Test);
    let kept: Vec<usize> = (0..test.len()).filter(|&index| [8, 1].contains(&test.labels[index])).collect();
    assert!(
        kept.iter().map(|&index| u32::from(test.labels[index] == 1)).eq(cut
            .part(Part::Test)
            .labels
            .iter()
            .copied())
    );
    assert_eq!(
        (&cut.classes[..], cut.shape.sides(), cut.preparation.unwrap().size),
        (&["Bag", "Trouser"].map(String::from)[..], [7, 7], 7)
    );
    let original = image::GrayImage::from_raw(14, 14, test.inputs[kept[0] * 196..][..196].to_vec()).unwrap();
    let expected = image::imageops::resize(&original, 7, 7, image::imageops::FilterType::Triangle);
    assert!(expected.iter().zip(&cut.part(Part::Test).inputs).all(|(&a, &b)| a.abs_diff(b) <= 1));
    let misspelt = tests::load(r#"classes: ["Bag", "Trousers"]"#);
    assert!(refusal(misspelt).contains("did you mean `Trouser`"));
}

fn an_array() -> Vec<u8> {
    let header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3, 2), }\n";
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &[1; 24]].concat()
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn any_array_is_whole_or_a_refusal(bytes in mangled(an_array())) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut archive = zip::ZipWriter::new(file.as_file());
        archive.start_file("x.npy", zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &bytes).unwrap();
        archive.finish().unwrap();
        if let Ok((axes::Reading { shape, form, .. }, inputs)) = npz::read_inputs(file.path(), Axes::Auto, esper_base::memory::Budget::default()) {
            prop_assert!(!inputs.is_empty() && inputs.len().is_multiple_of(shape.len() * form.raw_bytes()));
        }
    }
}

#[test]
fn series_are_read_in_either_order_and_windows_that_overlap_stay_in_one_part() {
    let Some(mut save) = outside::python("save_series.py", "numpy") else { return };
    let folder = tempfile::tempdir().unwrap();
    outside::succeed(save.arg(folder.path()));
    let load = |name: &str, settings: &str| {
        tests::load(&format!(
            "source: Npz(path: {:?}), {settings}",
            folder.path().join(format!("{name}.npz"))
        ))
    };
    let [series, turned, wearers] =
        ["time-first", "channels-first", "wearers"].map(|name| load(name, "").unwrap());
    assert_eq!((series.form, series.shape), (Form::Series, Shape { height: 1, width: 48, channels: 3 }));
    assert_eq!(
        (series.axes, turned.axes, series.hash()),
        (Axes::TimeFirst, Axes::ChannelsFirst, turned.hash())
    );
    let scaled =
        Vec::from_iter(series.deviation.iter().zip([0.001, 50.0, 1.0]).map(|(own, unit)| own / unit));
    assert_close(&scaled, &[0.77, 0.3, 0.3], 0.03, "each channel's own deviation");

    // Four windows in a row are of one recording, and four recordings of one wearer.
    for (data, size) in [(&series, 4), (&wearers, 16)] {
        let rows = data.origins.iter().map(|origin| (origin.cells().1.parse::<usize>().unwrap() - 1) / size);
        assert_eq!(std::collections::BTreeSet::from_iter(rows).len() * size, data.origins.len());
        assert_eq!(data.validation_groups * size, data.part(Part::Validation).len());
    }
    // Of each recording's three training windows, only the last shares steps with its test window.
    assert_eq!(load("split-in-time", "").unwrap().outline().examples, 120);
    assert_eq!(load("two-recordings", "").unwrap().parts.iter().map(Examples::len).sum::<usize>(), 80);

    let form = |name: &str, axes: &str| {
        load(name, &format!("axes: {axes}")).map(|data| (data.form, data.shape.width))
    };
    assert_eq!(form("one-channel", "Auto").unwrap().0, Form::Features);
    assert_eq!(form("one-channel", "TimeFirst").unwrap(), (Form::Series, 48));
    assert_eq!(form("short", "ChannelsFirst").unwrap(), (Form::Series, 3));
    assert_eq!(form("time-first", "Image").unwrap(), (Form::FloatPixels, 3));
    for (settings, expected) in [
        ("size: 8", "data.size is for images"),
        ("augment: true, shift: 48", "from 0 to 47"),
        ("axes: Image, augment: true, shift: 5", "from 0 to 4"),
        ("axes: Image, augment: true, jitter: 0.1", "data.jitter is for series"),
    ] {
        assert!(refusal(load("time-first", settings)).contains(expected), "{settings}");
    }
}
