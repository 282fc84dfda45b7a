//! MIG. A GPU instance has at most one compute instance, which fills it.

use super::*;
use crate::MigProfile;

const SLOTS: u32 = 7;
const IN_USE: u32 = nvmlReturn_enum_NVML_ERROR_IN_USE;

fn capable(gpu: &Gpu) -> Outcome {
    if gpu.mig_profiles.is_empty() { Err(NOT_SUPPORTED) } else { Ok(()) }
}

fn profile(gpu: &Gpu, matches: impl Fn(&MigProfile) -> bool) -> Outcome<MigProfile> {
    let profile = gpu.mig_profiles.iter().find(|profile| matches(profile));
    profile.filter(|_| gpu.mig_enabled).cloned().ok_or(NOT_SUPPORTED)
}

fn instance(handle: Handle) -> Outcome<Instance> {
    handle.read(|gpu| handle.instance(gpu)?.cloned().ok_or(INVALID_ARGUMENT))
}

fn set_compute_instance(handle: Handle, exists: bool) -> Outcome {
    let id = instance(handle)?.id;
    handle.change(|gpu| {
        if gpu.processes > 0 {
            return Err(IN_USE);
        }
        let instance = gpu.instances.iter_mut().find(|instance| instance.id == id);
        put(&mut instance.ok_or(NOT_FOUND)?.has_compute_instance, exists)
    })
}

export! {
    fn nvmlDeviceGetMigMode(device: Handle, current: *mut u32, pending: *mut u32) {
        device.read(|gpu| {
            capable(gpu)?;
            put(current, gpu.mig_enabled.into())?;
            put(pending, gpu.mig_enabled.into())
        })
    }
    fn nvmlDeviceSetMigMode(device: Handle, mode: u32, activation: *mut nvmlReturn_t) {
        device.change(|gpu| {
            capable(gpu)?;
            if !gpu.instances.is_empty() {
                return Err(IN_USE);
            }
            if gpu.mig_needs_reset {
                return put(activation, IN_USE);
            }
            gpu.mig_enabled = mode == NVML_DEVICE_MIG_ENABLE;
            put(activation, 0)
        })
    }

    fn nvmlDeviceGetMaxMigDeviceCount(device: Handle, out: *mut u32) {
        device.read(|gpu| put(out, capable(gpu).map_or(0, |()| SLOTS)))
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: Handle, slot: u32, out: *mut Handle) {
        device.read(|gpu| {
            put(out, device.with_instance(gpu.slices().nth(slot as usize).ok_or(NOT_FOUND)?.id))
        })
    }
    fn nvmlDeviceGetGpuInstanceId(device: Handle, out: *mut u32) { put(out, instance(device)?.id) }
    fn nvmlDeviceGetComputeInstanceId(device: Handle, out: *mut u32) {
        instance(device).and_then(|_| put(out, 0))
    }
    fn nvmlDeviceGetAttributes_v2(device: Handle, out: *mut nvmlDeviceAttributes_t) {
        let profile = instance(device)?.profile;
        put(out, nvmlDeviceAttributes_t {
            gpuInstanceSliceCount: profile.compute_slices,
            computeInstanceSliceCount: profile.compute_slices,
            memorySizeMB: profile.memory_mib,
            ..zeroed()
        })
    }

    fn nvmlDeviceGetGpuInstanceProfileInfoV(
        device: Handle,
        kind: u32,
        out: *mut nvmlGpuInstanceProfileInfo_v2_t
    ) {
        expect_version(out, 2)?;
        let profile = device.read(|gpu| profile(gpu, |profile| profile.kind == kind))?;
        let mut info = nvmlGpuInstanceProfileInfo_v2_t {
            id: profile.id,
            sliceCount: profile.compute_slices,
            instanceCount: profile.starts.len() as u32,
            memorySizeMB: profile.memory_mib,
            ..zeroed()
        };
        put_text(info.name.as_mut_ptr(), 96, &format!("MIG {}", profile.name))?;
        put(out, info)
    }
    fn nvmlDeviceGetGpuInstancePossiblePlacements_v2(
        device: Handle,
        id: u32,
        out: *mut nvmlGpuInstancePlacement_t,
        count: *mut u32
    ) {
        let MigProfile { starts, memory_slices: size, .. } =
            device.read(|gpu| profile(gpu, |profile| profile.id == id))?;
        put_all(out, count, starts.into_iter().map(|start| nvmlGpuInstancePlacement_t { start, size }))
    }
    fn nvmlDeviceCreateGpuInstanceWithPlacement(
        device: Handle,
        id: u32,
        placement: *const nvmlGpuInstancePlacement_t,
        out: *mut Handle
    ) {
        let start = unsafe { placement.read() }.start;
        device.change(|gpu| {
            let profile = profile(gpu, |profile| profile.id == id)?;
            let instance = gpu.add_instance(&profile, start);
            let instance = instance.ok_or(nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_RESOURCES)?;
            put(out, device.with_instance(instance.id))
        })
    }
    fn nvmlDeviceGetGpuInstances(device: Handle, id: u32, out: *mut Handle, count: *mut u32) {
        device.read(|gpu| {
            let instances = gpu.instances.iter().filter(|instance| instance.profile.id == id);
            put_all(out, count, instances.map(|instance| device.with_instance(instance.id)))
        })
    }
    fn nvmlGpuInstanceDestroy(handle: Handle) {
        let instance = instance(handle)?;
        if instance.has_compute_instance {
            return Err(IN_USE);
        }
        handle.change(|gpu| {
            gpu.instances.retain(|other| other.id != instance.id);
            Ok(())
        })
    }

    fn nvmlGpuInstanceGetComputeInstanceProfileInfo(
        handle: Handle,
        kind: u32,
        _engines: u32,
        out: *mut nvmlComputeInstanceProfileInfo_t
    ) {
        let most = instance(handle)?.profile.compute_slices;
        let slices = [1, 2, 3, 4, 7].get(kind as usize).filter(|&&slices| slices <= most);
        let sliceCount = *slices.ok_or(NOT_SUPPORTED)?;
        put(out, nvmlComputeInstanceProfileInfo_t { id: sliceCount, sliceCount, ..zeroed() })
    }
    fn nvmlGpuInstanceCreateComputeInstance(handle: Handle, id: u32, out: *mut Handle) {
        if id != instance(handle)?.profile.compute_slices {
            return Err(NOT_SUPPORTED);
        }
        set_compute_instance(handle, true)?;
        put(out, handle)
    }
    fn nvmlGpuInstanceGetComputeInstances(handle: Handle, id: u32, out: *mut Handle, count: *mut u32) {
        let instance = instance(handle)?;
        let exists = instance.has_compute_instance && id == instance.profile.compute_slices;
        put_all(out, count, exists.then_some(handle).into_iter())
    }
    fn nvmlComputeInstanceDestroy(handle: Handle) { set_compute_instance(handle, false) }
}
