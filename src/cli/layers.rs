//! `check --layers`: a host's layers, its groups of channels, its places for slots, and what each seed would add.

use esper_base::notes::printable;
use esper_network::{Blueprint, Catalog, Group, Layer, Layout, SeedKey, Size};
use serde_json::{Value, json};

use crate::lifecycle::Blend;
use crate::table::Table;

/// Each blueprint on offer, with what it adds or takes in each slot where it can grow.
fn seeds(catalog: &Catalog) -> Vec<(&'static str, Vec<Option<[isize; 2]>>)> {
    let layout = Layout::new(catalog.clone().into());
    let of_blueprint = |&blueprint: &Blueprint| {
        let in_slot = |slot| {
            let Size { parameters, multiply_adds, .. } =
                layout.change_by(SeedKey::new(slot, blueprint, Blend::Add))?;
            Some(
                [parameters, multiply_adds]
                    .map(|size| if blueprint.narrows() { -(size as isize) } else { size as isize }),
            )
        };
        (blueprint.name(), (0..catalog.slots.len()).map(in_slot).collect())
    };
    catalog.menu.offered.iter().map(of_blueprint).collect()
}

/// Each group of channels, with the layer that starts it and the slots that can resize it.
fn groups(catalog: &Catalog) -> impl Iterator<Item = (&Group, &str, Vec<&str>)> {
    catalog.template.groups.iter().enumerate().map(|(index, group)| {
        let slots = (0..catalog.slots.len()).filter(|&slot| catalog.group_at(slot) == Some(index));
        let layer = catalog.host.node(group.origin).map_or("Input", |node| &node.name);
        (group, layer, slots.map(|slot| &catalog.slots[slot][..]).collect())
    })
}

fn groups_table(catalog: &Catalog) -> Table {
    let row = |(group, layer, slots): (&Group, &str, Vec<&str>)| {
        let change =
            group.fixed.map_or(format!("in steps of {}", group.step()), |why| format!("no, as {why}"));
        vec![group.origin.to_string(), layer.to_owned(), group.channels.to_string(), change, slots.join(", ")]
    };
    Table {
        header: ["#", "Group that starts at", "Channels", "Can change", "Slots"].map(String::from).into(),
        rows: groups(catalog).map(row).collect(),
        notes: vec![
            "A group's channels change together. With slots=Everywhere, each that can has a slot.".to_owned(),
        ],
    }
}

pub(super) fn as_json(catalog: &Catalog) -> Value {
    let sizes = |[parameters, multiply_adds]: [isize; 2]| json!({"parameters": parameters, "multiply_adds": multiply_adds});
    let blueprints = seeds(catalog)
        .into_iter()
        .map(|(name, own)| (name.to_owned(), own.into_iter().map(|own| own.map(sizes)).collect()));
    let group = |(group, layer, slots): (&Group, &str, Vec<&str>)| json!({"layer": layer, "channels": group.channels, "step": group.step(), "fixed": group.fixed, "slots": slots});
    let Size { parameters, multiply_adds, activations } = catalog.exported(Size::of(&catalog.host));
    json!({
        "format": 1,
        "parameters": parameters,
        "multiply_adds": multiply_adds,
        "activations": activations,
        "host": *catalog.host,
        "groups": groups(catalog).map(group).collect::<Value>(),
        "slots": catalog.slots,
        "blueprints": Value::Object(blueprints.collect()),
    })
}

pub(super) fn as_text(catalog: &Catalog) -> String {
    let mut text = format!("{}\n\n{}", layers(catalog), groups_table(catalog));
    if !catalog.slots.is_empty() {
        let sizes = |own: &Option<[isize; 2]>| {
            own.map_or("does not fit".to_owned(), |[parameters, multiply_adds]| {
                format!("{parameters} / {multiply_adds}")
            })
        };
        let mut notes = vec!["The parameters / multiply-adds that a seed adds in each slot.".to_owned()];
        notes.extend(catalog.menu.offered.iter().any(|blueprint| blueprint.widens()).then(|| {
            "Seeds that widen successive layers add more, for the weights between them.".to_owned()
        }));
        let table = Table {
            header: ["Blueprint".to_owned()].into_iter().chain(catalog.slots.iter().cloned()).collect(),
            rows: seeds(catalog)
                .into_iter()
                .map(|(name, graphs)| [name.to_owned()].into_iter().chain(graphs.iter().map(sizes)).collect())
                .collect(),
            notes,
        };
        text += &format!("\n\n{table}");
    }
    printable(&text)
}

fn layers(catalog @ Catalog { host, slots, .. }: &Catalog) -> Table {
    let count = |count: usize| if count == 0 { String::new() } else { count.to_string() };
    let places = |value: usize| {
        let here = host.places.iter().filter(|place| place.after == value);
        let described = here.map(|place| {
            let name = place.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            format!("block {}{}{name}", place.block, if place.before_pool { ", before_pool" } else { "" })
        });
        described.collect::<Vec<_>>().join("; ")
    };
    let blank = String::new;
    let mut rows = vec![vec![
        "0".to_owned(),
        "Input".to_owned(),
        blank(),
        blank(),
        host.input.to_string(),
        blank(),
        blank(),
        places(0),
    ]];
    for (value, node) in (1..).zip(&host.nodes) {
        let name = if let Layer::Slot { index } = node.layer { &slots[index] } else { &node.name };
        let reads: Vec<String> = node.inputs.iter().map(usize::to_string).collect();
        rows.push(vec![
            value.to_string(),
            node.layer.to_string(),
            name.clone(),
            reads.join(", "),
            node.shape.to_string(),
            count(node.parameters.len()),
            count(node.multiply_adds),
            places(value),
        ]);
    }
    let header = ["#", "Layer", "Name", "Reads", "Output", "Parameters", "Multiply-adds", "Place for slots"];
    let Size { parameters, multiply_adds, activations } = catalog.exported(Size::of(host));
    let total = format!(
        "{parameters} parameters and {multiply_adds} multiply-adds an example, with at most {activations} activations at once. \
        Shapes are height x width x channels."
    );
    Table { header: header.map(String::from).into(), rows, notes: vec![total] }
}
