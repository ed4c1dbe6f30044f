//! Why a back end cannot be used, with the next step.

use hone_cuda::Unavailable;
use hone_messages::Error;
use hone_placement::DeviceName;

pub fn cuda_error(unavailable: Unavailable) -> Error {
    let hint = unavailable.hint().unwrap_or("use --device cpu");
    Error::new(format!("cannot use CUDA: {unavailable}")).hint(hint)
}

pub fn wgpu_error(unavailable: hone_wgpu::Unavailable) -> Error {
    let interface = hone_wgpu::INTERFACE;
    Error::new(format!("cannot use {interface}: {unavailable}")).hint(unavailable.hint())
}

pub fn no_such_device(device: DeviceName) -> Error {
    Error::new(format!("hone cannot use {device} on this machine"))
        .hint("`hone hardware` lists the devices; or use --device cpu")
}
