// Reads a matrix whose weights have CODE_BITS bits each. webml/core/packing.py has the format.

// Four weights from a multiple of 4. They lie in one word, and share a scale and an offset.
fn packed_quad(batch: u32, row: u32, column: u32) -> vec4f {
  let pair = unpack_bfloat(u32(load_scales(row, column >> 5)));
  let word = u32(load_codes(row, column >> select(3u, 2u, CODE_BITS == 8)));
  let shifts = vec4u(0, 8, 16, 24) + select(column & 4, 0u, CODE_BITS == 8);
  let codes = (vec4u(word) >> shifts) & vec4u((1u << CODE_BITS) - 1);
  return fma(vec4f(codes), vec4f(pair.x), vec4f(pair.y));
}

// Looks up whole rows, with a thread for each quad of the result.
fn packed_gather(group: u32, thread: u32) {
  let quad = group * THREADS + thread;
  if (quad < p.count) {
    let line = quad / p.row_quads;
    let column = (quad - line * p.row_quads) * 4;
    let row = checked_place(load_index(line));
    put4_out(line, column, select(vec4f(), packed_quad(0, row, column), row < p.size));
  }
}
