// Copies of messages, which have to outlast the call that brought them out of Python's memory.

const LARGE_BYTES = 1 << 20;

/** Uses the memory of large copies again: filling fresh memory takes several times as long. */
export class Copies {
  /** @type {WeakRef<ArrayBuffer>[]} Weak, so that they go once a model has been moved. */
  #spare = [];

  /** @param {Uint8Array<ArrayBuffer>} bytes */
  make(bytes) {
    if (bytes.length < LARGE_BYTES) return bytes.slice();
    const copy = new Uint8Array(this.#take(bytes.length), 0, bytes.length);
    copy.set(bytes);
    return copy;
  }

  /** @param {Uint8Array<ArrayBuffer>} copy Nothing may read it afterwards. */
  giveBack(copy) {
    if (copy.length >= LARGE_BYTES) this.#spare.push(new WeakRef(copy.buffer));
  }

  /** @param {number} size */
  #take(size) {
    while (this.#spare.length) {
      const buffer = this.#spare.pop()?.deref();
      if (buffer && buffer.byteLength >= size) return buffer;
    }
    // With some room, since the next message is often a little longer.
    return new ArrayBuffer(size + (size >>> 2));
  }
}
