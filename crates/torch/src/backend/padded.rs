//! The numbers of networks of several shapes, spread out among zeros as their envelope's layers read them.

use tch::Tensor;

use super::resident::upload;
use crate::error::Result;

pub(super) struct Padded {
    /// What layers read.
    tensor: Tensor,
    /// Each number's place there, and what it is multiplied by.
    targets: Vec<(usize, f32)>,
    /// Those on the device.
    places: Tensor,
    factors: Option<Tensor>,
    /// For each place, the index of its number, or else of a 0 that follows them all.
    sources: Tensor,
}

impl Padded {
    pub fn new(tensor: Tensor) -> Self {
        Self { tensor, targets: Vec::new(), places: Tensor::new(), factors: None, sources: Tensor::new() }
    }

    /// Adds numbers whose `places` count from `start`.
    pub fn extend(&mut self, start: usize, places: impl Iterator<Item = (usize, f32)>) {
        self.targets.extend(places.map(|(place, factor)| (start + place, factor)));
    }

    /// Once it has them all, in so many `places`.
    pub fn upload(&mut self, places: usize) -> Result<()> {
        let (targets, device) = (std::mem::take(&mut self.targets), self.tensor.device());
        let mut sources = vec![targets.len() as i64; places];
        (0..).zip(&targets).for_each(|(index, &(place, _))| sources[place] = index);
        self.tensor = self.tensor.f_narrow(0, 0, places as i64)?;
        self.sources = upload(&sources, &[places as i64], device)?;
        let (places, factors): (Vec<_>, Vec<_>) =
            targets.iter().map(|&(place, factor)| (place as i64, factor)).unzip();
        self.places = upload(&places, &[places.len() as i64], device)?;
        self.factors = factors
            .iter()
            .any(|&factor| factor != 1.0)
            .then(|| upload(&factors, &[-1], device))
            .transpose()?;
        Ok(())
    }

    fn scaled(&self, numbers: &Tensor) -> Result<Tensor> {
        Ok(self.factors.as_ref().map_or(Ok(numbers.shallow_clone()), |factors| numbers.f_mul(factors))?)
    }

    pub fn spread(&self, numbers: &Tensor) -> Result<()> {
        let with_zero = self.scaled(numbers)?.f_constant_pad_nd([0, 1])?;
        Ok(with_zero.f_index_select_out(&self.tensor, 0, &self.sources).map(drop)?)
    }

    /// Those that it holds now, if none has a factor.
    pub fn numbers(&self) -> Result<Tensor> {
        Ok(self.tensor.f_index_select(0, &self.places)?)
    }

    /// That of the numbers, given that of what layers read.
    pub fn gradient(&self, of_places: &Tensor) -> Result<Tensor> {
        self.scaled(&of_places.f_index_select(0, &self.places)?)
    }
}
