//! What NVIDIA's driver says of its cards.

use cudarc::driver::sys::{self, CUdevice_attribute};
use cudarc::driver::{CudaContext, DriverError, result};

/// A GPU, as the driver describes it.
#[derive(Debug, Clone)]
pub struct Card {
    pub name: String,
    pub capability: (i32, i32),
    pub bytes: usize,
}

impl Card {
    /// The newest CUDA that the driver runs, as major and minor, if there is a driver.
    pub fn driver_version() -> Option<(i32, i32)> {
        let mut packed = 0;
        // SAFETY: the first call loads NVIDIA's driver, as libtorch does. The second writes one integer.
        unsafe { sys::is_culib_present() && sys::cuDriverGetVersion(&mut packed).result().is_ok() }
            .then_some((packed / 1000, packed % 1000 / 10))
    }

    /// Those that this process may use, whether or not libtorch can.
    pub fn visible() -> Vec<Self> {
        let count = Self::driver_version().and_then(|_| CudaContext::device_count().ok()).unwrap_or(0);
        (0..count).map_while(|index| Self::describe(index).ok()).collect()
    }

    fn describe(index: i32) -> Result<Self, DriverError> {
        let device = result::device::get(index)?;
        // SAFETY: `device` came from the driver.
        unsafe {
            let attribute = |attribute| result::device::get_attribute(device, attribute);
            Ok(Self {
                name: result::device::get_name(device)?,
                capability: (
                    attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                ),
                bytes: result::device::total_mem(device)?,
            })
        }
    }
}
