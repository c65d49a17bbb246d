/** Ferrule for browsers, workers and Node. A call computes on the thread that makes it, so a page uses a worker. */

export type NumberArray =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint8ClampedArray
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

/**
 * Row-major values. They are cast to the input's type, but never so that an integer changes. For an f16 or bf16 input,
 * a Uint16Array holds the bits. A string may be given as its bytes.
 */
export interface TensorInput {
  data: NumberArray | readonly number[] | readonly bigint[] | readonly boolean[] | readonly (string | Uint8Array)[];
  shape: readonly number[];
}

/** Row-major values that are the caller's to keep. bool is a Uint8Array, and a type with no array a Float32Array. */
export interface Tensor {
  data: NumberArray | string[];
  shape: number[];
  /** "f32", "i64", "string" and so on. */
  type: string;
}

/** A sequence is an array, a map is a Map, and an empty optional is null. */
export type Input = TensorInput | readonly Input[] | Map<string | number | bigint, string | number | bigint> | null;
export type Output = Tensor | Output[] | Map<string | bigint, string | number | bigint> | null;

export interface Port {
  name: string;
  /** null if the model does not say, as for the shape. */
  type: string | null;
  /** An extent that varies is its symbol, or null. */
  shape: (number | string | null)[] | null;
  /** Whether a run may leave this input out. */
  optional: boolean;
}

/** What every call throws, or rejects with. */
export class FerruleError extends Error {
  /** The name of an fr_status, such as "INVALID_MODEL", "INVALID_INPUT", "LIMIT_EXCEEDED" or "OUT_OF_MEMORY". */
  code: string;
}

/** The contents of an ONNX, TFLite, GGUF or frozen TensorFlow file, or of a tar archive of a folder. It may be gzipped. */
export type Source = ArrayBuffer | ArrayBufferView | Blob | Response;

export interface LoadOptions {
  /** Tensors to give as the outputs, in place of the file's. */
  select?: string[];
  /** Inner tensors to take as inputs. */
  feed?: string[];
  /** Shapes for inputs, in place of the file's. */
  declare?: Record<string, (number | string | null)[]>;
  /** The entry point, where the file has several. */
  signature?: string;
}

/** Any other option of fr_plan_new may be given too, such as `memoryLimit`. */
export interface PlanOptions {
  /** By default as many as there are, up to 8. A page that is not cross-origin isolated has one, whatever is asked. */
  threads?: number;
  /** Values to fix symbolic extents at. */
  symbols?: Record<string, number>;
  /** Likely shapes of inputs, to choose kernels for. */
  shapes?: Record<string, number[]>;
  quantize?: "q4_k_m" | "q6_k" | "q8_0" | "q4_0" | "q4_0_int8" | "fp8";
  [option: string]: unknown;
}

export interface PulseOptions {
  /** The time symbol; by default the inputs' one symbol other than the batch. */
  symbol?: string;
  /** An input that holds the sequence's length. The pulsed model drops it. */
  length?: string;
  symbols?: Record<string, number>;
}

/** As for fr_generator_generate. */
export interface Sampling {
  maxTokens?: number;
  stop?: number[];
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  seed?: number;
}

/** A file of up to 1 GiB, whose format is known by its contents. */
export function load(source: Source, options?: LoadOptions): Promise<Model>;

declare class Owner {
  protected constructor();
  /** Gives its memory back now, and not when it is collected. What was made from it stays usable. */
  free(): void;
}

export class Model extends Owner {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** Optimises the model and packs its weights. The plan takes inputs of any shape. */
  prepare(options?: PlanOptions): Promise<Plan>;
  /** The model in a form that takes so many frames at a time, for `Plan.stream`. */
  pulse(frames: number, options?: PulseOptions): Model;
  /** A language model with room for so many tokens, for `Plan.generator`. */
  decoder(context?: number): Model;
}

export class Plan extends Owner {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** That it really has. */
  readonly threads: number;
  /** Runs the model once. For outputs that are containers, use `run<Output>`. */
  run<Value extends Output = Tensor>(inputs: Record<string, Input>): Promise<Record<string, Value>>;
  stream(): Promise<Stream>;
  generator(): Promise<Generator>;
}

/** One sequence through a pulsed model. `push` and `flush` return the frames that have become ready. */
export class Stream extends Owner {
  push(inputs: Record<string, TensorInput>): Record<string, Tensor>;
  flush(): Record<string, Tensor>;
  reset(): void;
}

/** One sequence of tokens, with its KV cache. */
export class Generator extends Owner {
  append(tokens: Iterable<number>): void;
  tokens(): number[];
  truncate(length: number): void;
  /** Of the next token. */
  logits(): Promise<Float32Array>;
  /** Adds tokens until one stops it or there are `maxTokens`, and returns the new ones. */
  generate(options?: Sampling): Promise<number[]>;
}

export {};
