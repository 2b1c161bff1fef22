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
    assert!(refusal(load("rows", &["augment: true"])).contains("are for images"));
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
        if let Ok((shape, form, inputs)) = npz::read_inputs(file.path(), esper_base::memory::Budget::default()) {
            prop_assert!(!inputs.is_empty() && inputs.len().is_multiple_of(shape.len() * form.raw_bytes()));
        }
    }
}
