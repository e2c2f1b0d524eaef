// Carries letters through shared memory, a piece at a time, to a worker that may be blocked. Such a
// worker gets no messages, but it can send them.

const PIECE_BYTES = 4 << 20;
// The words before the piece. The sender alone sets the first two, and the receiver clears them.
const [IS_FULL, HAS_RUNG, HEAD_BYTES, BODY_BYTES] = [0, 1, 2, 3];
const WORDS = 4;

/** @typedef {{ head: any, body: Uint8Array }} Letter */

export const createMailbox = () => new SharedArrayBuffer(4 * WORDS + PIECE_BYTES);

export class Sender {
  /** @type {{ bytes: Uint8Array, headBytes: number, sent: number }[]} */
  #queue = [];
  #words;
  #piece;
  #ring;

  /**
   * @param {SharedArrayBuffer} mailbox
   * @param {() => void} ring posts a message on which the receiver calls `answerRing`
   */
  constructor(mailbox, ring) {
    this.#words = new Int32Array(mailbox, 0, WORDS);
    this.#piece = new Uint8Array(mailbox, 4 * WORDS);
    this.#ring = ring;
  }

  /** @param {unknown} head what JSON can hold @param {Uint8Array} [body] */
  send(head, body = new Uint8Array()) {
    const text = new TextEncoder().encode(JSON.stringify(head));
    const bytes = new Uint8Array(text.length + body.length);
    bytes.set(text);
    bytes.set(body, text.length);
    this.#queue.push({ bytes, headBytes: text.length, sent: 0 });
    this.refill();
  }

  /** Puts in the next piece, if there is one and the last has been taken. */
  refill() {
    const [letter] = this.#queue;
    const words = this.#words;
    if (!letter || Atomics.load(words, IS_FULL)) return;
    this.#piece.set(letter.bytes.subarray(letter.sent, (letter.sent += PIECE_BYTES)));
    if (letter.sent >= letter.bytes.length) this.#queue.shift();
    words[HEAD_BYTES] = letter.headBytes;
    words[BODY_BYTES] = letter.bytes.length - letter.headBytes;
    Atomics.store(words, IS_FULL, 1);
    Atomics.notify(words, IS_FULL);
    // One ring at a time, or they would pile up while the receiver stays blocked.
    if (!Atomics.exchange(words, HAS_RUNG, 1)) this.#ring();
  }
}

export class Receiver {
  /** @type {Uint8Array | undefined} The letter that is arriving. */
  #bytes;
  #received = 0;
  #words;
  #piece;
  #askForMore;
  #deliver;

  /**
   * @param {SharedArrayBuffer} mailbox
   * @param {() => void} askForMore posts a message on which the sender calls `refill`
   * @param {(letter: Letter) => void} deliver
   */
  constructor(mailbox, askForMore, deliver) {
    this.#words = new Int32Array(mailbox, 0, WORDS);
    this.#piece = new Uint8Array(mailbox, 4 * WORDS);
    this.#askForMore = askForMore;
    this.#deliver = deliver;
  }

  answerRing() {
    Atomics.store(this.#words, HAS_RUNG, 0);
    this.#take();
  }

  /** Blocks until it has taken a piece, or the time is up. @param {number} milliseconds */
  wait(milliseconds) {
    Atomics.wait(this.#words, IS_FULL, 0, milliseconds);
    this.#take();
  }

  #take() {
    const words = this.#words;
    if (!Atomics.load(words, IS_FULL)) return;
    const headBytes = words[HEAD_BYTES];
    const bytes = (this.#bytes ??= new Uint8Array(headBytes + (words[BODY_BYTES] >>> 0)));
    bytes.set(this.#piece.subarray(0, bytes.length - this.#received), this.#received);
    this.#received += PIECE_BYTES;
    Atomics.store(words, IS_FULL, 0);
    this.#askForMore();
    if (this.#received < bytes.length) return;
    this.#bytes = undefined;
    this.#received = 0;
    const head = JSON.parse(new TextDecoder().decode(bytes.subarray(0, headBytes)));
    this.#deliver({ head, body: bytes.subarray(headBytes) });
  }
}
