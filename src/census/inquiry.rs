//! Asks the cache and the database what it takes to tie a shape of key to tables.

use std::collections::BTreeSet;

use anyhow::Result;
use unstale_ingest::{Field, Survey};
use unstale_worker::{Cached, Sampler};

use super::anchor::{Anchor, Slots};
use super::evidence::{Meaning, Probe, Strength, Tie, weigh};
use super::schema::{Candidate, Schema, Subject};
use super::shape::{Member, Shape};
use super::value::Content;

const PROBES: usize = 10;
/// An anchor is given up when this many keys in a row have found nothing from the start.
const PATIENCE: usize = 5;
const ROWS_PER_LIST: usize = 20;
const MOST_OPENINGS: usize = 3;
const MOST_SHARDS: usize = 64;

pub struct Findings<'s, 'k> {
    pub ties: Vec<Tie<'s, 'k>>,
    /// The account may not read some of the values.
    pub is_unreadable: bool,
}

pub struct Inquiry<'s> {
    pub schema: &'s Schema<'s>,
    /// One for each source.
    pub surveys: Vec<Survey>,
}

impl<'s> Inquiry<'s> {
    /// Every table that is proven, or else the likeliest one.
    pub async fn examine<'k>(
        &mut self,
        sampler: &Sampler,
        db: u32,
        shape: &Shape<'k>,
    ) -> Result<Findings<'s, 'k>> {
        let mut findings = Findings {
            ties: Vec::new(),
            is_unreadable: false,
        };
        if shape.kinds().is_empty() {
            return Ok(findings);
        }
        let keys: Vec<_> = probed(shape).map(|it| it.key).collect();
        let values = sampler.read(db, &keys).await?;
        findings.is_unreadable = values.contains(&Cached::Forbidden);
        let contents: Vec<_> = values.iter().map(Content::of).collect();
        let objects = contents
            .iter()
            .flatten()
            .flat_map(|it| it.items.iter().chain([it]));
        let fields: BTreeSet<_> = objects.flat_map(|it| it.fields.keys().cloned()).collect();
        let (fields, ties) = (Vec::from_iter(fields), &mut findings.ties);
        for reading in shape.coarser().iter().chain([shape]) {
            for candidate in self.schema.candidates(&reading.words(), &fields) {
                if !ties.iter().any(|tie| tie.rules_out(&candidate)) {
                    ties.extend(self.best_tie(reading, &candidate, &contents).await?);
                }
            }
            if ties.iter().any(|tie| tie.strength == Strength::Proven) {
                break;
            }
        }
        self.open_words(shape, &fields, &contents, ties).await?;
        match ties.iter().map(|tie| (tie.strength, tie.named_at)).max() {
            Some((Strength::Proven, _)) => ties.retain(|tie| tie.strength == Strength::Proven),
            // Tables of one name in several databases are all as likely.
            best => ties.retain(|tie| Some((tie.strength, tie.named_at)) == best),
        }
        Ok(findings)
    }

    /// Prefers a reading in which a word of the keys is proven to be a column's value.
    async fn open_words<'k>(
        &mut self,
        shape: &Shape<'k>,
        fields: &[String],
        contents: &[Option<Content>],
        ties: &mut Vec<Tie<'s, 'k>>,
    ) -> Result<()> {
        let openings = shape.with_a_word_opened(|word| self.schema.is_name(word));
        for (slot, reading) in openings.iter().rev().take(MOST_OPENINGS) {
            for candidate in self.schema.candidates(&reading.words(), fields) {
                let is_own = |tie: &Tie| std::ptr::eq(tie.subject, candidate.subject);
                if (ties.iter().any(is_own) || !ties.iter().any(|it| it.rules_out(&candidate)))
                    && let Some(tie) = self.best_tie(reading, &candidate, contents).await?
                    && tie.strength == Strength::Proven
                    && matches!(tie.meanings[*slot], Meaning::Column { .. })
                {
                    ties.retain(|tie| !is_own(tie));
                    ties.push(tie);
                }
            }
        }
        Ok(())
    }

    pub async fn close(self) {
        for survey in self.surveys {
            survey.close().await;
        }
    }

    async fn best_tie<'k>(
        &mut self,
        shape: &Shape<'k>,
        candidate: &Candidate<'s>,
        contents: &[Option<Content>],
    ) -> Result<Option<Tie<'s, 'k>>> {
        let (kinds, words) = (shape.kinds(), shape.words());
        let slots = Slots {
            kinds: &kinds,
            words: &words,
        };
        let (subject, mut best) = (candidate.subject, None::<Tie>);
        for anchor in slots.anchors(subject.outline(), candidate.named_at.map(|it| it.0)) {
            let mut probes = Vec::<Probe>::new();
            for (member, content) in probed(shape).zip(contents) {
                if probes.len() == PATIENCE && probes.iter().all(|it| it.rows.is_empty()) {
                    break;
                }
                probes.push(Probe {
                    rows: self
                        .rows(subject, &anchor, member)
                        .await?
                        .unwrap_or_default(),
                    content: content.as_ref(),
                    member,
                });
            }
            let Some(tie) = weigh(shape, &slots, candidate, anchor, &probes) else {
                continue;
            };
            if best
                .as_ref()
                .is_none_or(|it| (tie.strength, tie.shown) > (it.strength, it.shown))
            {
                let is_settled = tie.strength == Strength::Proven && tie.shown == tie.found;
                best = Some(tie);
                if is_settled {
                    break;
                }
            }
        }
        Ok(best)
    }

    async fn rows(
        &mut self,
        subject: &Subject<'_>,
        anchor: &Anchor,
        member: &Member<'_>,
    ) -> Result<Option<Vec<Vec<Field>>>> {
        let sought = anchor.sought(subject.outline(), member);
        let most = if anchor.is_unique { 1 } else { ROWS_PER_LIST };
        self.fetch(subject, &sought, most).await
    }

    /// The rows from all of a subject's tables. `None` when there are none, and some table could
    /// not be asked.
    pub async fn fetch(
        &mut self,
        subject: &Subject<'_>,
        sought: &[(usize, Vec<u8>)],
        most: usize,
    ) -> Result<Option<Vec<Vec<Field>>>> {
        let (mut rows, mut is_whole) = (Vec::new(), subject.members.len() <= MOST_SHARDS);
        for outline in subject.members.iter().take(MOST_SHARDS) {
            let survey = &mut self.surveys[subject.source];
            match survey.rows(&outline.table, sought, most).await? {
                Some(found) => rows.extend(found),
                None => is_whole = false,
            }
        }
        Ok((is_whole || !rows.is_empty()).then_some(rows))
    }
}

/// Spread over the sample, which is in the order of its keys.
fn probed<'a, 'k>(shape: &'a Shape<'k>) -> impl Iterator<Item = &'a Member<'k>> {
    let step = (shape.members.len() / PROBES).max(1);
    shape.members.iter().step_by(step).take(PROBES)
}
