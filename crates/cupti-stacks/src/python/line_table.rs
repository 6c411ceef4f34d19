//! Finds the source line of an instruction, in each of CPython's three formats of line table.

/// The line of the instruction `offset` bytes into code that begins on `first_line`.
pub(super) fn line_at(minor: u32, table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
    let delta = match minor {
        ..=9 => Some(delta_3_9(table, offset)),
        10 => delta_3_10(table, offset),
        _ => delta_3_11(table, offset),
    };
    u32::try_from(i64::from(first_line) + delta?).ok().filter(|line| *line > 0)
}

/// Each pair moves on by some bytes, and then by some lines.
fn delta_3_9(table: &[u8], offset: usize) -> i64 {
    let mut start = 0;
    let passed = table.as_chunks().0.iter().take_while(|[bytes, _]| {
        start += usize::from(*bytes);
        start <= offset
    });
    passed.map(|[_, lines]| i64::from(*lines as i8)).sum()
}

/// Each pair moves on by some lines, and covers some bytes. -128 lines stands for no line.
fn delta_3_10(table: &[u8], offset: usize) -> Option<i64> {
    let (mut end, mut delta) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let lines = Some(lines as i8).filter(|lines| *lines != i8::MIN);
        end += usize::from(bytes);
        delta += i64::from(lines.unwrap_or(0));
        if offset < end {
            return lines.map(|_| delta);
        }
    }
    None
}

/// Only the first byte of an entry has its top bit set. It holds the entry's form, and how many
/// instructions it covers.
fn delta_3_11(table: &[u8], offset: usize) -> Option<i64> {
    let (mut end, mut delta) = (0, 0i64);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let lines = match entry[0] >> 3 & 15 {
            0..=9 => Some(0),
            form @ 10..=12 => Some(i64::from(form) - 10),
            13 | 14 => Some(signed(&entry[1..])),
            _ => None,
        };
        end += 2 * (usize::from(entry[0] & 7) + 1);
        delta += lines.unwrap_or(0);
        if offset < end {
            return lines.map(|_| delta);
        }
    }
    None
}

/// Six bits a byte, the lowest first, with a seventh that says that more follow. The lowest bit of
/// the whole is the sign.
fn signed(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (byte, shift) in bytes.iter().zip((0..36).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_format_gives_steps_forwards_backwards_and_to_no_line() {
        let lines = |minor, table: &[u8]| [0, 2, 4, 6].map(|at| line_at(minor, table, 100, at));
        assert_eq!(lines(9, &[0, 1, 4, 127, 0, 3, 2, 0xfe]), [101, 101, 231, 229].map(Some));
        let expected = [Some(101), None, Some(51), None];
        assert_eq!(lines(10, &[2, 1, 2, 0x80, 2, -50i8 as u8]), expected);
        assert_eq!(lines(12, &[0xd8, 4, 9, 0xf8, 0xe8, 0x65, 0x01]), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_no_line_or_a_real_one(table: Vec<u8>, first_line: i32, offset in 0..300usize) {
            for minor in 9..=11 {
                prop_assert_ne!(line_at(minor, &table, first_line, offset), Some(0));
            }
        }
    }
}
