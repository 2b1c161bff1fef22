//! Where the exported network started, and what was cut from that.

use esper_base::Result;
use esper_data::Attribution;
use esper_network::{Extent, Layer, Node};
use serde::{Deserialize, Serialize};

use super::start::name_of;
use crate::scene::Host;
use crate::sim::Simulation;
use crate::task::{HostSource, seen};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// A hub's name, a file or a run.
    pub name: String,
    /// The published weights that it came from, if it did.
    pub weights: Option<Attribution>,
    /// The blocks that were kept, and all that there were.
    pub blocks: Option<[usize; 2]>,
    /// Before it was narrowed, and after.
    pub parameters: [usize; 2],
    /// Of each hidden layer, likewise.
    pub widths: Vec<(String, [usize; 2])>,
    pub was_taught: bool,
    /// Whether it came from a file whose training examples are not known.
    pub may_have_seen_test: bool,
    /// The shape that it ended in.
    pub extent: Extent,
}

impl Lineage {
    /// Of the network that `simulation` has trained; `None` if that was fresh.
    pub(super) fn of(simulation: &mut Simulation) -> Result<Option<Self>> {
        let (after, extent) = (simulation.networks()?.remove(0).graph, simulation.extents()?.remove(0));
        let (scene, task) = (simulation.scene(), simulation.task());
        let (before, source) = (&task.catalog.host, HostSource::open(scene)?);
        let mixes = |node: &&Node| matches!(node.layer, Layer::Conv { .. }) && !before.is_depthwise(node);
        let width = |node: &Node| {
            let now = after.nodes.iter().find(|own| own.name == node.name)?;
            Some((node.name.clone(), [node.shape.channels, now.shape.channels]))
        };
        let mut widths: Vec<_> = before.nodes.iter().filter(mixes).filter_map(width).collect();
        widths.pop();
        Ok(scene.host.has_weights().then(|| Self {
            name: name_of(&scene.host),
            weights: task.data.pretrained.clone(),
            blocks: match (&source, &scene.host) {
                (HostSource::Pretrained(host), &Host::Pretrained { blocks: Some(kept), .. }) => {
                    Some([kept, host.backbone.blocks])
                }
                _ => None,
            },
            parameters: [before.parameters(), after.parameters()],
            widths,
            was_taught: scene.training.teacher.is_some(),
            may_have_seen_test: source.file().is_some_and(|file| seen::beside(&file.path).is_none()),
            extent,
        }))
    }

    pub fn describe(&self) -> Vec<String> {
        let [before, after] = self.parameters;
        let narrowed = self.widths.iter().filter(|(_, [before, after])| after < before).count();
        let deeds = [
            self.blocks.map(|[kept, all]| match kept == all {
                true => format!("kept its {all} blocks without the layer after them"),
                false => format!("kept the first {kept} of its {all} blocks"),
            }),
            (after < before).then(|| {
                format!(
                    "narrowed {narrowed} of {} layers, from {before} parameters to {after}",
                    self.widths.len()
                )
            }),
            self.was_taught.then(|| "learnt from the whole network as a teacher".to_owned()),
        ];
        let deeds = Vec::from_iter(deeds.into_iter().flatten()).join(", and ");
        let deeds = if deeds.is_empty() { "cut nothing" } else { &deeds };
        let mut lines = vec![format!("it started from {}; it {deeds}", self.name)];
        lines.extend(self.weights.iter().map(|Attribution { name, licence }| {
            format!("its weights come from {name}, whose licence is {licence}; the export says so")
        }));
        lines.extend(self.may_have_seen_test.then(|| {
            format!(
                "the test holds only if {} never learnt from these test examples, which its file cannot tell",
                self.name
            )
        }));
        lines
    }
}
