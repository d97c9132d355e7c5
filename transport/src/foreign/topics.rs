//! Which topics are another tool's.

use std::collections::BTreeSet;
use std::fmt;

use crate::Topic;
use crate::kafka::KafkaOptions;

#[derive(Clone)]
pub struct ForeignTopics {
    pub kafka: KafkaOptions,
    pub globs: Vec<glob::Pattern>,
    /// Topics are named `prefix.database.table`, and statements are on the topic `prefix`.
    pub has_prefix_topic: bool,
}

impl ForeignTopics {
    /// Whether the log itself uses a topic of this name.
    pub fn is_own(&self, name: &str) -> bool {
        let mut own = Topic::ALL.into_iter().map(|topic| self.kafka.name(topic));
        name == self.kafka.store_name() || own.any(|own| own == name)
    }

    pub(super) fn choose(&self, existing: &BTreeSet<String>) -> Vec<String> {
        let is_named = |name: &&str| self.globs.iter().any(|glob| glob.matches(name));
        let names = existing.iter().map(String::as_str);
        let mut chosen: BTreeSet<&str> = names.filter(is_named).collect();
        if self.has_prefix_topic {
            // A table that has never changed has no topic, and can be dropped all the same.
            let globs = self.globs.iter().map(glob::Pattern::as_str);
            let shortest = globs.clone().filter_map(|glob| glob.strip_suffix(".*"));
            let names = chosen.iter().copied().chain(globs);
            let prefixes = names.filter_map(|name| name.rsplitn(3, '.').nth(2));
            let prefixes: Vec<&str> = prefixes.chain(shortest).collect();
            chosen.extend(prefixes.into_iter().filter(|it| existing.contains(*it)));
        }
        chosen.retain(|name| !self.is_own(name) && !name.starts_with("__"));
        chosen.into_iter().map(str::to_owned).collect()
    }
}

/// Leaves out the brokers' settings, which hold passwords.
impl fmt::Debug for ForeignTopics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs = self.globs.iter().map(glob::Pattern::as_str);
        f.debug_list().entries(globs).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_choose_their_topics_with_the_prefix_and_never_the_logs_own() {
        let existing = "__consumer_offsets eu.prod eu.prod.crm.users eu.prod.shop.items t t.state";
        let existing = existing.split(' ').map(str::to_owned).collect();
        for (glob, has_prefix_topic, expected) in [
            ("eu.prod.shop.*", false, "eu.prod.shop.items"),
            ("*.shop.*", true, "eu.prod eu.prod.shop.items"),
            ("eu.prod.quiet.*", true, "eu.prod"),
            ("*", false, "eu.prod eu.prod.crm.users eu.prod.shop.items"),
        ] {
            let topics = ForeignTopics {
                kafka: KafkaOptions::new("", "t"),
                globs: vec![glob::Pattern::new(glob).unwrap()],
                has_prefix_topic,
            };
            assert_eq!(topics.choose(&existing).join(" "), expected);
        }
    }
}
