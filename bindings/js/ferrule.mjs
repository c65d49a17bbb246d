// Ferrule for browsers, workers and Node. ferrule.d.mts documents it.
import {
  buffer,
  FerruleError,
  LARGEST_BLOCK,
  lib,
  pointerAt,
  releaseWorkers,
  reserveWorkers,
  Scope,
  start,
  threadCount,
} from "./core.mjs";
import { inputHandles, portAt, valueFrom } from "./values.mjs";

export { FerruleError };

/** @type {FinalizationRegistry<() => void>} */
const forgotten = new FinalizationRegistry((release) => release());

/** Something in the library's memory, which is given back by `free`, or else once it is collected. */
class Owner {
  #handle;
  #release;

  /**
   * @param {number} handle
   * @param {() => void} release It must not refer to the owner.
   */
  constructor(handle, release) {
    this.#handle = handle;
    this.#release = release;
    forgotten.register(this, release, this);
  }

  get handle() {
    if (!this.#handle) throw new FerruleError("INVALID_ARGUMENT", `this ${this.constructor.name} has been freed`);
    return this.#handle;
  }

  free() {
    if (forgotten.unregister(this)) this.#release();
    this.#handle = 0;
  }
}

/**
 * A state, a stream and a generator each have a pool of threads.
 * @param {number} threads
 * @param {(scope: Scope) => number} make
 * @param {(handle: number) => void} free
 * @returns {Promise<[number, () => void]>}
 */
async function withThreads(threads, make, free) {
  try {
    await reserveWorkers(threads);
    const handle = Scope.during(make);
    const release = () => {
      free(handle);
      releaseWorkers(threads);
    };
    return [handle, release];
  } catch (error) {
    releaseWorkers(threads);
    throw error;
  }
}

/**
 * @param {number} model
 * @param {(model: number, index: number) => number} port
 */
function portsOf(model, port) {
  const ports = [];
  while (port(model, ports.length)) ports.push(portAt(port(model, ports.length)));
  return ports;
}

/**
 * Takes over a tensor that the library made.
 * @param {Scope} scope
 * @param {number} tensor
 */
function owned(scope, tensor) {
  scope.defer(() => lib._fr_tensor_free(tensor));
  return tensor;
}

export class Model extends Owner {
  /** @param {number} handle */
  constructor(handle) {
    super(handle, lib._fr_model_free.bind(null, handle));
    this.inputs = portsOf(handle, lib._fr_model_input);
    this.outputs = portsOf(handle, lib._fr_model_output);
  }

  /** @param {import("./ferrule.d.mts").PlanOptions} options */
  async prepare({ threads: asked, symbols, shapes, ...others } = {}) {
    const threads = await threadCount(asked);
    const options = { device: "cpu", threads, set: symbols, shape: shapes, ...others };
    let plan = 0;
    const open = (/** @type {Scope} */ scope) => {
      plan = scope.make(lib._fr_plan_new, this.handle, scope.options(options));
      scope.defer(() => lib._fr_plan_free(plan)); // the state keeps it alive
      return scope.make(lib._fr_state_new, plan, 0);
    };
    const [state, release] = await withThreads(threads, open, lib._fr_state_free);
    return new Plan(state, release, plan, threads);
  }

  /**
   * @param {number} frames
   * @param {import("./ferrule.d.mts").PulseOptions} options
   */
  pulse(frames, { symbols, ...others } = {}) {
    const options = { set: symbols, ...others };
    return new Model(
      Scope.during((scope) => scope.make(lib._fr_model_pulse, this.handle, BigInt(frames), scope.options(options))),
    );
  }

  /** @param {number} [context] */
  decoder(context) {
    return new Model(
      Scope.during((scope) => scope.make(lib._fr_model_decoder, this.handle, scope.options({ context }))),
    );
  }
}

export class Plan extends Owner {
  #plan;

  /**
   * @param {number} state
   * @param {() => void} release
   * @param {number} plan
   * @param {number} threads
   */
  constructor(state, release, plan, threads) {
    super(state, release);
    this.#plan = plan;
    this.threads = threads;
    this.inputs = portsOf(lib._fr_plan_model(plan), lib._fr_model_input);
    this.outputs = portsOf(lib._fr_plan_model(plan), lib._fr_model_output);
  }

  /** @param {Record<string, unknown>} inputs */
  async run(inputs) {
    return Scope.during((scope) => {
      const handles = inputHandles(scope, inputs, this.inputs);
      const results = scope.pointers(this.outputs.map(() => 0));
      lib._fr_state_reset(this.handle);
      scope.call(lib._fr_state_run, this.handle, this.inputs.length, handles, this.outputs.length, results, 0);
      const tensors = this.outputs.map((_, index) => owned(scope, pointerAt(results + 4 * index)));
      return Object.fromEntries(this.outputs.map((port, index) => [port.name, valueFrom(scope, tensors[index])]));
    });
  }

