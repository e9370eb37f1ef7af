//! A checkpoint as bytes: a version, then gzipped CBOR.
//!
//! CBOR keeps floats exact and names its fields, so a later version can add some. gzip's checksum
//! catches damage.

use std::io::{BufReader, BufWriter, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use meshscale_core::Checkpoint;
use serde::{Deserialize, Serialize};

use crate::watch::{Originals, ValidPolicies};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub engine: Checkpoint,
    pub valid_policies: ValidPolicies,
    #[serde(default)]
    pub originals: Originals,
}

impl Snapshot {
    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        let version = self.engine.version.to_be_bytes().to_vec();
        let mut packed = BufWriter::new(GzEncoder::new(version, Compression::new(3)));
        ciborium::into_writer(self, &mut packed)?;
        packed.flush()?;
        Ok(packed.into_inner().map_err(|error| error.into_error())?.finish()?)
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
