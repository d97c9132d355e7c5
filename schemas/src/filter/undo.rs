//! From a filter's output back to its input, for the filters that lose nothing.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};

use super::{Chain, Filter, java};

impl Chain {
    /// Case counts as nothing lost, which holds where the column's collation ignores it.
    pub fn is_reversible(&self) -> bool {
        use Filter::*;
        self.0.iter().all(|filter| {
            matches!(
                filter,
                Lower | Upper | Hex | Base64 | Base64Url | Url | Quote
            ) || matches!(filter, Uuid { .. } | JavaString | JavaNumber(_))
        })
    }

    /// Whether two spellings of one text give one output.
    pub fn folds_case(&self) -> bool {
        use Filter::*;
        let mut on_text = (self.0.iter()).take_while(|it| !matches!(it, Hex | Uuid { .. }));
        on_text.any(|filter| matches!(filter, Lower | Upper))
    }

    /// The inputs that may have given this output.
    pub fn undo(&self, output: &[u8]) -> Vec<Vec<u8>> {
        self.0.iter().rfold(vec![output.to_vec()], |texts, filter| {
            let inputs = texts.iter().filter_map(|text| filter.undo(text));
            inputs.flatten().collect()
        })
    }
}

impl Filter {
    fn undo(&self, output: &[u8]) -> Option<Vec<Vec<u8>>> {
        Some(vec![match self {
            Self::Lower | Self::Upper => output.into(),
            Self::Hex => hex::decode(output).ok()?,
            Self::Base64 => BASE64_STANDARD.decode(output).ok()?,
            Self::Base64Url => BASE64_URL_SAFE_NO_PAD.decode(output).ok()?,
            Self::Url => percent_encoding::percent_decode(output).collect(),
            Self::Quote => serde_json::from_slice::<String>(output).ok()?.into(),
            Self::Uuid { swaps } => return uuid_spellings(output, *swaps),
            Self::JavaString => java::read_string(output)?.into(),
            Self::JavaNumber(class) => class.read(output)?.to_string().into(),
            _ => return None,
        }])
    }
}

/// As bytes, and as digits with and without dashes in either case.
fn uuid_spellings(dashed: &[u8], swaps: bool) -> Option<Vec<Vec<u8>>> {
    let mut bytes = super::uuid_bytes(dashed)?;
    if swaps {
        bytes[4..8].rotate_right(2);
        bytes[..8].rotate_right(4);
    }
    let texts = [hex::encode(bytes), super::dashed_uuid(&bytes, false)?];
    let texts = texts
        .iter()
        .flat_map(|text| [text.clone(), text.to_uppercase()]);
    Some(texts.map(Vec::from).chain([bytes.into()]).collect())
}
