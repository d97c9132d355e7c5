//! `client-output-buffer-limit`.

use super::values::{Parsed, Show, count, memory};

/// How much unsent output a client may have. `0` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard_bytes: usize,
    pub soft_bytes: usize,
    /// How long output may stay above `soft_bytes`.
    pub soft_secs: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for OutputLimits {
    fn default() -> Self {
        let limit = |hard_mib: usize, soft_mib: usize| OutputLimit {
            hard_bytes: hard_mib << 20,
            soft_bytes: soft_mib << 20,
            soft_secs: 60,
        };
        Self {
            normal: OutputLimit::default(),
            replica: limit(256, 64),
            pubsub: limit(32, 8),
        }
    }
}

impl OutputLimits {
    /// These limits, with those of the classes that `text` names replaced.
    pub(super) fn updated(mut self, text: &str) -> Parsed<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (groups @ [_, ..], []) = words.as_chunks::<4>() else {
            return Err("Wrong number of arguments in buffer limit configuration.".to_owned());
        };
        for [class, hard, soft, secs] in groups {
            let limit = match class.to_ascii_lowercase().as_str() {
                "normal" => &mut self.normal,
                "replica" | "slave" => &mut self.replica,
                "pubsub" => &mut self.pubsub,
                _ => Err("Invalid client class specified in buffer limit configuration.")?,
            };
            let (Ok(hard_bytes), Ok(soft_bytes), Ok(soft_secs)) =
                (memory(hard), memory(soft), count(secs))
            else {
                Err("Error in hard, soft or soft_seconds setting in buffer limit configuration.")?
            };
            *limit = OutputLimit {
                hard_bytes,
                soft_bytes,
                soft_secs,
            };
        }
        Ok(self)
    }
}

impl Show for OutputLimits {
    fn show(&self) -> String {
        let class = |name, limit: OutputLimit| {
            let hard = limit.hard_bytes;
            let soft = limit.soft_bytes;
            format!("{name} {hard} {soft} {}", limit.soft_secs)
        };
        [
            class("normal", self.normal),
            class("slave", self.replica),
            class("pubsub", self.pubsub),
        ]
        .join(" ")
    }
}
