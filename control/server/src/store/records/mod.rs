//! The stored format: a type for each record, apart from the types that the server works with.
//!
//! Each conversion names every field of both sides, so a new field of the planner or the model
//! does not compile until it is stored here or listed as `unstored`. A change to a released shape
//! needs a new [`FORMAT`](super::FORMAT) and a step in [`migrate`](super::migrate).
//!
//! Resources are a released format in themselves, and are stored as users write them.

pub mod blueprint;
pub mod credentials;
pub mod event;
pub mod facts;
pub mod head;
pub mod intent;
pub mod json;
pub mod lists;
pub mod node;
pub mod plan;
pub mod repair;
pub mod usage;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use anyhow::Result;
use muster_model::{boot, hardware, machine, names, resources, slurm_version, units};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use self::lists::Lists;

/// The stored form of `Live`. Long lists go to `lists`, and the record keeps their addresses.
pub trait Stored: Serialize + DeserializeOwned + JsonSchema {
    type Live;

    fn store(live: &Self::Live, lists: &mut Lists) -> Self;

    fn load(self, lists: &mut Lists) -> Result<Self::Live>;
}

/// Declares the stored form of a struct whose fields have the same names, with both conversions.
/// Fields that are `unstored` have their default after a load.
macro_rules! stored {
    ($(
        $(#[$meta:meta])*
        struct $name:ident for $live:ty { $($field:ident: $type:ty,)* }
        $(unstored { $($unstored:ident),* })?
    )*) => {$(
        $(#[$meta])*
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $($field: $type,)* }

        impl Stored for $name {
            type Live = $live;

            fn store(live: &$live, lists: &mut Lists) -> Self {
                type Live = $live;
                let Live { $($field,)* $($($unstored: _,)*)? } = live;
                Self { $($field: <$type>::store($field, lists),)* }
            }

            fn load(self, lists: &mut Lists) -> anyhow::Result<$live> {
                Ok(Self::Live {
                    $($field: self.$field.load(lists)?,)*
                    $($($unstored: Default::default(),)*)?
                })
            }
        }
    )*};
}

/// The same for an enum. A variant's one value is given a name: `Cluster(id: String)`.
macro_rules! stored_enum {
    (enum $name:ident for $live:ty { $($variant:ident $(($value:ident: $type:ty))?,)* }) => {
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant $(($type))?,)* }

        impl Stored for $name {
            type Live = $live;

            fn store(live: &$live, _lists: &mut Lists) -> Self {
                match live {$(
                    Self::Live::$variant $(($value))? => {
                        Self::$variant $((<$type>::store($value, _lists)))?
                    }
                )*}
            }

            fn load(self, _lists: &mut Lists) -> anyhow::Result<$live> {
                Ok(match self {$(
                    Self::$variant $(($value))? => Self::Live::$variant $(($value.load(_lists)?))?,
                )*})
            }
        }
    };
}

/// Types that are their own stored form.
macro_rules! stored_as_is {
    ($($type:ty),* $(,)?) => {$(
        impl Stored for $type {
            type Live = Self;

            fn store(live: &Self, _: &mut Lists) -> Self {
                Clone::clone(live)
            }

            fn load(self, _: &mut Lists) -> anyhow::Result<Self> {
                Ok(self)
            }
        }
    )*};
}

pub(crate) use {stored, stored_as_is, stored_enum};

stored_as_is!((), bool, i16, u16, u32, u64, f64, [u32; 2], String, IpAddr, Ipv4Addr);

// Checked text and units.
stored_as_is!(
    boot::ImageRef,
    machine::Fingerprint,
    machine::Mac,
    machine::NfsExport,
    names::Feature,
    names::Name,
    names::NodeName,
    names::PartitionName,
    names::PlainPath,
    names::SettingText,
    names::SettingValue,
    names::UserName,
    slurm_version::SlurmVersion,
    units::Mebibytes,
    units::Timestamp,
);

// What users write.
stored_as_is!(
    Arc<resources::Profile>,
    machine::Rails,
    machine::Storage,
    machine::Tenant,
    hardware::SiteGres,
    machine::DiskMatch,
    resources::ContainerRuntime,
    resources::Directory,
    resources::Group,
    resources::HealthPolicy,
    resources::Test,
    resources::MemberRight,
    resources::Mount,
    resources::Qos,
    resources::Accounting,
    resources::ExtraFile,
    resources::JobOptions,
    resources::Login,
    resources::Mail,
    resources::Role,
    serde_json::Value,
);

impl<S: Stored> Stored for Option<S> {
    type Live = Option<S::Live>;

    fn store(live: &Self::Live, lists: &mut Lists) -> Self {
        live.as_ref().map(|value| S::store(value, lists))
    }

    fn load(self, lists: &mut Lists) -> Result<Self::Live> {
        self.map(|value| value.load(lists)).transpose()
    }
}

/// A box in the record stands for an `Arc` in memory.
impl<S: Stored> Stored for Box<S> {
    type Live = Arc<S::Live>;

    fn store(live: &Self::Live, lists: &mut Lists) -> Self {
        Box::new(S::store(live, lists))
    }

    fn load(self, lists: &mut Lists) -> Result<Self::Live> {
        S::load(*self, lists).map(Arc::new)
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    type Live = (A::Live, B::Live);

    fn store(live: &Self::Live, lists: &mut Lists) -> Self {
        (A::store(&live.0, lists), B::store(&live.1, lists))
    }

    fn load(self, lists: &mut Lists) -> Result<Self::Live> {
        Ok((self.0.load(lists)?, self.1.load(lists)?))
    }
}

impl<S: Stored> Stored for Vec<S> {
    type Live = Vec<S::Live>;

    fn store(live: &Self::Live, lists: &mut Lists) -> Self {
        live.iter().map(|item| S::store(item, lists)).collect()
    }

    fn load(self, lists: &mut Lists) -> Result<Self::Live> {
        self.into_iter().map(|item| item.load(lists)).collect()
    }
}

impl<K, S: Stored> Stored for BTreeMap<K, S>
where
    K: Clone + Ord + Serialize + DeserializeOwned + JsonSchema,
{
    type Live = BTreeMap<K, S::Live>;

    fn store(live: &Self::Live, lists: &mut Lists) -> Self {
        live.iter().map(|(key, value)| (key.clone(), S::store(value, lists))).collect()
    }

    fn load(self, lists: &mut Lists) -> Result<Self::Live> {
        self.into_iter().map(|(key, value)| Ok((key, value.load(lists)?))).collect()
    }
}

impl<K: Clone + Ord + Stored<Live = K>> Stored for BTreeSet<K> {
    type Live = Self;

    fn store(live: &Self, _: &mut Lists) -> Self {
        live.clone()
    }

    fn load(self, _: &mut Lists) -> Result<Self> {
        Ok(self)
    }
}
