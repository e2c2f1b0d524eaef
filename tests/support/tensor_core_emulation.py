"""Rewrites subgroup-matrix shaders into plain WGSL, so that software adapters can run their logic.

Each of a subgroup's 32 threads holds half a row of a sum, with the row and columns that it needs.
"""

import re

_LIBRARY = """
alias vec4h = vec4f;
alias Left = array<f32, 16>;
alias Right = array<f32, 128>;
alias Sum = array<f32, 8>;
var<private> emulated_lane: u32;
fn emulated_pack(x: vec4f) -> vec2u { return vec2u(pack2x16float(x.xy), pack2x16float(x.zw)); }
fn emulated_unpack(x: vec2u) -> vec4f { return vec4f(unpack2x16float(x.x), unpack2x16float(x.y)); }
fn subgroupMatrixMultiplyAccumulate(given_left: Left, given_right: Right, given: Sum) -> Sum {
  var left = given_left; var right = given_right; var sum = given;
  for (var n = 0u; n < 128; n++) { sum[n % 8] += left[n / 8] * right[n]; }
  return sum;
}
"""
_ROW_AND_COLUMN = {
    "Left": "vec2u(emulated_lane / 2, n)",
    "Right": "vec2u(n / 8, emulated_lane % 2 * 8 + n % 8)",
}


def emulate(source):
    functions = {}

    def load(match):
        kind, order, array = match.groups()
        name = f"load_{kind}_{order}_{array}"
        element = f"{array}[offset + at.x * stride + at.y / 4][at.y % 4]"
        if array == "octets":
            word = "octets[offset + at.x * stride + at.y / 8][at.y % 8 / 2]"
            element = f"unpack2x16float({word})[at.y % 2]"
        swizzle = "xy" if order == "row_major" else "yx"
        functions[name] = f"""fn {name}(offset: u32, stride: u32) -> {kind} {{
          var result: {kind};
          for (var n = 0u; n < {16 if kind == "Left" else 128}; n++) {{
            let at = {_ROW_AND_COLUMN[kind]}.{swizzle};
            result[n] = {element};
          }}
          return result;
        }}"""
        return f"{name}("

    def store(match):
        cast = "bitcast<vec4u>" if match[1] == "octets" else ""
        name = f"store_fragment_{match[1]}"
        functions[name] = f"""fn {name}(offset: u32, sum: Sum, stride: u32) {{
          let at = offset + emulated_lane / 2 * stride + emulated_lane % 2 * 2;
          {match[1]}[at] = {cast}(vec4f(sum[0], sum[1], sum[2], sum[3]));
          {match[1]}[at + 1] = {cast}(vec4f(sum[4], sum[5], sum[6], sum[7]));
        }}"""
        return f"{name}("

    source = re.sub(r"^(enable |diagnostic\(|alias \w+ = subgroup_).*\n", "", source, flags=re.M)
    source = re.sub(r"subgroupMatrixLoad<(\w+), (\w+)>\(\s*&(\w+),", load, source)
    source = re.sub(r"subgroupMatrixStore<row_major>\(\s*&(\w+),", store, source)
    source = source.replace("bitcast<vec4h>(", "emulated_unpack(")
    source = source.replace("bitcast<vec2u>(vec4h(", "emulated_pack((")
    source = source.replace("let group = p.", "emulated_lane = thread % 32; let group = p.")
    return "\n".join([source, _LIBRARY, *functions.values()])
