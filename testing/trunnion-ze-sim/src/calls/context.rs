//! Contexts.

use std::ptr::null_mut;
use std::sync::Once;

use super::object;
use super::prelude::*;
use crate::violation::PLACE;
use crate::{hooks, layers};

pub struct Context {
    devices: Vec<Handle<Device>>,
}
object!(Context, _ze_context_handle_t, "context");

impl State {
    pub fn require_member(&self, context: Handle<Context>, device: Handle<Device>) {
        require!(self[context].devices.contains(&device), "the device is not one of the context's");
    }
}

pub fn zeContextCreate(
    driver: &mut Driver,
    it: Handle<TheDriver>,
    desc: In<ze_context_desc_t>,
    out: Handles<Context>,
) -> Result {
    create(driver, it, &desc, DEVICES.into(), &out)
}

pub fn zeContextCreateEx(
    driver: &mut Driver,
    it: Handle<TheDriver>,
    desc: In<ze_context_desc_t>,
    count: u32,
    devices: Handles<Device>,
    out: Handles<Context>,
) -> Result {
    let devices = if count == 0 { DEVICES.into() } else { devices.handles(count) };
    create(driver, it, &desc, devices, &out)
}

fn create(
    state: &mut State,
    it: Handle<TheDriver>,
    desc: &In<ze_context_desc_t>,
    devices: Vec<Handle<Device>>,
    out: &Handles<Context>,
) -> Result {
    it.check();
    desc.plain(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    devices.iter().for_each(|device| _ = device.chip());
    out.set(state.insert(None, Context { devices }).raw());
    Ok(())
}

pub fn zeContextDestroy(driver: &mut Driver, context: Handle<Context>) -> Result {
    require!(driver.hooks.default_context != Some(context), "the default context is the driver's");
    driver.remove(context);
    Ok(())
}

/// Stands for [`default_context`] in the tables.
pub struct DefaultContext;
pub const zeDriverGetDefaultContext: DefaultContext = DefaultContext;

pub extern "C" fn default_context(it: ze_driver_handle_t) -> ze_context_handle_t {
    const NAME: &str = "zeDriverGetDefaultContext";
    static MAKE: Once = Once::new();
    PLACE.set(NAME);
    Handle::<TheDriver>::from_raw(it).check();
    layers::below(|| {
        MAKE.call_once(|| {
            let context = Driver::lock().insert(None, Context { devices: DEVICES.into() });
            Driver::lock().hooks.default_context = Some(context);
            layers::introduce_context(it, context.raw());
        });
        let mut driver = Driver::lock();
        let found = hooks::counted(&mut driver, NAME, |_| Ok(())).ok();
        found.and(driver.hooks.default_context).map_or(null_mut(), Handle::raw)
    })
}
