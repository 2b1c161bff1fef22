use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use esper_base::memory::Budget;
use esper_base::random::Key;
use esper_base::testing::{self, mangled, seeded};
use esper_base::{Error, Stop};
use flate2::write::GzEncoder;
use proptest::prelude::*;

use super::*;
use crate::download::{Remote, fetch};

/// Hands `work` a reader with these `settings`. Text comes in examples of 8 bytes.
pub(crate) fn with_reader<T>(settings: &Data, work: impl FnOnce(&Reader) -> T) -> T {
    let (store, stop) = (&Store { download: false, ..Store::default() }, &Stop::default());
    let (encoding, budget) = (Encoding::Fitted, Budget::default());
    work(&Reader {
        settings,
        context: Some(8),
        encoding,
        expects_images: false,
        side_for: None,
        seen: &[],
        store,
        budget,
        stop,
    })
}

/// The data set that these `fields` of a scene's `data` describe.
pub(crate) fn load(fields: &str) -> Result<Dataset> {
    let options = ron::Options::default().with_default_extension(ron::extensions::Extensions::IMPLICIT_SOME);
    with_reader(&options.from_str(&format!("({fields})")).unwrap(), |reader| reader.load())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn write(path: impl AsRef<Path>, bytes: &[u8]) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    assert!(
        matches!(&result, Err(Error::Input(message)) if words.iter().all(|word| message.contains(word))),
        "{:?}",
        result.map(drop)
    );
}

#[test]
fn the_parts_are_disjoint_and_training_sets_the_scale() {
    let (raw, data) = (demo::read().unwrap(), load("").unwrap());
    assert_eq!(data.parts.each_ref().map(Examples::len), [4_500, 500, 1_000]);
    assert_eq!(
        [&data.part(Part::Validation).inputs[..], &data.part(Part::Train).inputs].concat(),
        raw.train.inputs
    );
    assert_eq!(raw.train.labels[..5], [9, 0, 0, 3, 0]);
    let (slope, intercept) = data.standardisation()[0];
    let values =
        || data.part(Part::Train).inputs.iter().map(|&byte| f64::from(slope * f32::from(byte) + intercept));
    let count = values().count() as f64;
    assert!(
        (values().sum::<f64>() / count).abs() < 1e-5
            && (values().map(|value| value * value).sum::<f64>() / count - 1.0).abs() < 1e-5
    );
}

#[test]
fn each_pass_is_shuffled_anew_and_has_every_example_and_crop() {
    let data = Data { augment: true, ..Data::default() };
    let mut batches = Batches::new(Key::of_run(1), (&[0; 1_600], Form::Pixels), &data, None);
    let [first, second] = [(); 2].map(|()| batches.take(1_600));
    let mut seen: Vec<u32> = first.iter().map(|pick| pick.index).collect();
    assert!(!seen.is_sorted() && first != second);
    seen.sort_unstable();
    assert_eq!(seen, (0..1_600).collect::<Vec<_>>());
    let crops: std::collections::BTreeSet<_> = first.iter().map(|pick| (pick.shift, pick.flip)).collect();
    assert_eq!(crops.len(), 9 * 9 * 2);
}

/// Two images, in CIFAR-10's planes, and their labels.
fn cifar_images(file: u8) -> (Vec<u8>, [u8; 2]) {
    (demo::read().unwrap().test.inputs[usize::from(file) * 6_144..][..6_144].to_vec(), [file, 9])
}

fn cifar_binary(file: u8) -> Vec<u8> {
    let (pixels, labels) = cifar_images(file);
    [&labels[..1], &pixels[..3_072], &labels[1..], &pixels[3_072..]].concat()
}

/// As Python 2 wrote the real ones.
fn cifar_pickle(file: u8) -> Vec<u8> {
    let (pixels, [first, second]) = cifar_images(file);
    let array = b"cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nq\x04K\x00\x85U\x01b\x87Rq\x05(K\x01K\x02M\x00\x0c\x86\
        cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x18\x00\x00";
    [b"\x80\x02}q\x01(U\x06labels](K", &[first, b'K', second][..], b"eU\x04data", array, &pixels, b"tbu."]
        .concat()
}

