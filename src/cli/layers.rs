//! `check --layers`: a host's layers, its places for slots, and what each seed would add.

use esper_base::notes::printable;
use esper_network::{Catalog, Graph, SeedKey};
use serde_json::{Value, json};

use crate::lifecycle::Blend;
use crate::table::Table;

/// Each blueprint on offer, with its graph in each slot that it fits.
fn seeds(catalog: &Catalog) -> impl Iterator<Item = (&str, Vec<Option<&Graph>>)> {
    catalog.menu.offered.iter().map(|&blueprint| {
        let in_slot = |slot| {
            catalog.fits(slot, blueprint).then(|| catalog.seed(SeedKey::new(slot, blueprint, Blend::Add)))
        };
        (blueprint.name(), (0..catalog.slots.len()).map(in_slot).collect())
    })
}

pub(super) fn as_json(catalog: &Catalog) -> Value {
    let sizes =
        |graph: &Graph| json!({"parameters": graph.parameters(), "multiply_adds": graph.multiply_adds()});
    let blueprints = seeds(catalog)
        .map(|(name, graphs)| (name.to_owned(), graphs.into_iter().map(|graph| graph.map(sizes)).collect()));
    json!({
        "format": 1,
        "parameters": catalog.host.parameters(),
        "multiply_adds": catalog.host.multiply_adds(),
        "host": catalog.host,
        "slots": catalog.slots,
        "blueprints": Value::Object(blueprints.collect()),
    })
}

pub(super) fn as_text(catalog: &Catalog) -> String {
    let mut text = layers(catalog).to_string();
    if !catalog.slots.is_empty() {
        let sizes = |graph: &Option<&Graph>| {
            graph.map_or("does not fit".to_owned(), |graph| {
                format!("{} / {}", graph.parameters(), graph.multiply_adds())
            })
        };
        let mut notes = vec!["The parameters / multiply-adds that a seed adds in each slot.".to_owned()];
        notes.extend(catalog.has_links().then(|| {
            "Seeds that widen successive layers add more, for the weights between them.".to_owned()
        }));
        let table = Table {
            header: ["Blueprint".to_owned()].into_iter().chain(catalog.slots.iter().cloned()).collect(),
            rows: seeds(catalog)
                .map(|(name, graphs)| [name.to_owned()].into_iter().chain(graphs.iter().map(sizes)).collect())
                .collect(),
            notes,
        };
        text += &format!("\n\n{table}");
    }
    printable(&text)
}

fn layers(Catalog { host, slots, .. }: &Catalog) -> Table {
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
        let name = node.layer.junction().map_or(&node.name, |junction| &slots[junction.slot]);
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
    let total = format!(
        "{} parameters and {} multiply-adds an example. Shapes are height x width x channels.",
        host.parameters(),
        host.multiply_adds()
    );
    Table { header: header.map(String::from).into(), rows, notes: vec![total] }
}
