//! Turns the grammar's rules into commands, and damages some of them.
//!
//! Besides the kinds of [`Comparison`], a rule may have these traits:
//!
//! | Trait | Meaning |
//! |---|---|
//! | `seed` | It makes data, so it is chosen more often |
//! | `later` | Redis 7.2 lacks it, so Redis 8.8 is the oracle |
//! | `blocking` | It runs inside MULTI, where it cannot wait |
//! | `timed` | Damage must not turn one of its arguments into a short time |
//! | `fixed` | It is never damaged, because the reply could become unspecified |

use fastrand::Rng;

use super::comparison::Comparison;
use super::grammar::{self, Pattern};
use crate::wire::{Word, words};

/// No time that these spell can run out during a test.
const JUNK: &[&str] = &[
    "",
    "x",
    "0",
    "-1",
    "1.5",
    " 1",
    "+1",
    "01",
    "1e3",
    "nan",
    "inf",
    "(",
    "-",
    "+",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
    "18446744073709551616",
];

#[derive(Clone)]
pub struct Step {
    pub command: Vec<Word>,
    pub comparison: Comparison,
}

impl Step {
    pub fn exact(text: &str) -> Self {
        Self {
            command: words(text),
            comparison: Comparison::Exact,
        }
    }

    /// In lower case.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.command[0]).to_lowercase()
    }
}

pub struct Rule {
    traits: Vec<&'static str>,
    pattern: Pattern,
}

pub fn rules() -> Vec<Rule> {
    let rules = grammar::parse(include_str!("commands.grammar")).into_iter();
    rules
        .map(|(traits, pattern)| Rule { traits, pattern })
        .collect()
}

impl Rule {
    pub fn is(&self, name: &str) -> bool {
        self.traits.contains(&name)
    }

    /// The commands of one line, as the grammar gives them.
    pub fn commands(&self, random: &mut Rng) -> Vec<Vec<Word>> {
        let mut line = Vec::new();
        self.pattern.generate(random, &mut line);
        line.split(|word| word == b";")
            .map(<[Word]>::to_vec)
            .collect()
    }

    pub fn steps(&self, random: &mut Rng, may_damage: bool) -> Vec<Step> {
        let mut commands = self.commands(random);
        if may_damage && !self.is("fixed") && commands.len() == 1 && random.u8(..5) == 0 {
            self.damage(&mut commands[0], random);
        }
        let comparison = Comparison::named(&self.traits);
        let mut steps: Vec<Step> = commands
            .into_iter()
            .map(|command| Step {
                command,
                comparison,
            })
            .collect();
        if self.is("blocking") {
            steps.insert(0, Step::exact("MULTI"));
            steps.push(Step::exact("EXEC"));
        }
        steps
    }

    fn damage(&self, command: &mut Vec<Word>, random: &mut Rng) {
        let at = random.usize(1..=command.len());
        let junk = Word::from(JUNK[random.usize(..JUNK.len())]);
        let kinds = if self.is("timed") { 4 } else { 6 };
        match random.u8(..kinds) {
            _ if at == command.len() => command.push(junk),
            0 => command.truncate(at),
            1 => command
                .iter_mut()
                .for_each(|word| word.make_ascii_lowercase()),
            2 | 3 => command[at] = junk,
            4 => drop(command.remove(at)),
            _ => {
                let other = self.commands(random).remove(0);
                command.splice(at..at, other[random.usize(..other.len())..].to_vec());
            }
        }
    }
}
