//! Samples of a node's GPUs and ports, and what they add up to.

use std::{fmt, ops::AddAssign};

use crate::{names::Name, units::Timestamp};

/// Three of an agent's intervals. An older sample says nothing of the present.
pub const FRESH_MILLIS: u64 = 60_000;
/// No GPU draws more.
pub const MAX_WATTS: u32 = 10_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sample {
    pub at: Timestamp,
    /// No two have the same index or bus id.
    pub gpus: Vec<GpuSample>,
    /// No two have the same name.
    pub ports: Vec<PortSample>,
}

/// `None` is a value that the GPU does not tell, or that it cannot have.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GpuSample {
    pub index: u8,
    pub bus_id: Box<str>,
    pub busy_percent: Option<u32>,
    pub memory_used_mib: Option<u32>,
    pub memory_total_mib: Option<u32>,
    pub celsius: Option<u32>,
    pub watts: Option<u32>,
    pub limit_watts: Option<u32>,
    pub throttles: Box<[Throttle]>,
    pub joules: Option<u64>,
    pub corrected_ecc_errors: Option<u64>,
    pub uncorrected_ecc_errors: Option<u64>,
    pub pcie_replays: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Throttle {
    PowerCap,
    SoftwareThermal,
    HardwareThermal,
    PowerBrake,
    Hardware,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PortSample {
    pub name: Box<str>,
    pub receive_errors: Option<u64>,
    pub transmit_errors: Option<u64>,
    pub symbol_errors: Option<u64>,
    pub link_downs: Option<u64>,
}

impl Sample {
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.at.0.abs_diff(now.0) <= FRESH_MILLIS
    }
}

impl GpuSample {
    pub fn memory_percent(&self) -> Option<u32> {
        let share =
            (u64::from(self.memory_used_mib?) * 100).checked_div(self.memory_total_mib?.into());
        Some(share?.min(100) as u32)
    }

    /// The energy since an earlier sample. Without a counter that can be believed, from the power.
    pub fn millijoules_since(&self, earlier: &Self, millis: u64) -> u64 {
        let counted = self.joules.zip(earlier.joules).and_then(|(now, then)| now.checked_sub(then));
        let counted = counted.map(|joules| joules.saturating_mul(1000));
        let counted = counted.filter(|counted| *counted <= u64::from(MAX_WATTS) * millis);
        counted.unwrap_or(u64::from(self.watts.unwrap_or(0)) * millis)
    }
}

/// Whose bill a node's GPUs are on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub cluster: Name,
    pub project: Option<Name>,
    /// Empty for machines that were chosen as none.
    pub sku: String,
}

/// Over GPUs and time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct GpuSums {
    /// While a job held the GPU.
    pub job_millis: u64,
    /// While a kernel ran on it.
    pub busy_millis: u64,
    pub millijoules: u64,
}

impl AddAssign for GpuSums {
    fn add_assign(&mut self, more: Self) {
        self.job_millis = self.job_millis.saturating_add(more.job_millis);
        self.busy_millis = self.busy_millis.saturating_add(more.busy_millis);
        self.millijoules = self.millijoules.saturating_add(more.millijoules);
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct GpuDay {
    /// Its start, in UTC.
    pub day: Timestamp,
    pub owner: Owner,
    pub sums: GpuSums,
}

/// How a job has used its GPUs, as one word of its AdminComment in Slurm.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize)]
pub struct JobGpuUse {
    /// For how long it was sampled.
    pub seconds: u32,
    /// The mean of its GPUs.
    pub busy_percent: Option<u32>,
    /// The most that any of them had in use.
    pub peak_memory_percent: Option<u32>,
    /// The mean of one of them.
    pub watts: Option<u32>,
    /// The figures are of whole GPUs, and another job had a part of one.
    pub shared: bool,
}

impl JobGpuUse {
    pub const MARK: &str = "muster-gpu-use:";

    pub fn find_in(comment: &str) -> Option<Self> {
        let word = comment.split_whitespace().find_map(|word| word.strip_prefix(Self::MARK))?;
        let value = |key| {
            let mut pairs = word.split(',').filter_map(|pair| pair.split_once('='));
            pairs.find(|(name, _)| *name == key)?.1.parse().ok()
        };
        Some(Self {
            seconds: value("seconds")?,
            busy_percent: value("busy"),
            peak_memory_percent: value("memory"),
            watts: value("watts"),
            shared: value("shared").is_some(),
        })
    }
}

impl fmt::Display for JobGpuUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}seconds={}", Self::MARK, self.seconds)?;
        let values = [
            ("busy", self.busy_percent),
            ("memory", self.peak_memory_percent),
            ("watts", self.watts),
            ("shared", self.shared.then_some(1)),
        ];
        let mut known = values.into_iter().filter_map(|(key, value)| Some((key, value?)));
        known.try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_note_is_found_among_other_text() {
        let used = JobGpuUse { seconds: 90, watts: Some(0), shared: true, ..JobGpuUse::default() };
        assert_eq!(JobGpuUse::find_in(&format!("muster: requeued once {used} x")), Some(used));
        assert_eq!(JobGpuUse::find_in("muster-gpu-use:seconds=-1"), None);
    }

    #[test]
    fn a_counter_of_energy_that_starts_again_or_leaps_gives_way_to_the_power() {
        let at = |joules| GpuSample { joules, watts: Some(100), ..GpuSample::default() };
        let since = |joules| at(joules).millijoules_since(&at(Some(500)), 2000);
        assert_eq!(since(Some(1500)), 1_000_000);
        assert_eq!([Some(3), Some(u64::MAX), None].map(since), [200_000; 3]);
    }
}
