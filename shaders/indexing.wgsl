// Gather and scatter, which also serve embeddings. The indexed tensor is seen as (position among
// the indices, place along the indexed dimension).

// A bad index gives `p.size`.
fn place_of(index: i32) -> u32 {
  return min(u32(select(index, index + i32(p.size), p.wraps != 0 && index < 0)), p.size);
}

fn checked_place(index: i32) -> u32 {
  let place = place_of(index);
  raise_if(place == p.size, BAD_INDEX);
  return place;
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

// A scatter that is fused into the kernel which computes its source.
fn scatter_result(position: u32, value: Number) {
  let within = position - p.scatter_offset;
  if (within < p.scatter_size) {
    let place = checked_place(load_index(within));
    if (place < p.size) {
      overwrite(within, place, value);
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

const ROW_QUAD_THREADS = 32u;
const ADDING_THREADS = THREADS / ROW_QUAD_THREADS;

// Bit b of word w: whether index w * 32 + b of this stretch names the workgroup's row.
var<workgroup> matches: array<u32, THREADS>;
var<workgroup> row_sums: array<vec4f, THREADS>;

// With fewer indices than rows, one of the indices that name a row claims it: any one will do.
// `claims` has that index for each row, and whether there are others.
fn claim_rows(group: u32, thread: u32) {
  let position = group * THREADS + thread;
  if (position >= p.count) {
    return;
  }
  let row = checked_place(load_index(position));
  if (!FINDS_RIVALS) {
    store_claims(row, 0, i32(position));
    store_claims(row, 1, 0);
  } else if (load_claims(row, 0) != i32(position)) {
    store_claims(row, 1, 1);
  }
}

// Adds rows of the source to the rows that the indices name, as in an embedding's gradient.
// One workgroup gathers all that goes to one row, in a fixed order, so results repeat exactly.
// It finds its row by number, or as the index that claimed it.
fn scatter_rows(group: u32, thread: u32) {
  let candidate = group / p.column_tiles;
  var row = candidate;
  var searched = vec2u(0, p.indices);
  if (HAS_CLAIMS) {
    row = place_of(load_index(candidate));
    if (row == p.size || u32(load_claims(row, 0)) != candidate) {
      return;
    }
    searched = select(searched, candidate + vec2u(0, 1), load_claims(row, 1) == 0);
  }
  let column = (group % p.column_tiles * ROW_QUAD_THREADS + thread % ROW_QUAD_THREADS) * 4;

  var sum = vec4f();
  for (var stretch = searched.x; stretch < searched.y; stretch += THREADS * 32) {
    let words = min(THREADS, (searched.y - stretch + 31) / 32);
    let first = stretch + thread * 32;
    var word = 0u;
    for (var position = first; position < min(first + 32, searched.y); position++) {
      word |= u32(checked_place(load_index(position)) == row) << (position - first);
    }
    matches[thread] = word;
    workgroupBarrier();

    if (column < p.columns) {
      for (var w = thread / ROW_QUAD_THREADS; w < words; w += ADDING_THREADS) {
        for (var bits = matches[w]; bits != 0; bits &= bits - 1) {
          sum += load4_source(stretch + w * 32 + firstTrailingBit(bits), column);
        }
      }
    }
    workgroupBarrier();
  }

  row_sums[thread] = sum;
  workgroupBarrier();
  if (thread >= ROW_QUAD_THREADS) {
    return;
  }
  for (var other = 1u; other < ADDING_THREADS; other++) {
    sum += row_sums[other * ROW_QUAD_THREADS + thread];
  }
  for (var lane = 0u; lane < 4 && column + lane < p.columns; lane++) {
    store_out(row, column + lane, load_out(row, column + lane) + sum[lane]);
  }
}
