//! Keeps one lane's books: notices caches that went back in time, pays debts by replay, and
//! says how far the lane's offset may be committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::error;
use unstale_transport::Lane;

use super::marker::{Marker, Markers};
use super::replay::repay;
use crate::cache::{Cache, Member, Places};
use crate::interpret::Interpreter;
use crate::ledger::{Account, Debt, Owed, Progress, is_switched_off};
use crate::tasks::Error;

const INTERVAL: Duration = Duration::from_millis(500);

/// The identities of a cache's live nodes, at this look and at the one before.
struct Seen<'a> {
    now: &'a [String],
    before: &'a [String],
}

pub struct Keeper {
    pub lane: Lane,
    pub progress: Arc<Progress>,
    interpreter: Arc<Interpreter>,
    committable: AtomicU64,
    /// True once it has looked at every node that could be reached.
    pub has_looked: watch::Sender<bool>,
    /// How many payments have first deletions that are not yet answered.
    replaying: AtomicU64,
    markers: Markers,
    stopped: CancellationToken,
}

impl Keeper {
    pub fn start(
        interpreter: &Arc<Interpreter>,
        lane: Lane,
        offset: u64,
    ) -> Result<Arc<Self>, Error> {
        let (log, caches) = (&interpreter.log, &interpreter.delivery.caches);
        let mut account: Account = log.store().get(&Account::key(lane))?.unwrap_or_default();
        account.keep_caches(|name| caches.iter().any(|cache| cache.name == name));
        let keeper = Arc::new(Self {
            lane,
            progress: Progress::new(Owed::Since(offset), Arc::new(Mutex::new(account))),
            interpreter: interpreter.clone(),
            committable: AtomicU64::new(offset),
            has_looked: watch::Sender::new(false),
            replaying: AtomicU64::new(0),
            markers: Markers::new(lane, log.id(), offset),
            stopped: CancellationToken::new(),
        });
        keeper.spawn(keeper.clone().keep_account());
        keeper.spawn(keeper.clone().watch_caches());
        Ok(keeper)
    }

