//! What happened at each depth: how many requests a pod had in hand.

/// Depths below this have a row each; above it, eight rows share each doubling.
const EXACT_DEPTHS: u32 = 64;
const DEEPEST: u32 = 65_535;
const ROWS: u32 = 144;

fn row_of(depth: u32) -> u32 {
    let depth = depth.min(DEEPEST);
    if depth < EXACT_DEPTHS {
        return depth;
    }
    let shift = depth.ilog2().saturating_sub(3);
    // Depth 64 has shift 3 and leading bits 8, and must land on row 64.
    (shift << 3).saturating_add(depth >> shift).saturating_add(32)
}

fn depth_of(row: u32) -> u32 {
    let row = row.min(ROWS - 1);
    if row < EXACT_DEPTHS {
        return row;
    }
    let shift = (row >> 3).saturating_sub(5);
    (8 | row & 7) << shift | (1 << shift) >> 1
}

/// One depth of a [`DepthTable`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DepthRow {
    pub depth: u32,
    /// Successful requests that found this many others on arrival, and their total latency.
    pub requests: u64,
    pub latency_micros: u64,
    /// How long the pod stayed at this depth. Not kept for depth 0.
    pub dwell_micros: u64,
}

/// Latency by depth on arrival, and time spent at each depth.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DepthTable {
    #[prost(uint32, tag = "1")]
    first_row: u32,
    /// Triples of (requests, latency, dwell), one for each row from `first_row` on.
    #[prost(uint64, repeated, tag = "2")]
    cells: Vec<u64>,
}

impl DepthTable {
    pub fn rows(&self) -> impl Iterator<Item = DepthRow> {
        self.numbered_rows().map(|(row, &[requests, latency_micros, dwell_micros])| DepthRow {
            depth: depth_of(row),
            requests,
            latency_micros,
            dwell_micros,
        })
    }

    pub fn add_request(&mut self, depth: u32, latency_micros: u64) {
        self.add_to_row(row_of(depth), [1, latency_micros, 0]);
    }

    pub fn add_dwell(&mut self, depth: u32, micros: u64) {
        if depth > 0 && micros > 0 {
            self.add_to_row(row_of(depth), [0, 0, micros]);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.numbered_rows().for_each(|(row, &amounts)| self.add_to_row(row, amounts));
    }

    /// Empties the table but keeps its memory, and returns what it held without the leading empty rows.
    pub(crate) fn take(&mut self) -> Self {
        let rows = self.cells.as_chunks::<3>().0;
        let empty = rows.iter().take_while(|row| **row == [0; 3]).count();
        let cells = rows.get(empty..).unwrap_or_default().as_flattened().to_vec();
        let first_row = if cells.is_empty() { 0 } else { self.first_row.saturating_add(empty as u32) };
        self.cells.clear();
        Self { first_row, cells }
    }

    pub(crate) fn is_well_formed(&self, largest_cell: u64) -> bool {
        self.cells.len().is_multiple_of(3)
            && (self.cells.len() / 3).saturating_add(self.first_row as usize) <= ROWS as usize
            && self.cells.iter().all(|&cell| cell <= largest_cell)
    }

    fn numbered_rows(&self) -> impl Iterator<Item = (u32, &[u64; 3])> {
        (self.first_row..ROWS).zip(self.cells.as_chunks().0)
    }

    #[inline]
    fn add_to_row(&mut self, row: u32, amounts: [u64; 3]) {
        if self.first_row > 0 {
            let padding = (self.first_row.min(ROWS) as usize).saturating_mul(3);
            self.cells.splice(..0, std::iter::repeat_n(0, padding));
            self.first_row = 0;
        }
        let start = (row as usize).saturating_mul(3);
        if self.cells.len() <= start {
            self.cells.resize(start.saturating_add(3), 0);
        }
        for (cell, amount) in self.cells.iter_mut().skip(start).zip(amounts) {
            *cell = cell.saturating_add(amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depths_are_exact_when_small_and_within_a_sixteenth_when_large() {
        for depth in 0..=DEEPEST {
            let allowed = if depth < EXACT_DEPTHS { 0 } else { depth / 16 };
            assert!(depth_of(row_of(depth)).abs_diff(depth) <= allowed, "depth {depth}");
        }
        assert_eq!(row_of(u32::MAX), ROWS - 1);
    }

    #[test]
    fn tables_that_start_at_different_depths_add_up() {
        let table = |depth| {
            let mut table = DepthTable::default();
            table.add_request(depth, 100);
            table.take()
        };
        let mut sum = table(5);
        sum.add(&table(2));
        sum.add(&table(5));
        let used: Vec<_> =
            sum.rows().filter(|row| row.requests > 0).map(|row| (row.depth, row.latency_micros)).collect();
        assert_eq!(used, [(2, 100), (5, 200)]);
    }
}
