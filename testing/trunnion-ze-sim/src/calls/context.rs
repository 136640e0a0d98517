//! Contexts.

use std::ptr::null_mut;
use std::sync::Once;

use super::object;
use super::prelude::*;
use crate::violation::CURRENT_OPERATION;
use crate::{hooks, layers};

pub struct Context {
    devices: Vec<Handle<Device>>,
}
object!(Context, _ze_context_handle_t, "context");

impl State {
    pub fn first_device_of(&self, context: Handle<Context>) -> Handle<Device> {
        let is_member = |device: &_| self[context].devices.contains(device);
        DEVICES.into_iter().find(is_member).expect("a context has a device")
    }

    pub fn require_member(&self, context: Handle<Context>, device: Handle<Device>) {
        require!(self[context].devices.contains(&device), "the device is not in the context");
    }
}

pub fn zeContextCreate(
    driver: &mut Driver,
    handle: Handle<DriverObject>,
    desc: In<ze_context_desc_t>,
    out: Handles<Context>,
) -> Result {
    create(driver, handle, &desc, DEVICES.into(), &out)
}

pub fn zeContextCreateEx(
    driver: &mut Driver,
    handle: Handle<DriverObject>,
    desc: In<ze_context_desc_t>,
    count: u32,
    devices: Handles<Device>,
    out: Handles<Context>,
) -> Result {
    let devices = if count == 0 { DEVICES.into() } else { devices.handles(count) };
    create(driver, handle, &desc, devices, &out)
}

fn create(
    state: &mut State,
    handle: Handle<DriverObject>,
    desc: &In<ze_context_desc_t>,
    devices: Vec<Handle<Device>>,
    out: &Handles<Context>,
) -> Result {
    handle.check();
    desc.without_extensions(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    devices.iter().for_each(|device| _ = device.gpu());
    out.set(state.insert(None, Context { devices }).raw());
    Ok(())
}

pub fn zeContextDestroy(driver: &mut Driver, context: Handle<Context>) -> Result {
    require!(driver.hooks.default_context != Some(context), "the driver owns the default context");
    driver.remove(context);
    Ok(())
}

/// A placeholder for [`default_context`] in the dispatch tables, which need a special case because
/// that function returns a handle.
pub struct DefaultContext;
pub const zeDriverGetDefaultContext: DefaultContext = DefaultContext;

pub extern "C" fn default_context(handle: ze_driver_handle_t) -> ze_context_handle_t {
    const NAME: &str = "zeDriverGetDefaultContext";
    static CREATE: Once = Once::new();
    CURRENT_OPERATION.set(NAME);
    Handle::<DriverObject>::from_raw(handle).check();
    layers::with_layer_unlocked(|| {
        CREATE.call_once(|| {
            let context = Driver::lock().insert(None, Context { devices: DEVICES.into() });
            Driver::lock().hooks.default_context = Some(context);
            layers::register_context(handle, context.raw());
        });
        let mut driver = Driver::lock();
        let found = hooks::counted(&mut driver, NAME, |_| Ok(())).ok();
        found.and(driver.hooks.default_context).map_or(null_mut(), Handle::raw)
    })
}
