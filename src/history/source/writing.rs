//! What commands tell a source: that records have been copied, or that a loss is accepted.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use jiff::Timestamp;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Place, Reach, Source};
use crate::engine::{Incident, Recoveries, Recovery};
use crate::history::{Error, Latest, Record, folder};
use crate::model::{Name, OWN_CLIENT_ID};

/// The body of `POST /api/v1/accept`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    #[serde(default)]
    pub incidents: Vec<Name>,
    pub group: Option<Name>,
    pub reason: String,
}

/// The body of `POST /api/v1/copies`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Copies {
    /// It tells one run of `replay` from another.
    pub replay: u64,
    /// No other run may replay for these meanwhile. `None` is all readers without a group.
    pub groups: Vec<Option<Name>>,
    #[serde(default)]
    pub recoveries: Vec<Recovery>,
    #[serde(default)]
    pub is_last: bool,
}

/// One run of `replay`, as its source knows it.
pub struct Claim {
    number: u64,
    groups: Vec<Option<Name>>,
    /// For a folder: its lock, and all that has been copied.
    lock: Option<File>,
    copied: Recoveries,
}

impl Claim {
    pub fn new(groups: Vec<Option<Name>>) -> Self {
        // JSON readers keep 53 bits of a number.
        Self {
            number: RandomState::new().hash_one(Timestamp::now()) >> 11,
            groups,
            lock: None,
            copied: Recoveries::default(),
        }
    }
}

impl Source {
    pub fn can_be_told(&self) -> bool {
        !matches!(self.place, Place::Logs(_))
    }

    /// As they are now. `earlier` has been read from this source, which may be a pipe.
    pub fn recoveries(&self, earlier: &Latest) -> Result<Vec<Arc<Recovery>>, Error> {
        let all = |latest: &Latest| latest.recoveries.all().cloned().collect();
        match &self.place {
            Place::Api(api) => api.recoveries(),
            Place::Folder(_) => self.latest(Reach::Latest).map(|latest| all(&latest)),
            Place::Logs(_) => Ok(all(earlier)),
        }
    }

    /// Takes or keeps the claim, and reports copies. Gives false if another replay has the claim.
    pub fn tell_copies(&self, claim: &mut Claim, recoveries: &[Recovery], is_last: bool) -> Result<bool, Error> {
        match &self.place {
            Place::Api(api) => {
                let (replay, groups, recoveries) = (claim.number, claim.groups.clone(), recoveries.to_vec());
                match api.post::<serde::de::IgnoredAny>("copies", &Copies { replay, groups, recoveries, is_last }) {
                    Err((Some(StatusCode::CONFLICT), _)) => Ok(false),
                    outcome => outcome.map(|_| true).map_err(|(_, error)| error),
                }
            }
            Place::Folder(path) => {
                if claim.lock.is_none() {
                    claim.lock = folder::progress::claim(path)?;
                }
                if !recoveries.is_empty() {
                    recoveries.iter().for_each(|recovery| _ = claim.copied.merge(recovery));
                    let (at, all) = (Timestamp::now(), claim.copied.all().cloned());
                    let records = all.map(|recovery| Record::Recovery { at, instance: OWN_CLIENT_ID.into(), recovery });
                    folder::progress::write(path, claim.number, &Vec::from_iter(records))?;
                }
                Ok(claim.lock.is_some())
            }
            Place::Logs(_) => Err(Error::Missing("a log cannot be written to".to_owned())),
        }
    }

    /// Gives the incidents as they then stand.
    pub fn accept(&self, request: &Accept) -> Result<Vec<Arc<Incident>>, Error> {
        let Place::Api(api) = &self.place else {
            return Err(Error::Missing("only a running offsetwatch can accept a loss".to_owned()));
        };
        api.post::<super::http::Incidents>("accept", request).map(|reply| reply.incidents).map_err(|(_, error)| error)
    }
}
