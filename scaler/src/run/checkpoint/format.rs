//! A checkpoint as bytes: a version, then gzipped CBOR.
//!
//! CBOR keeps floats exact and names its fields, so a later version can add some. gzip's checksum
//! catches damage.

use std::io::{BufReader, BufWriter, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use meshscale_core::{Checkpoint, Expendable};
use serde::{Deserialize, Serialize};

use crate::run::removals::Removals;
use crate::watch::{Originals, ValidPolicies};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub engine: Checkpoint,
    pub valid_policies: ValidPolicies,
    #[serde(default)]
    pub originals: Originals,
    #[serde(default)]
    pub removals: Removals,
}

impl Snapshot {
    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        pack(self, self.engine.version.to_be_bytes().to_vec())
    }

    /// Gives up one part after another, each of only as many workloads as it must. Also returns the last part that
    /// was given up.
    pub fn fit_in(&mut self, limit: usize) -> anyhow::Result<(Vec<u8>, Option<Expendable>)> {
        let (mut bytes, mut given_up) = (self.to_bytes()?, None);
        for part in Expendable::IN_ORDER {
            let mut next = 0;
            while bytes.len() > limit && next < self.engine.workloads.len() {
                // A workload packs better among the others than alone, so its own size overstates the saving.
                let (wanted, mut saved) = (bytes.len() - limit + limit / 20, 0);
                while saved < wanted
                    && let Some((_, workload)) = self.engine.workloads.get_mut(next)
                {
                    let whole = workload.clone();
                    if workload.give_up(part) {
                        saved +=
                            pack(&whole, Vec::new())?.len().saturating_sub(pack(workload, Vec::new())?.len());
                    }
                    next += 1;
                }
                if saved > 0 {
                    (bytes, given_up) = (self.to_bytes()?, Some(part));
                }
            }
        }
        anyhow::ensure!(
            bytes.len() <= limit,
            "its policies, holds and original sizes alone take {} bytes; split the mesh over several scalers",
            bytes.len()
        );
        Ok((bytes, given_up))
    }

    pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<Self> {
        let (version, packed) = bytes.split_first_chunk().ok_or_else(|| anyhow::anyhow!("it is empty"))?;
        let (version, known) = (u32::from_be_bytes(*version), Checkpoint::VERSION);
        anyhow::ensure!(version <= known, "it has version {version}, and this scaler reads up to {known}");
        let mut unpacked = BufReader::new(GzDecoder::new(packed).take(MAX_UNPACKED_BYTES));
        let snapshot = ciborium::from_reader(&mut unpacked)?;
        // The checksum is compared only at the end.
        anyhow::ensure!(unpacked.read(&mut [0])? == 0, "it has bytes left over");
        Ok(snapshot)
    }
}

fn pack(value: &impl Serialize, prefix: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let mut packed = BufWriter::new(GzEncoder::new(prefix, Compression::new(3)));
    ciborium::into_writer(value, &mut packed)?;
    packed.flush()?;
    Ok(packed.into_inner().map_err(|error| error.into_error())?.finish()?)
}
