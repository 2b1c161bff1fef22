//! Drawing a task's scene from a `variety`.

use std::collections::BTreeSet;
use std::path::Path;

use esper_base::random::{Key, Purpose, Stream};
use esper_base::{Error, Result, refuse};
use rand::RngExt;

use super::Scene;
use super::slots::default_slots;
use super::variety::{SCENES, Variety, is_within};

/// The draws after which a value counts as one that no task can have.
const DRAWS_PER_VALUE: usize = 200;
/// The draws after which a variety counts as having no task.
const DRAWS_PER_TASK: usize = 10_000;

/// One task of a variety.
#[derive(Debug, Clone)]
pub(crate) struct Variant {
    pub scene: Scene,
    /// Each key that had a choice, and its value. That of `scenes` is the scene's place in each list, from 1.
    pub settings: Vec<(String, String)>,
}

impl Variant {
    pub fn settings_as_json(&self) -> serde_json::Map<String, serde_json::Value> {
        self.settings.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect()
    }

    pub fn label(&self) -> String {
        self.settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }
}

/// An item of one of a variety's lists.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    /// The listed scenes that lead to the variety.
    route: Vec<usize>,
    /// The index of the list's key; `None` for its scenes.
    key: Option<usize>,
    index: usize,
}

/// One draw under way.
struct Drawing<'a> {
    stream: &'a mut Stream,
    forced: Option<&'a Item>,
    route: Vec<usize>,
    picked: Vec<Item>,
    settings: Vec<(String, String)>,
}

impl<'a> Drawing<'a> {
    fn new(stream: &'a mut Stream, forced: Option<&'a Item>) -> Self {
        Self { stream, forced, route: Vec::new(), picked: Vec::new(), settings: Vec::new() }
    }

    fn pick(&mut self, route: &[usize], key: Option<usize>, count: usize) -> usize {
        let index = match self.forced {
            Some(item) if item.route == route && item.key == key => item.index,
            Some(item)
                if key.is_none() && item.route.len() > route.len() && item.route.starts_with(route) =>
            {
                item.route[route.len()]
            }
            _ => self.stream.random_range(0..count),
        };
        self.picked.push(Item { route: route.to_vec(), key, index });
        index
    }

    /// One of `scene`'s scenes, or else itself, with one value for each of its keys.
    fn within(&mut self, scene: &Scene) -> Result<Scene> {
        let (variety, route) = (&scene.variety, self.route.clone());
        let listed: Vec<&Scene> = variety.whole_scenes().collect();
        let mut task = if listed.is_empty() {
            let mut task = Scene { variety: Variety::default(), ..scene.clone() };
            // A stored scene spells out its slots, so the default ones stand for none.
            task.slots_written.0 = task.slots != default_slots();
            task
        } else {
            let index = self.pick(&route, None, listed.len());
            self.route.push(index);
            self.within(listed[index])?
        };
        for (index, (key, values)) in variety.keys.iter().enumerate() {
            let value = values[self.pick(&route, Some(index), values.len())].text_for(key);
            task.set_varied(key, &value, variety.folder.as_deref().unwrap_or(Path::new("")))?;
            self.settings.retain(|(earlier, _)| !is_within(earlier, key));
            let lines = value.lines().filter(|line| !line.trim_start().starts_with("//"));
            let on_one_line = || lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
            self.settings.extend((values.len() > 1).then(|| (key.clone(), on_one_line())));
        }
        Ok(task)
    }

    fn variant(&mut self, run: &Scene) -> Result<Variant> {
        let scene = Scene {
            seed: self.stream.random(),
            rounds: 1,
            envs: run.group_size(),
            envs_per_task: None,
            controller: run.controller.clone(),
            ppo: run.ppo.clone(),
            engine: run.engine.clone(),
            telemetry: run.telemetry.clone(),
            ..self.within(run)?
        };
        let listed = (!self.route.is_empty()).then(|| (SCENES.to_owned(), numbered(&self.route)));
        Ok(Variant { scene, settings: listed.into_iter().chain(self.settings.clone()).collect() })
    }
}

fn numbered(route: &[usize]) -> String {
    route.iter().map(|index| (index + 1).to_string()).collect::<Vec<_>>().join(".")
}

/// Every item of `variety` and of those within it, with what an error calls it.
fn items(variety: &Variety, route: &[usize]) -> Vec<(Item, String)> {
    let mut found = Vec::new();
    for (index, scene) in variety.whole_scenes().enumerate() {
        let inner = [route, &[index]].concat();
        found.push((Item { route: route.to_vec(), key: None, index }, format!("scene {}", numbered(&inner))));
        found.extend(items(&scene.variety, &inner));
    }
    let place = if route.is_empty() { String::new() } else { format!(" in scene {}", numbered(route)) };
    for (at, (key, values)) in variety.keys.iter().enumerate() {
        found.extend(values.iter().enumerate().map(|(index, value)| {
            (
                Item { route: route.to_vec(), key: Some(at), index },
                format!("{key}={}{place}", value.text_for(key)),
            )
        }));
    }
    found
}

impl Scene {
    /// The first of some draws that `accept` takes, and its items. Fails with the first refusal.
    fn first_accepted<T>(
        &self,
        stream: &mut Stream,
        forced: Option<&Item>,
        accept: &mut impl FnMut(Variant) -> Result<T>,
    ) -> Result<(T, Vec<Item>)> {
        let mut refusal = None;
        for _ in 0..forced.map_or(DRAWS_PER_TASK, |_| DRAWS_PER_VALUE) {
            let mut drawing = Drawing::new(stream, forced);
            match drawing.variant(self).and_then(&mut *accept) {
                Err(Error::Input(cause)) => refusal = refusal.or(Some(cause)),
                result => return result.map(|accepted| (accepted, drawing.picked)),
            }
        }
        Err(Error::Input(refusal.unwrap_or_default()))
    }

    /// The task that `key` names. Values that `accept` refuses as bad input do not go together, and are drawn again.
    pub(crate) fn draw<T>(&self, key: Key, mut accept: impl FnMut(Variant) -> Result<T>) -> Result<T> {
        match self.first_accepted(&mut key.stream(Purpose::Tasks), None, &mut accept) {
            Err(Error::Input(cause)) => refuse!("variety: no task can run: {cause}"),
            result => result.map(|(accepted, _)| accepted),
        }
    }

    /// Accepted tasks that between them have every listed value and scene, whatever the seed. One that no
    /// task can have is refused.
    pub(crate) fn survey<T>(&self, mut accept: impl FnMut(Variant) -> Result<T>) -> Result<Vec<T>> {
        let (mut stream, mut covered, mut tasks) =
            (Key::default().stream(Purpose::Tasks), BTreeSet::new(), Vec::new());
        for (item, name) in items(&self.variety, &[]) {
            if covered.contains(&item) {
                continue;
            }
            match self.first_accepted(&mut stream, Some(&item), &mut accept) {
                Err(Error::Input(cause)) => refuse!("variety: no task with {name} can run: {cause}"),
                result => result.map(|(task, picked)| {
                    tasks.push(task);
                    covered.extend(picked);
                })?,
            }
        }
        Ok(tasks)
    }
}
