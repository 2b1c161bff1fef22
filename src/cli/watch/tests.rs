use ratatui::crossterm::event::KeyCode::{self, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right};

use super::*;
use crate::sweep::Sweep;
use crate::task::Options;
use crate::testing::scene;

fn picture(screen: &mut Screen, width: u16, height: u16) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    screen.draw(buffer.area, &mut buffer);
    as_text(&buffer)
}

/// Two runs of 30 environments and 9 slots, of which only the first has been done.
fn half_a_sweep() -> tempfile::TempDir {
    let slots: Vec<_> = (0..9).map(|slot| format!(r#"(name: "s{slot}", block: {})"#, slot / 3)).collect();
    let slots = format!("slots=[{}]", slots.join(", "));
    let scene = scene(&["rounds=2", "envs=30", "epochs=6", "controller=Random", &slots]);
    let (folder, options) = (tempfile::tempdir().unwrap(), Options::default());
    let plan = |seeds: &[u64]| Sweep::plan(&scene, &options, &[], seeds, folder.path()).unwrap();
    assert_eq!(plan(&[1]).run_here(&options, &|path| Ok(path.to_owned()), &|_, _| ()).unwrap(), 0);
    plan(&[1, 2]).claim().unwrap();
    folder
}

#[test]
fn keys_reach_every_run_environment_and_slot_at_any_size() {
    let folder = half_a_sweep();
    let mut screen = Screen::open(folder.path()).unwrap();
    let steps: [(&[KeyCode], &str); 11] = [
        (&[], "1/2 runs"),
        (&[Down, Enter, Esc], "waiting     0/2"),
        (&[Home, Enter], "Environments (1-7 of 30) in round 2, epoch 6; slots (1-3 of 9)"),
        (&[PageDown, Right], "(2-8 of 30) in round 2, epoch 6; slots (2-4 of 9)"),
        (&[Right; 20], "s6                     s7                     s8"),
        (&[End, Down], "(24-30 of 30)"),
        (&[Enter, Right], "Environment 29 in round 2"),
        (&[Left, End, PageUp], "Environment 28 in round 2"),
        (&[Esc], "(24-30 of 30)"),
        (&[KeyCode::Char(' ')], "PAUSED"),
        (&[Esc], "finished    2/2"),
    ];
    for (keys, expected) in steps {
        keys.iter().for_each(|&key| screen.press(key));
        let shown = picture(&mut screen, 80, 24);
        assert!(shown.contains(expected), "{keys:?}:\n{shown}");
    }
    [Enter, Enter].into_iter().for_each(|key| screen.press(key));
    let [whole, short] = [40, 18].map(|height| picture(&mut screen, 80, height));
    let seeds =
        |shown: &str| shown.lines().filter(|line| line.starts_with('s') && !line.contains("empty")).count();
    assert!(
        short.contains("Slots (1-5 of 9)") && seeds(&whole) > 1 && seeds(&short) == seeds(&whole),
        "{short}"
    );
    [Esc, Esc].into_iter().for_each(|key| screen.press(key));
    for keys in [&[][..], &[Enter], &[End, Enter]] {
        keys.iter().for_each(|&key| screen.press(key));
        for (width, height) in [0, 1, 2, 9, 47, 300]
            .into_iter()
            .flat_map(|width| [0, 1, 3, 4, 11, 90].map(|height| (width, height)))
        {
            if width > 0 {
                assert_eq!(picture(&mut screen, width, height).lines().count(), usize::from(height));
            } else {
                screen.draw(Rect::new(0, 0, 0, height), &mut Buffer::empty(Rect::new(0, 0, 0, height)));
            }
        }
    }
}

#[test]
fn a_pause_holds_the_picture_and_a_folder_that_cannot_be_read_leaves_the_last_one() {
    let folder = half_a_sweep();
    let (run, moved) = (folder.path().join("seed=1"), folder.path().join("moved"));
    let mut screen = Screen::open(&run).unwrap();
    let mut after = |key: Option<KeyCode>| {
        key.into_iter().for_each(|key| screen.press(key));
        screen.refresh();
        picture(&mut screen, 200, 24)
    };
    std::fs::rename(&run, &moved).unwrap();
    assert!(!after(Some(KeyCode::Char(' '))).contains("summary.json"));
    let shown = after(Some(KeyCode::Char(' ')));
    assert!(shown.contains("2/2 rounds") && shown.contains("summary.json"), "{shown}");
    std::fs::rename(&moved, &run).unwrap();
    assert!(!after(None).contains("summary.json"));
}
