//! Which machines each cluster held and when, and the hours that this adds up to.

use std::collections::BTreeMap;

use crate::{
    names::Name,
    units::{DAY_MILLIS, Timestamp},
};

const HOUR_MILLIS: f64 = 3_600_000.0;

/// What a cluster held while that did not change.
#[derive(Debug, Clone, PartialEq)]
pub struct Allocation {
    pub cluster: Name,
    pub project: Option<Name>,
    pub since: Timestamp,
    /// `None` while it lasts.
    pub until: Option<Timestamp>,
    /// By the SKU that the machines were chosen as. Empty for those that were chosen as none.
    pub held: BTreeMap<String, Held>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Held {
    pub nodes: u32,
    pub gpus: u32,
}

/// One SKU of one allocation, on one day.
pub struct Use<'a> {
    pub sku: &'a str,
    /// Its start, in UTC.
    pub day: Timestamp,
    pub node_hours: f64,
    pub gpu_hours: f64,
}

impl Allocation {
    /// The part of it between two times. `until` must not lie ahead.
    pub fn uses(&self, since: Timestamp, until: Timestamp) -> impl Iterator<Item = Use<'_>> {
        let (start, end) = (self.since.max(since).0, self.until.unwrap_or(until).min(until).0);
        let days = (start / DAY_MILLIS..end.div_ceil(DAY_MILLIS)).filter(move |_| start < end);
        days.map(|day| day * DAY_MILLIS).flat_map(move |day| {
            let hours = (end.min(day + DAY_MILLIS) - start.max(day)) as f64 / HOUR_MILLIS;
            self.held.iter().map(move |(sku, held)| Use {
                sku,
                day: Timestamp(day),
                node_hours: hours * f64::from(held.nodes),
                gpu_hours: hours * f64::from(held.gpus),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_is_cut_at_midnight_and_at_the_ends_of_the_period() {
        let hour = |hours: u64| Timestamp(hours * 3_600_000);
        let mut allocation = Allocation {
            cluster: "wice".parse().unwrap(),
            project: None,
            since: hour(22),
            until: Some(hour(49)),
            held: [("hgx".to_owned(), Held { nodes: 2, gpus: 16 })].into(),
        };
        let hours = |allocation: &Allocation, since, until| {
            let uses = allocation.uses(hour(since), hour(until));
            Vec::from_iter(uses.map(|it| (it.day.0 / DAY_MILLIS, it.node_hours, it.gpu_hours)))
        };
        assert_eq!(hours(&allocation, 0, 99), [(0, 4.0, 32.0), (1, 48.0, 384.0), (2, 2.0, 16.0)]);
        assert_eq!(hours(&allocation, 23, 24), [(0, 2.0, 16.0)]);
        assert_eq!(hours(&allocation, 50, 60), []);
        allocation.until = None;
        assert_eq!(hours(&allocation, 50, 60), [(2, 20.0, 160.0)]);
    }
}