#[test]
fn a_pickle_that_names_one_long_text_as_every_key_is_refused_without_decoding_it_each_time() {
    let text = [
        &b"c_codecs\nencode\nX"[..],
        &(1_u32 << 24).to_le_bytes(),
        &vec![b'a'; 1 << 24],
        b"U\x06latin1\x86Rq\x01",
    ];
    let pickle = [&b"}("[..], &text.concat(), b"N", &b"h\x01N".repeat(400_000), b"u."].concat();
    assert!(cifar::parse(&pickle, false, 2).is_err());
}

fn cifar_names() -> impl Iterator<Item = (u8, String)> {
    (0..6).map(|file| {
        (file, if file == 5 { "test_batch".to_owned() } else { format!("data_batch_{}", file + 1) })
    })
}

fn read_cifar(given: &Path) -> Result<Raw> {
    cifar::read_at(&cifar::locate(given).unwrap(), 2, &Stop::default())
}

#[test]
fn cifar_is_the_same_in_either_edition_packed_or_not() {
    let root = tempfile::tempdir().unwrap();
    let mut reads = Vec::new();
    for (edition, folder, ending, content) in
        [("binary", "bin", ".bin", cifar_binary as fn(u8) -> Vec<u8>), ("python", "py", "", cifar_pickle)]
    {
        let (parent, name) = (root.path().join(edition), format!("cifar-10-batches-{folder}"));
        cifar_names().for_each(|(file, stem)| write(parent.join(&name).join(stem + ending), &content(file)));
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_dir_all(&name, parent.join(&name)).unwrap();
        let archive = root.path().join(format!("packed-{edition}/cifar-10-{edition}.tar.gz"));
        write(&archive, &gzip(&tar.into_inner().unwrap()));
        reads.extend(
            [&parent, &parent.join(&name), &archive, archive.parent().unwrap()]
                .map(|given| read_cifar(given).unwrap()),
        );
        let bytes = fs::read(&archive).unwrap();
        write(&archive, &bytes[..bytes.len() - 5]);
        assert_refused(read_cifar(&archive), &[".tar.gz", "download it again"]);
    }
    assert!(reads.iter().all(|read| *read == reads[0]));
    let (planes, Raw { train, test, .. }) = (cifar_images(5).0, &reads[0]);
    assert_eq!((train.len(), &test.labels[..]), (10, &[5, 9][..]));
    assert_eq!(test.inputs[3 * 100..][..3], [planes[100], planes[1_124], planes[2_148]]);
}

#[test]
fn cifar_is_the_same_however_python_3_pickled_it() {
    let Some(mut repickle) = testing::outside::python("repickle_cifar.py", "numpy") else { return };
    let root = tempfile::tempdir().unwrap();
    write(root.path().join("batch.bin"), &cifar_binary(3));
    testing::outside::succeed(repickle.arg(root.path()));
    let (expected, files) = (
        cifar::parse(&cifar_binary(3), true, 2),
        files::Contents::of(&root.path().join("same")).unwrap().files,
    );
    assert_eq!(files.len(), 80);
    for file in files {
        assert!(cifar::parse(&fs::read(&file).unwrap(), false, 2) == expected, "{file:?}");
    }
    assert!(cifar::parse(&fs::read(root.path().join("colours-last")).unwrap(), false, 2).is_err());
}

#[test]
fn damaged_cifar_is_named_with_its_cause_and_remedy() {
    let root = tempfile::tempdir().unwrap();
    cifar_names().for_each(|(file, stem)| write(root.path().join(stem + ".bin"), &cifar_binary(file)));
    let victim = root.path().join("data_batch_3.bin");
    write(&victim, &cifar_binary(2)[..3_073]);
    assert_refused(read_cifar(root.path()), &["data_batch_3.bin", "truncated", "download it again"]);
    write(&victim, &cifar_binary(10));
    assert_refused(read_cifar(root.path()), &["data_batch_3.bin", "label 10"]);
    fs::remove_file(&victim).unwrap();
    assert_refused(read_cifar(root.path()), &["data_batch_3 is missing"]);
    write(root.path().join("data_batch_3"), b"cos\nsystem\n(S'echo'\ntR.");
    assert_refused(read_cifar(root.path()), &["not a pickled CIFAR-10 batch"]);
}

