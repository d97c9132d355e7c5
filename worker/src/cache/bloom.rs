//! Bloom filters that are either whole or absent.
//!
//! Nothing creates a filter under its own name. It is built as a *draft*, which also gets the items
//! that arrive meanwhile, and is renamed when it is complete. A token tells a builder that the draft
//! is still the one that it has been filling.

use md5::{Digest, Md5};
use redis::{Cmd, Value};
use unstale_schemas::record::Verb;

use super::delete::Outcome;
use super::execute::Call;
use super::target::Cache;
use crate::keys::Pair;

const ITEMS_PER_CALL: usize = 250;

// Each script has the filter, its draft and the draft's token as keys.
const ADD: &str = "for k=1,2 do if redis.call('EXISTS',KEYS[k])==1 then \
    for i=1,#ARGV do redis.call('BF.ADD',KEYS[k],ARGV[i]) end end end return 1";
const DROP: &str = "return redis.call('DEL',KEYS[1],KEYS[2],KEYS[3])";
/// A draft that is abandoned goes after a day.
const START: &str = "if redis.call('EXISTS',KEYS[2],KEYS[3])<2 then \
    redis.call('DEL',KEYS[2],KEYS[3]) redis.call('BF.RESERVE',KEYS[2],ARGV[2],ARGV[3]) \
    redis.call('SET',KEYS[3],ARGV[1]) end \
    redis.call('EXPIRE',KEYS[2],86400) redis.call('EXPIRE',KEYS[3],86400) \
    return redis.call('GET',KEYS[3])";
const IF_STILL_OURS: &str =
    "if redis.call('GET',KEYS[3])~=ARGV[1] or redis.call('EXISTS',KEYS[2])==0 then return 0 end ";
const FILL: &str = "for i=2,#ARGV do redis.call('BF.ADD',KEYS[2],ARGV[i]) end \
    redis.call('EXPIRE',KEYS[2],86400) redis.call('EXPIRE',KEYS[3],86400) return 1";
const FINISH: &str = "redis.call('RENAME',KEYS[2],KEYS[1]) redis.call('PERSIST',KEYS[1]) \
    redis.call('DEL',KEYS[3]) return 1";

/// A filter that is being built. Each step fails with what was missed or refused.
pub struct Draft<'a> {
    cache: &'a Cache,
    db: u32,
    key: &'a [u8],
    pub token: String,
}

impl Cache {
    fn filter_script(&self, script: &str, key: &[u8]) -> Cmd {
        let draft = self.beside(key, &format!("draft:{:x}", Md5::digest(key)));
        let mut command = redis::cmd("EVAL");
        command.arg(script).arg(3).arg(key).arg(&draft);
        command.arg(draft + ":token");
        command
    }

    pub(super) async fn admit_items(&self, db: u32, pairs: &[Pair<'_>]) -> Outcome {
        let (mut outcome, mut calls) = (Outcome::of(Verb::Admit), Vec::new());
        for same_key in pairs.chunk_by(|a, b| a.0 == b.0) {
            for covers in same_key.chunks(ITEMS_PER_CALL) {
                let mut command = self.filter_script(ADD, covers[0].0);
                command.arg(Vec::from_iter(covers.iter().map(|(_, item)| *item)));
                calls.push(Call { covers, command });
            }
        }
        self.execute(db, calls, &mut outcome).await;
        outcome.written = (pairs.len() - outcome.refused.len()) as u64;
        let lacking = outcome.refused.iter().map(|it| (&it.key[..], &[][..]));
        let mut lacking = Vec::from_iter(lacking);
        lacking.dedup();
        self.drop_filters(db, &lacking).await;
        outcome
    }

    /// A filter that lacks an item would deny its row, and a full node still deletes.
    async fn drop_filters(&self, db: u32, keys: &[Pair<'_>]) {
        let mut calls = Vec::new();
        for covers in keys.chunks(1) {
            let command = self.filter_script(DROP, covers[0].0);
            calls.push(Call { covers, command });
        }
        self.execute(db, calls, &mut Outcome::default()).await;
    }

    /// Says of each key whether its node has answered that it is not there.
    pub async fn find_absent(&self, db: u32, keys: &[Pair<'_>]) -> Vec<bool> {
        let mut calls = Vec::new();
        for covers in keys.chunks(1) {
            let command = redis::cmd("EXISTS").arg(covers[0].0).clone();
            calls.push(Call { covers, command });
        }
        let replies = self.execute(db, calls, &mut Outcome::default()).await;
        replies
            .iter()
            .map(|it| *it == Some(Value::Int(0)))
            .collect()
    }
}

impl<'a> Draft<'a> {
    /// Joins the draft that is under way, if there is one.
    pub async fn start(
        cache: &'a Cache,
        db: u32,
        key: &'a [u8],
        error_rate: f64,
        capacity: u64,
    ) -> Result<Self, Outcome> {
        let token = fastrand::u128(..).to_string();
        let mut draft = Self {
            cache,
            db,
            key,
            token,
        };
        let settings = [error_rate.to_string(), capacity.to_string()].map(Vec::from);
        if let Value::BulkString(token) = draft.run(START, &settings).await? {
            draft.token = String::from_utf8_lossy(&token).into_owned();
        }
        Ok(draft)
    }

    /// `false` when the draft is gone.
    pub async fn fill(&self, items: &[Vec<u8>]) -> Result<bool, Outcome> {
        Ok(self.run(&[IF_STILL_OURS, FILL].concat(), items).await? == Value::Int(1))
    }

    /// `false` when the draft is gone.
    pub async fn finish(&self) -> Result<bool, Outcome> {
        Ok(self.run(&[IF_STILL_OURS, FINISH].concat(), &[]).await? == Value::Int(1))
    }

    async fn run(&self, script: &str, arguments: &[Vec<u8>]) -> Result<Value, Outcome> {
        let mut command = self.cache.filter_script(script, self.key);
        command.arg(&self.token).arg(arguments);
        let (covers, mut outcome) = (&[(self.key, &[][..])], Outcome::default());
        let calls = vec![Call { covers, command }];
        let mut replies = self.cache.execute(self.db, calls, &mut outcome).await;
        replies.pop().flatten().ok_or(outcome)
    }
}
