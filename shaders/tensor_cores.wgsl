// Subgroup matrices: 16 by 16 fragments of float16, multiplied into float32 by 32 threads together.
// Offsets and strides count array elements, of whatever type.

const SUBGROUP = 32u;
const SUBGROUPS = THREADS / SUBGROUP;

alias Left = subgroup_matrix_left<f16, 16, 16>;
alias Right = subgroup_matrix_right<f16, 16, 16>;
alias Sum = subgroup_matrix_result<f32, 16, 16>;

var<workgroup> probe_halves: array<vec4h, 64>;
var<workgroup> probe_words: array<vec4u, 64>;

// The feature is a draft. It is used only where this, which has every form that we need, compiles.
fn tensor_core_probe(group: u32, thread: u32) {
  probe_halves[thread] = bitcast<vec4h>(vec2u(group));
  workgroupBarrier();
  let left = subgroupMatrixLoad<Left, row_major>(&probe_halves, 0, 4);
  let right = subgroupMatrixLoad<Right, col_major>(&probe_words, 0, 4);
  var sums: array<Sum, 1>;
  sums[0] = subgroupMatrixMultiplyAccumulate(left, right, sums[0]);
  subgroupMatrixStore<row_major>(&probe_words, 0, sums[0], 4);
}
