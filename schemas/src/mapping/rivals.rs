//! Finds rules that would remove what another keeps in a mirror or a filter.

use std::collections::HashMap;

use super::compiler::Template;
use super::rule::{Mode, Rule};
use crate::pattern::{Part, Pattern};
use crate::problem::Problem;

pub(super) fn problems(rules: &[Rule]) -> Vec<Problem> {
    let outline = |template: &Template| template.get_ref().pattern(|_| vec![Part::ANYTHING]);
    let mut by_key = HashMap::<Pattern, Vec<(&Rule, Option<Pattern>)>>::new();
    let mut problems = Vec::new();
    let live = || rules.iter().filter(|it| it.mode == Mode::Live);
    for (rule, copy) in live().filter_map(|it| Some((it, it.copy()?))) {
        let (key, member) = copy.templates();
        let member = member.filter(|_| rule.mirror().is_some()).map(outline);
        let earlier = by_key.entry(outline(key)).or_default();
        let rival = earlier.iter().find(|(other, theirs)| {
            let may_meet = member.is_none() || theirs.is_none() || member == *theirs;
            may_meet && share_a_database(rule, other) && !have_one_query(rule, other)
        });
        match rival {
            Some((other, _)) => {
                let cause = format!("the rule at {} keeps these keys too", other.location());
                let mend = "give each its own keys, or match both tables with one table pattern";
                problems.push(rule.file.problem(key.span(), cause).with_help(mend));
            }
            None => earlier.push((rule, member)),
        }
    }
    for rule in live() {
        for template in rule.templates.iter().filter(|_| !by_key.is_empty()) {
            let mut keepers = by_key.get(&outline(template)).into_iter().flatten();
            let keeper = keepers.find(|(other, _)| share_a_database(rule, other));
            if let Some((other, _)) = keeper.filter(|_| rule.keep.is_empty()) {
                let cause = format!("this deletes what the rule at {} keeps", other.location());
                let mend = "remove it, since that rule brings those keys up to date";
                problems.push(rule.file.problem(template.span(), cause).with_help(mend));
            }
        }
    }
    problems
}

fn share_a_database(a: &Rule, b: &Rule) -> bool {
    a.db == b.db
        && a.cache
            .as_ref()
            .is_none_or(|it| b.deletes_from(it.get_ref()))
}

/// Such rules store the same value, whichever of their tables changes.
fn have_one_query(a: &Rule, b: &Rule) -> bool {
    let [a, b] = [a, b].map(|rule| {
        let mirror = rule.mirror()?;
        Some((
            mirror.form,
            mirror.query.as_ref()?.get_ref().render(&[], &[]),
        ))
    });
    a.is_some() && a == b
}
