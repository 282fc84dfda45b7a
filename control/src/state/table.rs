//! A map that remembers what changed since the last commit, and can take it back.

use std::{collections::BTreeMap, ops::Deref};

use serde::{Serialize, de::DeserializeOwned};

use crate::store::Change;

pub trait Record: Clone {
    fn encode(&self) -> Vec<u8>;
    fn decode(bytes: Vec<u8>) -> anyhow::Result<Self>;
}

impl<T: Clone + Serialize + DeserializeOwned> Record for T {
    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("stored maps have text keys")
    }

    fn decode(bytes: Vec<u8>) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(&bytes)?)
    }
}

pub struct Table<V> {
    rows: BTreeMap<String, V>,
    /// What each changed key held at the last commit.
    committed: BTreeMap<String, Option<V>>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), committed: BTreeMap::new() }
    }
}

impl<V> Deref for Table<V> {
    type Target = BTreeMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

impl<V: Record> Table<V> {
    pub fn insert(&mut self, key: &str, value: V) {
        let old = self.rows.insert(key.to_owned(), value);
        self.committed.entry(key.to_owned()).or_insert(old);
    }

    /// Inserts, unless that would change nothing.
    pub fn set(&mut self, key: &str, value: V)
    where
        V: PartialEq,
    {
        if self.rows.get(key) != Some(&value) {
            self.insert(key, value);
        }
    }

    /// Makes the table hold exactly `rows`, and writes only what differs.
    pub fn mirror<'a, K: AsRef<str>>(&mut self, rows: impl IntoIterator<Item = (K, &'a V)>)
    where
        V: PartialEq + 'a,
    {
        let mut kept = std::collections::HashSet::new();
        for (key, value) in rows {
            if self.rows.get(key.as_ref()) != Some(value) {
                self.insert(key.as_ref(), value.clone());
            }
            kept.insert(key.as_ref().to_owned());
        }
        self.retain(|key, _| kept.contains(key));
    }

    pub fn edit(&mut self, key: &str) -> Option<&mut V> {
        let value = self.rows.get_mut(key)?;
        self.committed.entry(key.to_owned()).or_insert_with(|| Some(value.clone()));
        Some(value)
    }

    pub fn remove(&mut self, key: &str) -> bool {
        let Some((key, old)) = self.rows.remove_entry(key) else { return false };
        self.committed.entry(key).or_insert(Some(old));
        true
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &V) -> bool) {
        for (key, old) in self.rows.extract_if(.., |key, value| !keep(key, value)) {
            self.committed.entry(key).or_insert(Some(old));
        }
    }

    pub(super) fn load(&mut self, key: String, value: Vec<u8>) -> anyhow::Result<()> {
        self.rows.insert(key, V::decode(value)?);
        Ok(())
    }

    pub(super) fn changes(&self, kind: &'static str) -> impl Iterator<Item = Change> {
        let value = |key| self.rows.get(key).map(V::encode);
        self.committed.keys().map(move |key| Change { kind, key: key.clone(), value: value(key) })
    }

    pub(super) fn settle(&mut self) {
        self.committed.clear();
    }

    pub(super) fn roll_back(&mut self) {
        for (key, old) in std::mem::take(&mut self.committed) {
            match old {
                Some(old) => self.rows.insert(key, old),
                None => self.rows.remove(&key),
            };
        }
    }
}
