//! Xid events.

use super::*;
use crate::store::Changes;

const XID: u64 = nvmlEventTypeXidCriticalError as u64;

struct EventSet {
    changes: Changes,
    devices: Vec<usize>,
    /// An index into `State::xids`.
    next: usize,
}

impl EventSet {
    fn take(&mut self) -> Outcome<Option<nvmlEventData_t>> {
        let state = state()?;
        while let Some(xid) = state.xids.get(self.next) {
            self.next += 1;
            let device = Handle::of(state.gpus.get(xid.gpu).ok_or(UNKNOWN)?).0;
            if self.devices.contains(&device) {
                return Ok(Some(nvmlEventData_t {
                    device: ptr::without_provenance_mut(device),
                    eventType: XID,
                    eventData: xid.code,
                    gpuInstanceId: u32::MAX,
                    computeInstanceId: u32::MAX,
                }));
            }
        }
        Ok(None)
    }
}

export! {
    fn nvmlDeviceGetSupportedEventTypes(device: Handle, out: *mut u64) {
        device.read(|_| put(out, XID))
    }
    fn nvmlEventSetCreate(out: *mut *mut EventSet) {
        let changes = Changes::watch().map_err(|_| UNKNOWN)?;
        let set = EventSet { changes, devices: Vec::new(), next: state()?.xids.len() };
        put(out, Box::into_raw(Box::new(set)))
    }
    fn nvmlEventSetFree(set: *mut EventSet) {
        drop(unsafe { Box::from_raw(set) });
        Ok(())
    }
    fn nvmlDeviceRegisterEvents(device: Handle, types: u64, set: *mut EventSet) {
        device.read(|_| (types == XID).then_some(()).ok_or(NOT_SUPPORTED))?;
        unsafe { &mut *set }.devices.push(device.0);
        Ok(())
    }
    fn nvmlEventSetWait_v2(set: *mut EventSet, out: *mut nvmlEventData_t, millis: u32) {
        let set = unsafe { &mut *set };
        loop {
            if let Some(event) = set.take()? {
                return put(out, event);
            }
            if !set.changes.wait(Duration::from_millis(millis.into())) {
                return Err(nvmlReturn_enum_NVML_ERROR_TIMEOUT);
            }
        }
    }
}
