//! Keeps passwords out of what other clients can read.

use crate::config::Directive;

/// The arguments of the command called `name`, with its secrets replaced.
pub fn redacted<'a>(
    name: &'a str,
    argv: &'a [&'a [u8]],
) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let follows = move |index: usize, distance: usize, option: &[u8]| {
        index > distance && argv[index - distance].eq_ignore_ascii_case(option)
    };
    let is_secret = move |index: usize| match name {
        "auth" => index >= 1,
        "acl|setuser" | "acl|getuser" | "acl|deluser" => index >= 2,
        "hello" => follows(index, 1, b"auth") || follows(index, 2, b"auth"),
        "migrate" => {
            follows(index, 1, b"auth") || follows(index, 1, b"auth2") || follows(index, 2, b"auth2")
        }
        // An unknown name may be a secret's, misspelt.
        "config|set" if index >= 3 && index % 2 == 1 => {
            Directive::find(argv[index - 1]).is_none_or(|row| row.secret)
        }
        _ => false,
    };
    (0..argv.len()).map(move |index| match is_secret(index) {
        true => b"(redacted)",
        false => argv[index],
    })
}
