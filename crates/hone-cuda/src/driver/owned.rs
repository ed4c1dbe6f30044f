//! Something that the driver has made, and the function that destroys it.

use std::ffi::c_int;
use std::sync::Arc;

use hone_gpu::Result;

use super::api::{Api, Handle};
use super::context::Context;

/// `T` is an opaque object's handle, or the address of some memory.
pub struct Owned<T: Copy = Handle> {
    pub context: Arc<Context>,
    pub handle: T,
    destroy: unsafe extern "C" fn(T) -> c_int,
}

impl<T: Copy + Default> Owned<T> {
    pub fn new(
        context: &Arc<Context>,
        action: &str,
        destroy: unsafe extern "C" fn(T) -> c_int,
        create: impl FnOnce(&Api, &mut T) -> c_int,
    ) -> Result<Self> {
        let mut handle = T::default();
        context.call(action, |api| create(api, &mut handle))?;
        Ok(Self { context: context.clone(), handle, destroy })
    }

    pub fn call(&self, action: &str, call: impl FnOnce(&Api, T) -> c_int) -> Result<()> {
        self.context.call(action, |api| call(api, self.handle))
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and of the kind that `destroy` takes.
        let _ = self.context.call("clean up", |_| unsafe { (self.destroy)(self.handle) });
    }
}