fn idx_file(sizes: &[u32], values: &[u8]) -> Vec<u8> {
    [0, 0, 8, sizes.len() as u8]
        .into_iter()
        .chain(sizes.iter().flat_map(|size| size.to_be_bytes()))
        .chain(values.iter().copied())
        .collect()
}

fn read_idx(folder: &Path) -> Result<Raw> {
    idx::read(folder, Budget::default())
}

#[test]
fn emnist_is_turned_upright() {
    let root = tempfile::tempdir().unwrap();
    for split in ["train", "test"] {
        let file = |what| root.path().join(format!("emnist-letters-{split}-{what}-ubyte.gz"));
        write(file("images-idx3"), &gzip(&idx_file(&[1, 2, 3], &[1, 2, 3, 4, 5, 6])));
        write(file("labels-idx1"), &gzip(&idx_file(&[1], &[1])));
    }
    let raw = read_idx(root.path()).unwrap();
    assert_eq!(
        (raw.shape.height, &raw.train.inputs[..], &raw.test),
        (3, &[1, 4, 2, 5, 3, 6][..], &raw.train)
    );
}

#[test]
fn idx_is_the_same_gzipped_or_not_under_either_name() {
    let pixels = demo::read().unwrap().test.inputs;
    let files = |count: u32| {
        [
            ("images", 3, idx_file(&[count, 14, 14], &pixels[..196 * count as usize])),
            ("labels", 1, idx_file(&[count], &[3, 1, 7, 1, 3][..count as usize])),
        ]
    };
    let reads = [("-", ""), (".", ""), ("-", ".gz")].map(|(joint, ending)| {
        let root = tempfile::tempdir().unwrap();
        for (split, count) in [("train", 5), ("t10k", 2)] {
            for (what, rank, bytes) in files(count) {
                write(
                    root.path().join(format!("{split}-{what}{joint}idx{rank}-ubyte{ending}")),
                    &if ending.is_empty() { bytes } else { gzip(&bytes) },
                );
            }
        }
        (read_idx(root.path()).unwrap(), root)
    });
    assert!(reads.iter().all(|(read, _)| *read == reads[0].0));
    let (read, root) = &reads[0];
    assert_eq!(
        (&read.classes[..], &read.test.labels[..], &read.test.inputs[..]),
        (&["1", "3", "7"].map(String::from)[..], &[1, 0][..], &pixels[..392])
    );
    let labels = root.path().join("t10k-labels-idx1-ubyte");
    for (bytes, cause) in [
        (idx_file(&[2], &[1]), "truncated"),
        (idx_file(&[2], &[1, 2]), "label 2 is out of range"),
        (idx_file(&[1], &[1]), "2 images"),
    ] {
        write(&labels, &bytes);
        assert_refused(read_idx(root.path()), &[cause]);
    }
}

/// Answers one request on loopback with each of `responses`.
fn serve(responses: impl FnOnce(&str) -> Vec<Vec<u8>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap());
    let responses = responses(&url);
    std::thread::spawn(move || {
        for (response, mut stream) in responses.iter().zip(listener.incoming().flatten()) {
            let _ = stream.read(&mut [0; 4_096]).and_then(|_| stream.write_all(response));
        }
    });
    url
}

#[test]
fn a_download_appears_whole_and_checked_or_not_at_all() {
    let body = cifar_binary(0);
    let ok = |sent: &[u8]| {
        [
            format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                .as_bytes(),
            sent,
        ]
        .concat()
    };
    let redirect = |url: &str| {
        format!("HTTP/1.1 302 Found\r\nConnection: close\r\nContent-Length: 0\r\nLocation: {url}2\r\n\r\n")
            .into_bytes()
    };
    let url = serve(|url| {
        vec![
            ok(&body[..100]),
            ok(&cifar_binary(1)),
            b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n".to_vec(),
            redirect(url),
            ok(&body),
        ]
    });
    let (root, remote) = (
        tempfile::tempdir().unwrap(),
        Remote { url, bytes: body.len(), sha256: hex::encode(Sha256::digest(&body)) },
    );
    let path = root.path().join("new/data.tar.gz");
    for cause in ["cannot download", "checksum is wrong", "404"] {
        let message = fetch(&remote, &path, &Stop::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1, "only the lock may remain");
    }
    fetch(&remote, &path, &Stop::default()).unwrap();
    assert_eq!(fs::read(path).unwrap(), body);
}

