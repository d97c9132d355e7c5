//! Keeps an older write to a mirror from following a newer one, with no version in the data.
//!
//! A writer takes the entry's *fence*, reads MySQL, and writes only if that fence still stands. The
//! write removes it. So of the writers that overlap only the first succeeds, and the rest read
//! again: each value was read after the one before it was written. A fence that expires, is evicted
//! or is lost in a failover only makes its holders start over.

use md5::{Digest, Md5};
use redis::Value;
use unstale_schemas::view::Command;

use super::execute::Call;
use super::keys::Pair;
use super::outcome::Outcome;
use super::target::Cache;

const TAKE: &str = "redis.call('SET',KEYS[1],ARGV[1],'NX','PX',60000) \
    return redis.call('GET',KEYS[1])";

/// After the fence come commands, each as its number of arguments, its name and those arguments.
const WRITE: &str = "if redis.call('GET',KEYS[2])~=ARGV[1] then return 0 end \
    redis.call('DEL',KEYS[2]) \
    local i=2 \
    while ARGV[i] do \
    local last=i+1+ARGV[i] \
    redis.call(ARGV[i+1],KEYS[1],unpack(ARGV,i+2,last)) \
    i=last+1 \
    end \
    return 1";

#[derive(Clone)]
pub struct Fence {
    name: String,
    token: Vec<u8>,
}

impl Cache {
    fn fence_of(&self, (key, member): Pair<'_>) -> String {
        let digest = Md5::new().chain_update(key).chain_update(member).finalize();
        self.beside(key, &format!("fence:{digest:x}"))
    }

    /// `None` for an entry that `outcome` now has as missed or refused.
    pub async fn take_fences(
        &self,
        db: u32,
        entries: &[Pair<'_>],
        outcome: &mut Outcome,
    ) -> Vec<Option<Fence>> {
        let token = fastrand::u128(..).to_string();
        let (mut names, mut calls) = (Vec::new(), Vec::new());
        for covers in entries.chunks(1) {
            let name = self.fence_of(covers[0]);
            let mut command = redis::cmd("EVAL");
            command.arg(TAKE).arg(1).arg(&name).arg(&token);
            calls.push(Call { covers, command });
            names.push(name);
        }
        let replies = self.execute(db, calls, outcome).await;
        let fence = |(name, reply)| match reply? {
            Value::BulkString(token) => Some(Fence { name, token }),
            // No fence has this token, so the write fails and is tried again.
            _ => Some(Fence {
                name,
                token: Vec::new(),
            }),
        };
        names.into_iter().zip(replies).map(fence).collect()
    }

    /// Says of each entry whether its fence still stood. `None` is as above.
    pub async fn write_fenced(
        &self,
        db: u32,
        entries: &[Pair<'_>],
        writes: Vec<(&Fence, Vec<Command>)>,
        outcome: &mut Outcome,
    ) -> Vec<Option<bool>> {
        let mut calls = Vec::new();
        for (covers, (fence, commands)) in entries.chunks(1).zip(writes) {
            let mut command = redis::cmd("EVAL");
            command.arg(WRITE).arg(2).arg(covers[0].0);
            command.arg(&fence.name).arg(&fence.token);
            for (name, arguments) in commands {
                command.arg(arguments.len()).arg(name).arg(arguments);
            }
            calls.push(Call { covers, command });
        }
        let replies = self.execute(db, calls, outcome).await.into_iter();
        replies.map(|it| Some(it? == Value::Int(1))).collect()
    }

    /// Removes entries without taking their fences, which a full node would refuse. Any fence that
    /// stands goes first, so that its holder reads again. This may undo a newer write, so the
    /// caller must have the entries written again.
    pub async fn remove_unfenced(&self, db: u32, entries: &[Pair<'_>], removals: Vec<Command>) {
        let mut calls = Vec::new();
        for (covers, (name, arguments)) in entries.chunks(1).zip(removals) {
            let commands = [
                redis::cmd("DEL").arg(self.fence_of(covers[0])).clone(),
                redis::cmd(name).arg(covers[0].0).arg(arguments).clone(),
            ];
            calls.extend(commands.map(|command| Call { covers, command }));
        }
        self.execute(db, calls, &mut Outcome::default()).await;
    }
}
