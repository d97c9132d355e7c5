//! Lets a command ask for a key's value as the type that it works on.

use crate::value::{self, Collection};

pub trait Kind {
    fn of(collection: &Collection) -> Option<&Self>;
    fn of_mut(collection: &mut Collection) -> Option<&mut Self>;
    fn wrap(self) -> Collection;
}

/// Implements [`Kind`] for a type that has a variant of the same name.
macro_rules! kind {
    ($name:ident) => {
        impl Kind for value::$name {
            #[inline]
            fn of(collection: &Collection) -> Option<&Self> {
                match collection {
                    Collection::$name(value) => Some(value),
                    _ => None,
                }
            }

            #[inline]
            fn of_mut(collection: &mut Collection) -> Option<&mut Self> {
                match collection {
                    Collection::$name(value) => Some(value),
                    _ => None,
                }
            }

            fn wrap(self) -> Collection {
                Collection::$name(self)
            }
        }
    };
}

kind!(Bloom);
kind!(Hash);
kind!(List);
kind!(Set);
kind!(SortedSet);
kind!(Stream);
