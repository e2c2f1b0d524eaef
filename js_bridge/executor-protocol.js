// The messages that Python sends. webml/backends/webgpu/protocol.py describes each command.

/** @typedef {{ opcode: number, words: Uint32Array, payload: Uint8Array<ArrayBuffer> }} Command */

export const PIPELINE = 1;
export const DROP_PIPELINE = 2;
export const PROGRAM = 3;
export const DROP_PROGRAM = 4;
export const ALLOCATE = 5;
export const DESTROY = 6;
export const WRITE = 7;
export const RUN = 8;
export const READ = 9;
export const RESUME = 10;

export const FAULT_BUFFER = 0;
export const FAULT_BYTES = 16;
export const EARLY_COPY = 0xfffffffe;
export const EARLY_BYTES = 4;

/** @type {GPUBufferBindingType[]} */
export const BINDING_TYPES = ["uniform", "read-only-storage", "storage"];

/** @param {Uint8Array<ArrayBuffer>} bytes */
export function parseCommands(bytes) {
  /** @type {Command[]} */
  const commands = [];
  const all = new Uint32Array(bytes.buffer, bytes.byteOffset, bytes.length >>> 2);
  let position = 0;
  while (position * 4 < bytes.length) {
    const [opcode, count, size] = all.subarray(position, position + 3);
    const payloadStart = position + 3 + count;
    const end = payloadStart + Math.ceil(size / 4);
    const isWhole = end <= all.length;
    if (!isWhole || opcode < PIPELINE || opcode > RESUME) throw new Error("malformed message");
    const payload = bytes.subarray(payloadStart * 4, payloadStart * 4 + size);
    commands.push({ opcode, words: all.subarray(position + 3, payloadStart), payload });
    position = end;
  }
  return commands;
}
