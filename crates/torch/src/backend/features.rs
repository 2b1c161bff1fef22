//! A batch's features in many networks at once.

use tch::{Kind, TchError, Tensor};

type Result<T> = std::result::Result<T, TchError>;

/// The axis of [`Features::Split`] that tells networks apart.
pub(super) const NETWORKS: i64 = 3;

/// Two views of the same numbers. Changing view is an operation, so a layer leaves the one that it used.
/// The data has one copy for all networks, as has what no weight has touched.
pub(super) enum Features {
    /// [batch, height, width, networks, channels]
    Split(Tensor),
    /// [batch, networks x channels, height, width], in which each network is a group of a grouped convolution.
    Image { tensor: Tensor, channels: i64 },
}

impl Features {
    pub fn tensor(&self) -> &Tensor {
        let (Self::Split(tensor) | Self::Image { tensor, .. }) = self;
        tensor
    }

    pub fn networks(&self) -> i64 {
        match self {
            Self::Split(tensor) => tensor.size()[NETWORKS as usize],
            Self::Image { tensor, channels } => tensor.size()[1] / channels,
        }
    }

    pub fn split(&self) -> Result<Tensor> {
        match self {
            Self::Split(tensor) => Ok(tensor.shallow_clone()),
            Self::Image { tensor, channels } => {
                tensor.f_permute([0, 2, 3, 1])?.f_unflatten(NETWORKS, [-1, *channels])
            }
        }
    }

    pub fn image(&self) -> Result<Tensor> {
        match self {
            Self::Split(tensor) => tensor.f_flatten(NETWORKS, -1)?.f_permute([0, 3, 1, 2]),
            Self::Image { tensor, .. } => Ok(tensor.shallow_clone()),
        }
    }

    /// `function` must treat each value alone.
    pub fn map(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let tensor = function(self.tensor())?;
        Ok(match *self {
            Self::Split(_) => Self::Split(tensor),
            Self::Image { channels, .. } => Self::Image { tensor, channels },
        })
    }

    /// `function` must pair values, and spread an axis of length 1.
    pub fn zip(&self, other: &Self, function: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Self> {
        match (self, other) {
            (Self::Image { channels, .. }, Self::Image { tensor, channels: theirs })
                if channels == theirs && self.networks() == other.networks() =>
            {
                self.map(|own| function(own, tensor))
            }
            _ => function(&self.split()?, &other.split()?).map(Self::Split),
        }
    }

    pub fn share(&self) -> Result<Self> {
        self.map(|tensor| Ok(tensor.shallow_clone()))
    }

    /// With a copy for each of `networks`.
    pub fn for_each(&self, networks: i64) -> Result<Self> {
        if self.networks() == networks {
            self.share()
        } else {
            self.split()?.f_repeat([1, 1, 1, networks, 1]).map(Self::Split)
        }
    }
}

/// `tensor` as `kind`, with no operation if it is already.
pub(super) fn converted(tensor: &Tensor, kind: Kind) -> Result<Tensor> {
    if tensor.f_kind()? == kind { Ok(tensor.shallow_clone()) } else { tensor.f_to_kind(kind) }
}
