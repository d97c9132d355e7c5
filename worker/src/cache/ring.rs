//! Consistent hashing that places keys as twemproxy's `ketama` distribution does.

use md5::{Digest, Md5};
use unstale_schemas::slot::tagged_part;

use super::options::{KeyHash, Ring, Shard};

/// An average shard has this many digests, and each digest gives four points.
const DIGESTS_PER_SHARD: f32 = 40.0;
const MEMCACHED_PORT: u16 = 11211;

pub struct Continuum {
    /// Ascending hashes, each with the index of its shard.
    points: Vec<(u32, u16)>,
    hash: KeyHash,
    hash_tag: Option<[u8; 2]>,
}

impl Continuum {
    pub fn new(ring: &Ring) -> Self {
        let total_weight: f32 = ring.shards.iter().map(|shard| shard.weight as f32).sum();
        let mut points = Vec::new();
        for (index, shard) in ring.shards.iter().enumerate() {
            // Single precision is part of the format: it decides whether a shard gets 39 or 40.
            let share = shard.weight as f32 / total_weight;
            let digests = (share * DIGESTS_PER_SHARD * ring.shards.len() as f32) as u32;
            for number in 0..digests {
                let words = md5_words(format!("{}-{number}", label(shard)).as_bytes());
                points.extend(words.map(|word| (word, index as u16)));
            }
        }
        points.sort_unstable();
        Self {
            points,
            hash: ring.hash,
            hash_tag: ring.hash_tag,
        }
    }

    pub fn shard_of(&self, key: &[u8]) -> u16 {
        let key = self.hash_tag.map_or(key, |tag| tagged_part(key, tag));
        let hash = match self.hash {
            _ if key.is_empty() => 0,
            KeyHash::Fnv1a64 => truncated_fnv1a(key),
            KeyHash::Md5 => md5_words(key)[0],
        };
        let next = self.points.partition_point(|&(point, _)| point < hash);
        self.points[next % self.points.len()].1
    }
}

fn label(shard: &Shard) -> String {
    match &shard.name {
        Some(name) => name.clone(),
        None if shard.port == MEMCACHED_PORT => shard.host.clone(),
        None => format!("{}:{}", shard.host, shard.port),
    }
}

fn md5_words(text: &[u8]) -> [u32; 4] {
    let digest = u128::from_le_bytes(Md5::digest(text).into());
    [0, 32, 64, 96].map(|shift| (digest >> shift) as u32)
}

/// The low half of 64-bit FNV-1a, with bytes sign-extended as C's `char` is on x86.
fn truncated_fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x8422_2325, |hash: u32, &byte| {
        (hash ^ byte as i8 as u32).wrapping_mul(0x1b3)
    })
}
