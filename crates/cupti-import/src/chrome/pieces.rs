//! Scanned events and header members, in a form that one thread can hand to another.

use super::event::Event;
use crate::json::{Object, Position, Value};

/// Where a value lies in the text. It is empty if the event has none.
type Bounds = [u32; 2];

#[derive(Default)]
pub struct Pieces {
    text: Vec<u8>,
    /// Each event's own values, and then the keys and values of its arguments.
    values: Vec<Bounds>,
    /// For each piece, whether it is an event, and how many values it has.
    sizes: Vec<(bool, u32)>,
    /// Where in the file each piece begins.
    pub positions: Vec<Position>,
}

pub enum Piece<'a, 'b> {
    /// A key and its value in the object around the events.
    Member(Value<'a>, Value<'a>),
    Event(&'b Event<'a>),
}

impl Pieces {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.values.clear();
        self.sizes.clear();
        self.positions.clear();
    }

    pub fn push_member(&mut self, key: Value<'_>, value: Value<'_>) {
        for text in [key, value].map(Value::written) {
            let start = self.text.len() as u32;
            self.text.extend_from_slice(text);
            self.values.push([start, self.text.len() as u32]);
        }
        self.sizes.push((false, 2));
    }

    /// Adds an event that was scanned from `text`.
    #[inline]
    pub fn push_event(&mut self, event: &Event<'_>, text: &[u8]) {
        let offset = self.text.len() as u32;
        let bounds = |part: &[u8]| match text.as_ptr_range().contains(&part.as_ptr()) {
            true => {
                let start = offset + (part.as_ptr().addr() - text.as_ptr().addr()) as u32;
                [start, start + part.len() as u32]
            }
            false => [0; 2],
        };
        self.text.extend_from_slice(text);
        let before = self.values.len();
        self.values.extend(event.parts().map(bounds));
        let arguments = event.args.members().iter();
        self.values
            .extend(arguments.flat_map(|(key, value)| [key, value].map(|it| bounds(it.written()))));
        self.sizes.push((true, (self.values.len() - before) as u32));
    }

    /// Calls `take` on each piece until it fails. The error is returned with that piece's position.
    #[inline]
    pub fn try_for_each<E>(
        &self,
        mut take: impl FnMut(Piece<'_, '_>) -> Result<(), E>,
    ) -> Result<(), (E, Position)> {
        let text = |[start, end]: Bounds| &self.text[start as usize..end as usize];
        let pair =
            |[key, value]: [Bounds; 2]| (Value::scanned(text(key)), Value::scanned(text(value)));
        let (mut values, mut args) = (&self.values[..], Object::default());
        for (&(is_event, count), position) in self.sizes.iter().zip(&self.positions) {
            let own;
            (own, values) = values.split_at(count as usize);
            let taken = match own.split_first_chunk().filter(|_| is_event) {
                Some((parts, arguments)) => {
                    args.refill(arguments.as_chunks().0.iter().copied().map(pair));
                    let event = Event::from_parts(parts.map(text), args);
                    let taken = take(Piece::Event(&event));
                    args = event.args;
                    taken
                }
                None => {
                    let (key, value) = pair([own[0], own[1]]);
                    take(Piece::Member(key, value))
                }
            };
            taken.map_err(|error| (error, *position))?;
        }
        Ok(())
    }
}