const PROSE: &str = include_str!("../LICENSE");

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let root = tempfile::tempdir().unwrap();
    let read = |name: &str| text::read(&root.path().join(name), 8, Budget::default(), &Stop::default());
    let marked = format!("\u{feff}{PROSE}");
    let files: [(&str, Vec<u8>); 10] = [
        ("plain", PROSE.into()),
        ("marked", marked.clone().into()),
        ("wide", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("zipped", gzip(marked.as_bytes())),
        ("download/a.txt", PROSE[..100].into()),
        ("download/more/b.TXT", format!("\u{feff}{}", &PROSE[100..]).into()),
        ("download/README.md", "not part of it".into()),
        ("download/._a.txt", vec![0; 9]),
        ("bare/chapter", PROSE.into()),
        ("bare/chapter.dat", vec![0; 9]),
    ];
    files.iter().for_each(|(name, bytes)| write(root.path().join(name), bytes));
    for name in ["marked", "wide", "zipped", "download", "bare"] {
        assert!(read(name).unwrap() == read("plain").unwrap(), "{name}");
    }
    write(root.path().join("short"), b"too little");
    write(root.path().join("cut"), &gzip(PROSE.as_bytes())[..200]);
    assert_refused(read("short"), &["short", "10 bytes", "at least 36"]);
    assert_refused(read("cut"), &["cut", "cannot read"]);
    assert_refused(read("bare/chapter.dat"), &["chapter.dat", "not text"]);
    assert_refused(read("missing"), &["missing", "No such file"]);
}

#[test]
fn no_byte_of_text_is_in_two_parts_and_each_target_is_the_next_byte() {
    let data = load(r#"source: Text(path: "LICENSE"), validation: 21"#).unwrap();
    let mut windows = Vec::new();
    for part in [Part::Train, Part::Validation, Part::Test] {
        for (index, inputs) in data.part(part).inputs.chunks(8).enumerate() {
            let targets: Vec<u8> = data.targets(part, index).map(|target| target as u8).collect();
            assert_eq!(inputs[1..], targets[..7]);
            windows.push([&inputs[..1], &targets].concat());
        }
    }
    let mut expected: Vec<_> = PROSE.as_bytes().chunks_exact(9).collect();
    windows.sort();
    expected.sort();
    assert_eq!(windows, expected);
    assert_eq!(data.part(Part::Test).len(), expected.len() / 10);
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn any_text_file_is_decoded_within_its_room_or_refused(bytes in prop_oneof![mangled(gzip(PROSE.as_bytes())), mangled(b"\xff\xfea\0b\0".to_vec())]) {
        if let Ok(Some(text)) = text::decode(&bytes[..], 2_000) {
            // UTF-16 can grow by half as UTF-8.
            prop_assert!(text.len() <= 3_000);
        }
    }

    #[test]
    fn any_cifar_file_is_two_images_or_a_refusal(bytes in prop_oneof![mangled(cifar_pickle(0)), mangled(cifar_binary(0))], binary: bool) {
        if let Ok(batch) = cifar::parse(&bytes, binary, 2) {
            prop_assert!(batch.inputs.len() == 6_144 && batch.len() == 2 && batch.labels.iter().all(|&label| label < 10));
        }
    }

    #[test]
    fn any_idx_file_is_whole_or_a_refusal(bytes in prop_oneof![mangled(idx_file(&[2, 3, 3], &[7; 18])), mangled(gzip(&idx_file(&[2, 3, 3], &[7; 18])))]) {
        let labels = idx::parse(&idx_file(&[2], &[0, 1])[..], 1e9).unwrap();
        if let Ok((shape, examples)) = idx::parse(&bytes[..], 1e9).and_then(|images| idx::pair(images, labels)) {
            prop_assert_eq!(examples.inputs.len(), 2 * shape.len());
        }
    }
}
