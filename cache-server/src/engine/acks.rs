//! What WAIT and WAITAOF wait for.

use super::shared::Shared;
use crate::effects::Extent;
use crate::resp::Reply;

#[derive(Clone, Copy)]
pub struct Acks {
    /// All that had been logged when the command came.
    pub extent: Extent,
    pub replicas: usize,
    /// Set for WAITAOF, to whether this server's own disk is awaited too.
    pub own_disk: Option<bool>,
}

impl Acks {
    fn is_on_own_disk(&self, server: &Shared) -> bool {
        let status = server.persistence.appender.status();
        status.is_whole && status.synced.file >= self.extent.file
    }

    fn count_replicas(&self, server: &Shared) -> usize {
        let state = server.replication.state.lock();
        let offsets = state.online_replicas().map(|replica| match self.own_disk {
            Some(_) => replica.synced,
            None => Some(replica.applied),
        });
        offsets
            .filter(|offset| *offset >= Some(self.extent.stream))
            .count()
    }

    pub fn have_come(&self, server: &Shared) -> bool {
        self.count_replicas(server) >= self.replicas
            && (self.own_disk != Some(true) || self.is_on_own_disk(server))
    }

    pub fn report(&self, server: &Shared, reply: &mut Reply) {
        if self.own_disk.is_some() {
            reply.array(2);
            reply.count(self.is_on_own_disk(server).into());
        }
        reply.count(self.count_replicas(server));
    }
}
