// Gather and scatter, which also serve embeddings. The indexed tensor is seen as (position among
// the indices, place along the indexed dimension).

// A bad index raises, and gives `p.size`.
fn checked_place(index: i32) -> u32 {
  let place = u32(select(index, index + i32(p.size), p.wraps != 0 && index < 0));
  raise_if(place >= p.size, BAD_INDEX);
  return min(place, p.size);
}

fn gather(group: u32, thread: u32) {
  let position = group * THREADS + thread;
  if (position < p.count) {
    let place = checked_place(load_index(position));
    store_out(position, select(0, load_source(position, place), place < p.size));
  }
}

fn scatter(group: u32, thread: u32) {
  let position = group * THREADS + thread;
  if (position < p.count) {
    let place = checked_place(load_index(position));
    if (place < p.size) {
      put(position, place, load_source(position));
    }
  }
}

fn overwrite(position: u32, place: u32, value: Number) {
  store_out(position, place, value);
}

fn add_atomically(position: u32, place: u32, value: Number) {
  // Repeating the sum lets `operation` notice an overflow.
  _ = operation(add_out(position, place, value), value);
}

fn set_if_true(position: u32, place: u32, value: Number) {
  if (value != 0) {
    store_out(position, place, 1);
  }
}

const COLUMN_THREADS = 32u;
const ROW_THREADS = THREADS / COLUMN_THREADS;

// Bit b of word w: whether index w * 32 + b of this stretch names the workgroup's row.
var<workgroup> matches: array<u32, THREADS>;
var<workgroup> has_earlier_match: atomic<u32>;
var<workgroup> row_sums: array<vec4f, THREADS>;

// Adds rows of the source to the rows that the indices name, as in an embedding's gradient.
// One workgroup gathers all that goes to one row, in a fixed order, so results repeat exactly.
// It finds its row by number, or as the first index that names it, whichever are fewer.
fn scatter_rows(group: u32, thread: u32) {
  let candidate = group / p.column_tiles;
  let by_index = p.indices <= p.size;
  var row = candidate;
  if (by_index) {
    row = checked_place(load_index(candidate));
  }
  let column = (group % p.column_tiles * COLUMN_THREADS + thread % COLUMN_THREADS) * 4;

  // lavapipe does not clear workgroup memory.
  atomicStore(&has_earlier_match, 0u);
  workgroupBarrier();

  var sum = vec4f();
  for (var stretch = 0u; stretch < p.indices; stretch += THREADS * 32) {
    let words = min(THREADS, (p.indices - stretch + 31) / 32);
    let first = stretch + thread * 32;
    var word = 0u;
    for (var position = first; position < min(first + 32, p.indices); position++) {
      word |= u32(checked_place(load_index(position)) == row) << (position - first);
    }
    if (by_index && word != 0 && first + firstTrailingBit(word) < candidate) {
      atomicStore(&has_earlier_match, 1u);
    }
    matches[thread] = word;
    workgroupBarrier();

    if (atomicLoad(&has_earlier_match) == 0 && column < p.columns) {
      for (var w = thread / COLUMN_THREADS; w < words; w += ROW_THREADS) {
        for (var bits = matches[w]; bits != 0; bits &= bits - 1) {
          sum += load4_source(stretch + w * 32 + firstTrailingBit(bits), column);
        }
      }
    }
    workgroupBarrier();
  }

  row_sums[thread] = sum;
  workgroupBarrier();
  if (thread >= COLUMN_THREADS || row >= p.size || atomicLoad(&has_earlier_match) != 0) {
    return;
  }
  for (var other = 1u; other < ROW_THREADS; other++) {
    sum += row_sums[other * COLUMN_THREADS + thread];
  }
  for (var lane = 0u; lane < 4 && column + lane < p.columns; lane++) {
    store_out(row, column + lane, load_out(row, column + lane) + sum[lane]);
  }
}
