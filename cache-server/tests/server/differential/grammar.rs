//! A small grammar for generating command lines.
//!
//! | Notation | Gives |
//! |---|---|
//! | `GET`, `'a (b\x00'` | That word |
//! | `<name>` | What an earlier line `<name> = …` gives |
//! | `(a \| b)`, `[a]` | One of them; it or nothing |
//! | `{a}`, `9{a}`, `#{a}` | It 1 to 3 times; 1 to 9 times; their number and then 1 to 3 of them |
//! | `1..5`, `0.5..2.0` | A number in that inclusive range |
//! | `70*w`, `a & b` | `w` 70 times in one word; two words joined |

use std::collections::HashMap;
use std::iter::Peekable;

use fastrand::Rng;

use crate::wire::Word;

#[derive(Clone)]
pub enum Pattern {
    Word(Word),
    Integer(i64, i64),
    Float(f64, f64),
    /// One of several sequences.
    Choice(Vec<Vec<Pattern>>),
    Optional(Box<Pattern>),
    Repeated {
        body: Box<Pattern>,
        most: usize,
        counted: bool,
    },
    Joined(Box<Pattern>, Box<Pattern>),
}

impl Pattern {
    pub fn generate(&self, random: &mut Rng, words: &mut Vec<Word>) {
        match self {
            Self::Word(word) => words.push(word.clone()),
            Self::Integer(low, high) => words.push(random.i64(*low..=*high).to_string().into()),
            Self::Float(low, high) => {
                words.push((low + random.f64() * (high - low)).to_string().into())
            }
            Self::Choice(sequences) => {
                for part in &sequences[random.usize(..sequences.len())] {
                    part.generate(random, words);
                }
            }
            Self::Optional(body) if random.u8(..5) < 2 => body.generate(random, words),
            Self::Optional(_) => {}
            Self::Repeated {
                body,
                most,
                counted,
            } => {
                let times = random.usize(1..=*most);
                words.extend(counted.then(|| times.to_string().into()));
                (0..times).for_each(|_| body.generate(random, words));
            }
            Self::Joined(left, right) => {
                let mut parts = Vec::new();
                left.generate(random, &mut parts);
                right.generate(random, &mut parts);
                words.push(parts.concat());
            }
        }
    }
}

/// The lines that are not definitions: the words before a colon, and the pattern after it.
pub fn parse(text: &str) -> Vec<(Vec<&str>, Pattern)> {
    let (mut names, mut rules) = (HashMap::new(), Vec::new());
    for line in text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let pattern = |text| choice(&mut tokens(text).peekable(), &names);
        match line.split_once(" = ").filter(|_| line.starts_with('<')) {
            Some((name, body)) => drop(names.insert(name.trim(), pattern(body))),
            None => {
                let (traits, body) = line.split_once(": ").unwrap_or(("", line));
                rules.push((traits.split_whitespace().collect(), pattern(body)));
            }
        }
    }
    rules
}

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let len = match text.chars().next()? {
            '\'' => text[1..].find('\'').expect("a closing quote") + 2,
            '(' | ')' | '[' | ']' | '{' | '}' => 1,
            _ => match text.find([' ', ')', ']', '{', '}']) {
                Some(at) => at + usize::from(text[at..].starts_with('{')),
                None => text.len(),
            },
        };
        let token;
        (token, text) = text.split_at(len);
        Some(token)
    })
}

type Names<'a> = HashMap<&'a str, Pattern>;

/// Reads up to and including the closing bracket, or to the end.
fn choice<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>, names: &Names) -> Pattern {
    let (mut sequences, mut sequence) = (Vec::new(), Vec::new());
    while let Some(token) = tokens
        .next()
        .filter(|token| !matches!(*token, ")" | "]" | "}"))
    {
        if token == "|" {
            sequences.push(std::mem::take(&mut sequence));
            continue;
        }
        let mut part = term(token, tokens, names);
        while tokens.next_if_eq(&"&").is_some() {
            let right = term(tokens.next().expect("a word after &"), tokens, names);
            part = Pattern::Joined(Box::new(part), Box::new(right));
        }
        sequence.push(part);
    }
    sequences.push(sequence);
    Pattern::Choice(sequences)
}

fn term<'a>(
    token: &str,
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    names: &Names,
) -> Pattern {
    match (token, token.strip_suffix('{')) {
        ("(", _) => choice(tokens, names),
        ("[", _) => Pattern::Optional(Box::new(choice(tokens, names))),
        (_, Some(prefix)) => Pattern::Repeated {
            body: Box::new(choice(tokens, names)),
            most: prefix.parse().unwrap_or(3),
            counted: prefix == "#",
        },
        _ if token.starts_with('<') => names.get(token).expect(token).clone(),
        _ => literal(token),
    }
}

fn literal(token: &str) -> Pattern {
    if let Some(quoted) = token.strip_prefix('\'') {
        let mut pieces = quoted[..quoted.len() - 1].split("\\x");
        let mut word = Word::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            word.push(u8::from_str_radix(&piece[..2], 16).expect(token));
            word.extend(piece[2..].bytes());
        }
        return Pattern::Word(word);
    }
    if let Some((low, high)) = token.split_once("..") {
        return match (low.parse(), high.parse()) {
            (Ok(low), Ok(high)) => Pattern::Integer(low, high),
            _ => Pattern::Float(low.parse().expect(token), high.parse().expect(token)),
        };
    }
    let repeated = token
        .split_once('*')
        .and_then(|(times, text)| Some(text.repeat(times.parse().ok()?)));
    Pattern::Word(repeated.unwrap_or_else(|| token.to_owned()).into())
}
