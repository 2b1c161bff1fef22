//! Storing a simulation inside an episode, and bringing a fresh one to that point.

use bevy_ecs::query::AnyOf;
use esper_base::Result;
use esper_base::archive::Archive;
use esper_network::{Module, Weights};

use super::components::{Parameters, Shape, Snapshot};
use super::transcript::Transcript;
use super::{Environment, Place, Simulation};

impl Simulation {
    /// Keeps a transcript. Epochs that `earlier` covers are replayed, and leave the weights as they were.
    pub(crate) fn transcribe(&mut self, earlier: Vec<String>) {
        self.world.insert_resource(Transcript { reports: Some(earlier), heard: 0 });
    }

    pub(crate) fn keep_no_transcript(&mut self) {
        self.world.insert_resource(Transcript::default());
    }

    pub(crate) fn transcript(&self) -> &[String] {
        self.world.resource::<Transcript>().reports.as_deref().unwrap_or_default()
    }

    /// The weights of the host and each branch, and their snapshots, with names.
    fn named_weights(&mut self) -> Vec<(String, &mut Weights)> {
        let mut query = self.world.query::<(AnyOf<(&Environment, &Place)>, &mut Parameters, &mut Snapshot)>();
        let mut named = Vec::new();
        for ((host, place), weights, snapshot) in query.iter_mut(&mut self.world) {
            let own = place.map_or("host".to_owned(), |place| format!("seeds.{}", place.slot));
            let name = match place.map(|place| place.env).or(host.map(|host| host.index)) {
                Some(env @ 1..) => format!("envs.{env}.{own}"),
                _ => own,
            };
            named.push((format!("{name}.snapshot"), &mut snapshot.into_inner().0));
            named.push((name, &mut weights.into_inner().0));
        }
        named
    }

    pub(crate) fn save_weights(&mut self, archive: &mut Archive) -> Result<()> {
        self.named_weights().into_iter().try_for_each(|(name, weights)| weights.save(&name, archive))
    }

    /// [`Simulation::load_weights`] from format 1, which had one environment, and kept each widening seed's numbers apart from its host's.
    pub(crate) fn load_first_weights(&mut self, archive: &mut Archive) -> Result<(), String> {
        let shape = self.world.query::<&Shape>().iter(&self.world).next();
        let Some(shape) = shape else { return Ok(()) };
        let built = shape.layout.stored(Module::Host).map_err(|cause| cause.to_string())?;
        let (parameters, statistics) = (built.graph.parameters(), built.graph.statistics());
        for ending in ["", ".snapshot"] {
            // Values, statistics, and the optimiser's two moments.
            let mut joined = vec![0.0; 3 * parameters + statistics];
            for (owner, [own, running]) in built.places_in_format_1() {
                let name = owner.map_or("host".to_owned(), |slot| format!("seeds.{slot}")) + ending;
                let numbers: Vec<f32> = archive.tensor(&name, &[3 * own.len() + running.len()])?;
                let arrays = [
                    (&own, 0),
                    (&running, parameters),
                    (&own, parameters + statistics),
                    (&own, 2 * parameters + statistics),
                ];
                let places = arrays
                    .into_iter()
                    .flat_map(|(places, start)| places.iter().map(move |place| start + place));
                places.zip(numbers).for_each(|(place, number)| joined[place] = number);
            }
            archive.put(&format!("host{ending}"), &[joined.len()], &joined);
        }
        self.load_weights(archive)
    }

    /// After replaying as many epochs as had run when they were saved.
    pub(crate) fn load_weights(&mut self, archive: &Archive) -> Result<(), String> {
        self.named_weights().into_iter().try_for_each(|(name, weights)| weights.load(&name, archive))
    }
}