    /// Another worker has the lane now, and will find the debts in the store.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    fn spawn(&self, task: impl Future<Output = Result<(), Error>> + Send + 'static) {
        let task = self.stopped.clone().run_until_cancelled_owned(task);
        self.interpreter
            .tasks
            .spawn(async move { task.await.unwrap_or(Ok(())) });
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.progress.account.lock()
    }

    fn caches(&self) -> &[Arc<Cache>] {
        &self.interpreter.delivery.caches
    }

    pub fn committable(&self) -> u64 {
        self.committable.load(Ordering::Acquire)
    }

    pub fn debts(&self) -> usize {
        self.account().debts().len()
    }

    /// Whether every message before an offset has reached every cache once.
    pub fn has_delivered(&self, offset: u64) -> bool {
        let is_answered = *self.has_looked.borrow() && self.progress.answered() >= offset;
        let account = self.account();
        is_answered && self.replaying.load(Ordering::Acquire) == 0 && !account.has_unpaid_debts()
    }

    /// The log no longer holds what lies between the last message and `resumes_at`.
    pub fn skip_to(&self, resumes_at: u64) {
        error!(
            lane = %self.lane, from = self.progress.next(), resumes_at,
            "the log no longer holds messages that were never handled, so every rule is swept; give the topic a longer retention"
        );
        for cache in self.caches() {
            self.account()
                .owe(&cache.name, &cache.places, Owed::Everything);
        }
        drop(self.progress.take(resumes_at, resumes_at));
    }

    /// How far the lane is done, or `None` when work may have been dropped by a halt.
    fn finished(&self, progress: &Progress) -> Option<u64> {
        let finished = progress.finished();
        (!self.interpreter.tasks.is_halted()).then_some(finished)
    }

    async fn keep_account(self: Arc<Self>) -> Result<(), Error> {
        loop {
            sleep(INTERVAL).await;
            self.store_account().await?;
        }
    }

    /// Debts are recorded before their holds go, so those behind `finished` are in the account.
    pub async fn store_account(&self) -> Result<(), Error> {
        let Some(finished) = self.finished(&self.progress) else {
            return Ok(());
        };
        let account = serde_json::to_value(&*self.account()).expect("an account is plain data");
        // Comparing with the store also mends a late write by the lane's previous worker.
        let (store, key) = (self.interpreter.log.store(), Account::key(self.lane));
        if store.get(&key)?.as_ref() != Some(&account) {
            store.put(&key, &account).await?;
        }
        self.committable.store(finished, Ordering::Release);
        Ok(())
    }

    async fn watch_caches(self: Arc<Self>) -> Result<(), Error> {
        let mut layouts: Vec<_> = self
            .caches()
            .iter()
            .map(|cache| cache.layout_changes())
            .collect();
        let mut lately_live = vec![Vec::new(); layouts.len()];
        loop {
            let looks = lately_live.iter_mut().enumerate();
            join_all(looks.map(|(index, live)| self.look_after(index, live))).await;
            if !*self.has_looked.borrow() {
                self.store_account().await?;
                self.has_looked.send_replace(true);
            }
            let change = select_all(layouts.iter_mut().map(|layout| Box::pin(layout.changed())));
            let _ = timeout(2 * INTERVAL, change).await;
        }
    }

    /// `lately_live` keeps the identities of the nodes that were live, from one look to the next.
    async fn look_after(self: &Arc<Self>, index: usize, lately_live: &mut Vec<String>) {
        let cache = &self.caches()[index];
        let layout = cache.layout();
        let owners = layout.live_members().filter(|it| !it.places.is_empty());
        let live = owners.map(|it| it.node.identity().into());
        let before = std::mem::replace(lately_live, live.collect());
        let seen = Seen {
            now: lately_live,
            before: &before,
        };
        join_all(
            layout
                .live_members()
                .map(|member| self.recognise(cache, &seen, member)),
        )
        .await;
        let mut account = self.account();
        if let Some(debt) = account.start_payment(&cache.name, &layout.live_places()) {
            self.replaying.fetch_add(1, Ordering::AcqRel);
            self.spawn(self.clone().pay(index, debt));
        }
    }

    /// Works out what a node is owed if it is new, and otherwise moves its marker on.
    async fn recognise(&self, cache: &Cache, seen: &Seen<'_>, member: &Member) {
        let identity = member.node.identity();
        let unknown = self
            .account()
            .unknown_places(&cache.name, identity, &member.places);
        if !unknown.is_empty() {
            let Some(marker) = self.markers.read(cache, member).await else {
                return;
            };
            let owed = self.owed_to_newcomer(cache, seen, identity, &unknown, marker);
            if let Some(owed) = owed.filter(|_| !is_switched_off("replay")) {
                self.account().owe(&cache.name, &unknown, owed);
            }
            self.account().know(&cache.name, identity, &unknown);
        }
        // The lane's previous worker may have put keys on probation just before it went.
        let is_new_guard = member.node.has_guard() && !*self.has_looked.borrow();
        if is_new_guard && let Some(Marker::At(offset)) = self.markers.read(cache, member).await {
            self.markers.hold_trail_at(offset);
        }
        let finished = self.finished(&self.progress);
        if let Some(offset) = finished.filter(|_| !self.account().owes(&cache.name, &member.places))
        {
            self.markers.advance(cache, member, offset).await;
        }
    }

    fn owed_to_newcomer(
        &self,
        cache: &Cache,
        seen: &Seen,
        identity: &str,
        places: &Places,
        marker: Marker,
    ) -> Option<Owed> {
        let former_owners = self.account().former_owners(&cache.name, places);
        let has_others = self.account().knows(&cache.name, identity);
        // A node that has just given its last slot away is gone by now.
        let is_sound = |former: &String| {
            seen.now.contains(former) || (has_others && seen.before.contains(former))
        };
        // Slots moved here from nodes that never went back in time.
        let have_moved = !former_owners.is_empty() && former_owners.iter().all(is_sound);
        let finished = self.progress.finished();
        match marker {
            Marker::Foreign => Some(Owed::Everything),
            // Its marker stands still during a long reshard, and each replay would be longer.
            _ if has_others && have_moved && !seen.before.is_empty() => {
                Some(Owed::Since(self.markers.trailing(finished)))
            }
            // Its marker says nothing of the keys that it took from a node that may have gone back.
            _ if has_others && !have_moved && !former_owners.is_empty() => Some(Owed::Everything),
            Marker::At(offset) => Some(Owed::Since(offset.min(finished))),
            // A first start sweeps nothing.
            Marker::Missing if former_owners.is_empty() => None,
            Marker::Missing if have_moved => Some(Owed::Since(self.markers.trailing(finished))),
            Marker::Missing => Some(Owed::Everything),
        }
    }

    async fn pay(self: Arc<Self>, index: usize, debt: Debt) -> Result<(), Error> {
        let trail_start = self.markers.trailing(self.progress.finished());
        let progress = repay(&self.interpreter, self.lane, &self.progress, index, &debt).await?;
        while progress.answered() < progress.next() {
            sleep(INTERVAL / 10).await;
        }
        self.replaying.fetch_sub(1, Ordering::AcqRel);
        while self.finished(&progress) != Some(progress.next()) {
            sleep(INTERVAL).await;
        }
        let has_guard = self.caches()[index]
            .layout()
            .guarded_members()
            .next()
            .is_some();
        if let (Owed::Since(offset), true) = (debt.owed, has_guard)
            && offset < trail_start
        {
            self.markers.hold_trail_at(offset);
        }
        self.account().finish_payment(&debt);
        Ok(())
    }
}
