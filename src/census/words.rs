//! Names as programmers vary them: `order_items`, `OrderItem` and `order-item` are one.

/// Words that mark a key as the only copy of its data, or as a lock. Deleting one does harm.
const STATE: [&str; 33] = [
    "attempt",
    "blacklist",
    "bull",
    "captcha",
    "celery",
    "counter",
    "csrf",
    "draft",
    "hit",
    "idempotency",
    "incr",
    "job",
    "jwt",
    "lease",
    "like",
    "limit",
    "lock",
    "login",
    "mutex",
    "nonce",
    "otp",
    "queue",
    "quota",
    "rate",
    "ratelimit",
    "redisson",
    "semaphore",
    "sess",
    "session",
    "sidekiq",
    "throttle",
    "token",
    "view",
];

/// The words of a name or of a key's literal text, in lower case.
pub fn split(text: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut previous = ' ';
    for character in text.chars() {
        if !character.is_alphanumeric() || (character.is_uppercase() && previous.is_lowercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| character.is_alphanumeric()) {
            word.extend(character.to_lowercase());
        }
        previous = character;
    }
    words.retain(|word| !word.is_empty());
    words
}

/// A name without its case and punctuation.
pub fn plain(name: &str) -> String {
    split(name).concat()
}

/// The same text for a name's singular and plural. It need not be a word.
pub fn stem(name: &str) -> String {
    let name = plain(name);
    if let Some(start) = name.strip_suffix("people") {
        return format!("{start}person");
    }
    if let Some(start) = name.strip_suffix("children") {
        return format!("{start}child");
    }
    match name.trim_end_matches(['s', 'e', 'y', 'i']) {
        short if short.len() >= 2 => short.to_owned(),
        _ => name,
    }
}

pub fn marks_state(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    STATE.contains(&word.as_str()) || word.strip_suffix('s').is_some_and(|it| STATE.contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_share_a_stem() {
        for names in [
            ["order_items", "OrderItem", "order-item"],
            ["categories", "Category", "CATEGORY"],
            ["addresses", "address", "Address"],
            ["movies", "movie", "Movie"],
            ["people", "person", "Person"],
            ["boxes", "box", "Box"],
        ] {
            assert!(
                names.iter().all(|it| stem(it) == stem(names[0])),
                "{names:?}"
            );
        }
        assert_ne!(stem("orders"), stem("order_items"));
    }
}