  async stream() {
    const open = (/** @type {Scope} */ scope) => scope.make(lib._fr_stream_new, this.handle && this.#plan);
    return new Stream(...(await withThreads(this.threads, open, lib._fr_stream_free)), this);
  }

  async generator() {
    const open = (/** @type {Scope} */ scope) => scope.make(lib._fr_generator_new, this.handle && this.#plan, 0);
    return new Generator(...(await withThreads(this.threads, open, lib._fr_generator_free)));
  }
}

export class Stream extends Owner {
  #inputs;
  #outputs;

  /**
   * @param {number} handle
   * @param {() => void} release
   * @param {Plan} plan
   */
  constructor(handle, release, plan) {
    super(handle, release);
    this.#inputs = plan.inputs;
    this.#outputs = plan.outputs;
  }

  /** @param {Scope} scope */
  #pull(scope) {
    const frames = this.#outputs.map(({ name }, index) => {
      const place = scope.pointers([0]);
      scope.call(lib._fr_stream_pull, this.handle, index, place, 0);
      return [name, valueFrom(scope, owned(scope, pointerAt(place)))];
    });
    return Object.fromEntries(frames);
  }

  /** @param {Record<string, unknown>} inputs */
  push(inputs) {
    return Scope.during((scope) => {
      scope.call(lib._fr_stream_push, this.handle, this.#inputs.length, inputHandles(scope, inputs, this.#inputs));
      return this.#pull(scope);
    });
  }

  flush() {
    return Scope.during((scope) => {
      scope.call(lib._fr_stream_flush, this.handle);
      return this.#pull(scope);
    });
  }

  reset() {
    lib._fr_stream_reset(this.handle);
  }
}

export class Generator extends Owner {
  /** @param {Iterable<number>} tokens */
  append(tokens) {
    const listed = [...tokens];
    if (!listed.every((token) => token === (token | 0))) {
      throw new FerruleError("INVALID_INPUT", "a token is not a 32-bit integer");
    }
    Scope.during((scope) =>
      scope.call(lib._fr_generator_append, this.handle, 0, BigInt(listed.length), scope.copy(Int32Array.from(listed)))
    );
  }

  tokens() {
    return Scope.during((scope) => {
      const count = scope.pointers([0, 0]);
      const address = lib._fr_generator_tokens(this.handle, 0, count) >>> 0;
      return [...new Int32Array(buffer(), address, pointerAt(count))];
    });
  }

  /** @param {number} length */
  truncate(length) {
    Scope.during((scope) => scope.call(lib._fr_generator_truncate, this.handle, 0, BigInt(length)));
  }

  async logits() {
    return Scope.during(
      (scope) => valueFrom(scope, owned(scope, scope.make(lib._fr_generator_logits, this.handle))).data,
    );
  }

  /** @param {import("./ferrule.d.mts").Sampling} options */
  async generate(options = {}) {
    const before = this.tokens().length;
    Scope.during((scope) => scope.call(lib._fr_generator_generate, this.handle, scope.options(options), 0, 0));
    return this.tokens().slice(before);
  }
}

const tooLarge = () =>
  new FerruleError("LIMIT_EXCEEDED", "the model is too large for WebAssembly's address space: the limit is 1 GiB");

/**
 * Stops reading at the limit, so that a small file cannot unpack to any size.
 * @param {ReadableStream<Uint8Array>} stream
 */
async function gather(stream) {
  const reader = stream.getReader();
  const pieces = [];
  let size = 0;
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    pieces.push(next.value);
    size += next.value.length;
    if (size > LARGEST_BLOCK) {
      await reader.cancel();
      throw tooLarge();
    }
  }
  const bytes = new Uint8Array(size);
  size = 0;
  for (const piece of pieces) {
    bytes.set(piece, size);
    size += piece.length;
  }
  return bytes;
}

/** @param {import("./ferrule.d.mts").Source} source */
async function bytesOf(source) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source instanceof Blob) {
    if (source.size > LARGEST_BLOCK) throw tooLarge();
    return gather(source.stream());
  }
  if (source instanceof Response) {
    if (!source.ok || !source.body) throw new FerruleError("FILE_ERROR", `${source.url}: status ${source.status}`);
    return gather(source.body);
  }
  if (typeof source?.byteLength === "number") return new Uint8Array(source);
  throw new FerruleError("INVALID_ARGUMENT", "load takes a file's contents: bytes, a Blob or a Response");
}

/** @param {Uint8Array} bytes */
async function inflated(bytes) {
  if (bytes.length > LARGEST_BLOCK) throw tooLarge();
  if (bytes[0] !== 0x1f || bytes[1] !== 0x8b) return bytes;
  try {
    return await gather(new Blob([bytes.slice()]).stream().pipeThrough(new DecompressionStream("gzip")));
  } catch (error) {
    throw error instanceof FerruleError ? error : new FerruleError("INVALID_MODEL", `the archive is damaged: ${error}`);
  }
}

/**
 * @param {import("./ferrule.d.mts").Source} source
 * @param {import("./ferrule.d.mts").LoadOptions} options
 */
export async function load(source, options = {}) {
  const [bytes] = await Promise.all([bytesOf(source).then(inflated), start()]);
  return new Model(
    Scope.during((scope) =>
      scope.make(lib._fr_model_load_bytes, scope.copy(bytes), bytes.length, scope.options(options))
    ),
  );
}
